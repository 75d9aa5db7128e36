"""ONNX Runtime's operators on quantised weights."""

from __future__ import annotations

from tensmith.dtypes import INT8, INT32, UINT8
from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.microsoft import plus
from tensmith.frontends.onnx.node import Node, axis_in, of_rank, translates
from tensmith.frontends.onnx.reuse import refuse, standard, term
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import products
from tensmith.graph.decompose.blocks import block_product
from tensmith.graph.decompose.quantized import dequantize
from tensmith.graph.decompose.terms import Term, counting, number
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import Expr
from tensmith.loops.index import ceildiv
from tensmith.loops.polynomial import as_index, mul


def scaled_product(node: Node, *operands: Value | None) -> Term:
    """Of two quantised matrices. After them come their scales, and then their zero points."""
    left, right, left_scale, right_scale, *zeros = operands
    if not (left_scale and right_scale):
        raise VerifyError("both scales must be given")
    (total,) = standard(node, "MatMulInteger", left, right, *zeros)
    scale = Term(node.builder, left_scale) * right_scale
    return Term(node.builder, total).astype(scale.dtype) * scale


@translates("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(b: GraphBuilder, node: Node) -> Value:
    product = scaled_product(node, node[0], node[1], *map(node.optional, range(2, 6)))
    return plus(product, term(node, 6)).value


@translates("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(b: GraphBuilder, node: Node) -> Value:
    x, scale, zero = standard(node, "DynamicQuantizeLinear", node[0])
    product = scaled_product(node, x, node[1], scale, node[2], zero, node.optional(3))
    return plus(product, term(node, 4)).value


def _unpacked(packed: Term, bits: int, length: Expr) -> Term:
    """The first so many fields of the last axis, where each byte holds its lowest first."""
    if packed.dtype is not UINT8 or bits not in (2, 4, 8):
        raise UnsupportedError(f"fields of {bits} bits in {packed.dtype}")
    *outer, count = packed.shape
    shifts = counting(packed.b, 8 // bits, INT32) * bits
    fields: Term = (packed.astype(INT32).reshape(*outer, count, 1) >> shifts) & (2**bits - 1)
    return fields.reshape(*outer, mul(count, 8 // bits)).part(len(outer), 0, length)


def _zero_points(node: Node, scales: Term, zeros: Term | None) -> Term:
    """One for each block, or else the middle of the fields' range."""
    bits = node.attributes.get("bits", 4)
    if zeros is None:
        return number(scales.b, 2 ** (bits - 1), scales.dtype)
    is_packed = zeros.dtype is UINT8
    return _unpacked(zeros, bits, scales.shape[-1]).astype(scales.dtype) if is_packed else zeros


def _dequantized(node: Node, fields: Term, scales: Term, zeros: Term) -> Term:
    """The last axis is in blocks that each have a scale and a zero point."""
    block, (*outer, blocks) = node.attributes.get("block_size", 128), scales.shape

    def spread(x: Term) -> Term:
        repeated = x.reshape(*outer, blocks, 1).broadcast(*outer, blocks, block)
        return repeated.reshape(*outer, mul(blocks, block)).part(len(outer), 0, fields.shape[-1])

    zeros = zeros.astype(scales.dtype).broadcast(*scales.shape)
    return (fields.astype(scales.dtype) - spread(zeros)) * spread(scales)


@translates("com.microsoft.MatMulNBits")
def _matmul_bits(b: GraphBuilder, node: Node) -> Value:
    """Accuracy level 4 lets the input be quantised. At any other, the weights are unpacked once."""
    refuse(node, 4, attributes=["weight_prepacked"])
    depth, columns, block = (node.attributes.get(name, 0) for name in ("K", "N", "block_size"))
    if min(depth, columns, block) < 1:
        raise VerifyError("K, N and block_size must be positive")
    bits, blocks, zeros = node.attributes.get("bits", 4), ceildiv(depth, block), term(node, 3)
    if zeros:
        zeros = zeros.reshape(
            columns, ceildiv(mul(blocks, bits), 8) if zeros.dtype is UINT8 else blocks
        )
    packed = Term(b, node[1]).reshape(columns, mul(blocks, block * bits // 8))
    scales = Term(b, node[2]).reshape(columns, blocks)
    zeros = _zero_points(node, scales, zeros)
    if node.attributes.get("accuracy_level") == 4 and bits <= 4 and block % 8 == 0:
        x = Term(b, node[0])
        if not x.shape:
            raise VerifyError("a matrix product does not take scalars")
        x = x.part(len(x.shape) - 1, 0, b.same_size(x.shape[-1], as_index(depth)))
        fields = _unpacked(packed, bits, mul(blocks, block)).reshape(columns, blocks, block)
        total = block_product(x, fields, scales, zeros)
        return plus(total, term(node, 5)).value
    fields = _unpacked(packed, bits, as_index(depth))
    weights = _dequantized(node, fields, scales, zeros).transpose(1, 0)
    return plus(Term(b, products.matmul(b, node[0], weights.value)), term(node, 5)).value


@translates("com.microsoft.GatherBlockQuantized")
def _gather_blocks(b: GraphBuilder, node: Node) -> Value:
    """Only the rows that are wanted are unpacked. An index outside the table gives zeros."""
    count, width = shape_of(of_rank(node[0], 2))
    axes = [node.attributes.get(*each) for each in (("gather_axis", 0), ("quantize_axis", 1))]
    if [axis_in(axis, 2) for axis in axes] != [0, 1]:
        raise UnsupportedError("GatherBlockQuantized, except of the rows of a table")
    wanted = Term(b, node[1])
    inside = (wanted >= -node.fixed(count)) & (wanted < node.fixed(count))

    def rows(table: Value) -> Term:
        return Term(b, b.gather(table, [wanted.where(inside, 0).value], 0, "the table"))

    fields, scales = rows(node[0]), rows(node[2])
    zeros = rows(node[3]) if node.optional(3) else None
    # A table of int4 or uint4 has been read into int8, and its zero point is 0 by default.
    if dtype_of(node[0]) is not INT8:
        bits = node.attributes.get("bits", 4)
        fields = _unpacked(fields, bits, mul(width, 8 // max(bits, 1)))
        zeros = _zero_points(node, scales, zeros)
    values = _dequantized(node, fields, scales, zeros or number(b, 0, INT8))
    return values.where(inside.along(0, len(values.shape)), 0).value


@translates("com.microsoft.DynamicQuantizeLSTM")
def _quantized_lstm(b: GraphBuilder, node: Node) -> list[Value]:
    """The weights are dequantised once, and the states stay in floats."""

    def weights(number: int, first: int) -> Value:
        """They are stored transposed, with a scale for each direction or each of its columns."""
        given = Term(b, of_rank(node[number], 3)).transpose(0, 2, 1)
        scale, zero = (Term(b, of_rank(node[n], 1, 2)).along(0, 3) for n in (first, first + 1))
        return dequantize(given, scale, zero).value

    operands = (node[0], weights(1, 8), weights(2, 10), *map(node.optional, range(3, 8)))
    return standard(node, "LSTM", *operands, **node.attributes)
