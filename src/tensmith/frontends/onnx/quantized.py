"""Quantisation, and the products of quantised tensors, which are summed exactly in int32."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.dtypes import FLOAT32, UINT8, DType
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.frontends.onnx.windows import kernel_sizes, sliding_window, with_bias
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import integer_products, quantized
from tensmith.graph.decompose.integer_products import Shifted
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.index import ceildiv
from tensmith.loops.polynomial import mul, product


def _spread(b: GraphBuilder, node: Node, number: int) -> Term:
    """A scale or a zero point that is one for all, for each slice of an axis, or for each block."""
    given, shape = Term(b, node[number]), shape_of(node[0])
    if product(given.shape) is ONE:
        return given.reshape()
    axis = node.axis(1)
    if (block := node.attributes.get("block_size", 0)) < 1:
        return given.reshape(shape[axis]).along(axis, len(shape))
    outer, blocks, inner = shape[:axis], ceildiv(shape[axis], block), shape[axis + 1 :]
    repeated = given.reshape(*outer, blocks, 1, *inner).broadcast(*outer, blocks, block, *inner)
    return repeated.reshape(*outer, mul(blocks, block), *inner).part(axis, 0, shape[axis])


def _quantize(steps: Term, zero: Term | None, dtype: DType) -> Value:
    if not dtype.is_integer:
        raise VerifyError(f"a quantised tensor holds integers, not {dtype}")
    return quantized.quantize(steps, zero, dtype).value


@translates("QuantizeLinear")
def _quantize_linear(b: GraphBuilder, node: Node) -> Value:
    scale, zero = _spread(b, node, 1), _spread(b, node, 2) if node.optional(2) else None
    precision = node.dtype("precision", scale.dtype if scale.dtype.is_float else FLOAT32)
    steps = quantized.in_steps(Term(b, node[0]).astype(precision), scale.astype(precision))
    return _quantize(steps, zero, zero.dtype if zero else node.dtype("output_dtype", UINT8))


@translates("DequantizeLinear")
def _dequantize_linear(b: GraphBuilder, node: Node) -> Value:
    scale, zero = _spread(b, node, 1), _spread(b, node, 2) if node.optional(2) else None
    result = quantized.dequantize(Term(b, node[0]), scale, zero)
    return result.astype(node.dtype("output_dtype", scale.dtype)).value


@translates("DynamicQuantizeLinear")
def _dynamic_quantize_linear(b: GraphBuilder, node: Node) -> Sequence[Value]:
    """The standard's body divides by zero if every element is zero."""
    x = Term(b, node[0])
    low, high = quantized.extremes(x.astype(FLOAT32))
    scale = ((high - low) / 255).where(high.differs(low), 1)
    zero = _quantize(-low / scale, None, UINT8)
    return [_quantize(x / scale, Term(b, zero), UINT8), scale.value, zero]


def _parameter(b: GraphBuilder, node: Node, number: int, trailing: int) -> Term | None:
    """One number, or a vector for the axis that has so many after it, or a tensor to broadcast."""
    if node.optional(number) is None:
        return None
    given = Term(b, node[number])
    if product(given.shape) is ONE:
        return given.reshape()
    return given.along(0, 1 + trailing) if len(given.shape) == 1 else given


def _shifted(node: Node, number: int, zero: int, trailing: int) -> Shifted:
    b = node.builder
    return Shifted.of(Term(b, node[number]), _parameter(b, node, zero, trailing))


def _integer_product(b: GraphBuilder, node: Node, second: int, zeros: tuple[int, int]) -> Value:
    x, w = _shifted(node, 0, zeros[0], 1), _shifted(node, second, zeros[1], 0)
    return integer_products.matmul(x, w).value


def _integer_convolution(b: GraphBuilder, node: Node, second: int, zeros: tuple[int, int]) -> Value:
    rank = len(shape_of(of_rank(node[second], len(shape_of(node[0])))))
    x, w = _shifted(node, 0, zeros[0], rank - 2), _shifted(node, second, zeros[1], rank - 1)
    window = sliding_window(node, kernel_sizes(node, second))
    return integer_products.convolution(x, w, window, node.attributes.get("group", 1)).value


def _requantize(b: GraphBuilder, node: Node, total: Value, trailing: tuple[int, int]) -> Value:
    """For the QLinear operators, whose inputs 1, 4 and 6 are scales."""
    first, second = _parameter(b, node, 1, trailing[0]), _parameter(b, node, 4, trailing[1])
    scale, zero = _parameter(b, node, 6, trailing[0]), _parameter(b, node, 7, trailing[0])
    if not (first and second and scale and zero):
        raise VerifyError("every scale and zero point must be given")
    steps = Term(b, total).astype(FLOAT32) * (first * second / scale).astype(FLOAT32)
    return _quantize(steps, zero, dtype_of(node[7]))


@translates("MatMulInteger")
def _matmul_integer(b: GraphBuilder, node: Node) -> Value:
    return _integer_product(b, node, 1, (2, 3))


@translates("QLinearMatMul")
def _quantized_matmul(b: GraphBuilder, node: Node) -> Value:
    return _requantize(b, node, _integer_product(b, node, 3, (2, 5)), (1, 0))


@translates("ConvInteger")
def _conv_integer(b: GraphBuilder, node: Node) -> Value:
    return _integer_convolution(b, node, 1, (2, 3))


@translates("QLinearConv")
def _quantized_conv(b: GraphBuilder, node: Node) -> Value:
    total = with_bias(b, _integer_convolution(b, node, 3, (2, 5)), node.optional(8))
    return _requantize(b, node, total, (len(shape_of(total)) - 2,) * 2)
