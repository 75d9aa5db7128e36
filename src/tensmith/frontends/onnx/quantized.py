"""Quantisation, and the products of quantised tensors, which are summed exactly in int32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.frontends.onnx.windows import kernel_sizes, sliding_window, with_bias
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import products, reductions, windows
from tensmith.graph.decompose.arithmetic import known_scalar
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO
from tensmith.loops.index import ceildiv
from tensmith.loops.math.functions import RINT
from tensmith.loops.polynomial import mul, product
from tensmith.te.reduction import MAX, MIN, SUM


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
    """Halves round to even, and the cast saturates."""
    if not dtype.is_integer:
        raise VerifyError(f"a quantised tensor holds integers, not {dtype}")
    rounded = steps.astype(FLOAT32).apply(RINT)
    return (rounded + zero.astype(FLOAT32) if zero else rounded).astype(dtype).value


def _centred(x: Term, zero: Term | None) -> Term:
    if zero is None or known_scalar(zero.value) == 0:
        return x.astype(INT32)
    return x.astype(INT32) - zero.astype(INT32)


@translates("QuantizeLinear")
def _quantize_linear(b: GraphBuilder, node: Node) -> Value:
    scale, zero = _spread(b, node, 1), _spread(b, node, 2) if node.optional(2) else None
    precision = node.dtype("precision", scale.dtype if scale.dtype.is_float else FLOAT32)
    steps = Term(b, node[0]).astype(precision) / scale.astype(precision)
    return _quantize(steps, zero, zero.dtype if zero else node.dtype("output_dtype", UINT8))


@translates("DequantizeLinear")
def _dequantize_linear(b: GraphBuilder, node: Node) -> Value:
    scale, zero = _spread(b, node, 1), _spread(b, node, 2) if node.optional(2) else None
    result = _centred(Term(b, node[0]), zero).astype(FLOAT32) * scale.astype(FLOAT32)
    return result.astype(node.dtype("output_dtype", scale.dtype)).value


@translates("DynamicQuantizeLinear")
def _dynamic_quantize_linear(b: GraphBuilder, node: Node) -> Sequence[Value]:
    """The standard's body divides by zero if every element is zero."""
    x = Term(b, node[0])
    axes = range(len(x.shape))
    low, high = x.reduce(MIN, *axes).at_most(0), x.reduce(MAX, *axes).at_least(0)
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


def _integer_product(b: GraphBuilder, node: Node, second: int, zeros: tuple[int, int]) -> Value:
    x, x_zero = Term(b, node[0]), _parameter(b, node, zeros[0], 1)
    w, w_zero = Term(b, node[second]), _parameter(b, node, zeros[1], 0)
    if min(len(x.shape), len(w.shape)) < 2:
        return products.matmul(b, _centred(x, x_zero).value, _centred(w, w_zero).value)
    # Processors multiply unsigned bytes by signed ones, so the zero points are taken out after.
    (x, x_zero), (w, w_zero) = _as_bytes(x, x_zero, UINT8), _as_bytes(w, w_zero, INT8)
    total = Term(b, products.matmul(b, x.value, w.value))
    if x_zero:
        total -= x_zero * _sum(w, len(w.shape) - 2)
    if w_zero:
        total -= w_zero * _sum(_centred(x, x_zero), len(x.shape) - 1)
    return total.value


def _sum(x: Term, axis: int) -> Term:
    return Term(x.b, reductions.reduce(x.b, SUM, x.value, [axis]))


def _as_bytes(x: Term, zero: Term | None, dtype: DType) -> tuple[Term, Term | None]:
    """`x` moved into the range of `dtype`, and its zero point moved with it, both as int32."""
    shift = {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((x.dtype, dtype), 0)
    if shift:
        x = x.astype(dtype) ^ shift
        zero = zero.astype(INT32) + shift if zero else Term(x.b, x.b.scalar(shift, INT32))
    return x.astype(INT32), zero.astype(INT32) if zero and known_scalar(zero.value) != 0 else None


def _integer_convolution(b: GraphBuilder, node: Node, second: int, zeros: tuple[int, int]) -> Value:
    rank = len(shape_of(node[0]))
    weights = Term(b, of_rank(node[second], rank))
    image, image_zero = Term(b, node[0]), _parameter(b, node, zeros[0], rank - 2)
    weights_zero = _parameter(b, node, zeros[1], rank - 1)
    window, groups = (
        sliding_window(node, kernel_sizes(node, second)),
        node.attributes.get("group", 1),
    )
    if groups != 1 or (image_zero and image_zero.shape):
        centred = _centred(image, image_zero).value, _centred(weights, weights_zero).value
        return windows.convolution(b, *centred, window, groups)

    # The border holds the zero point, so that every window takes the same correction.
    marked = image ^ image_zero.astype(image.dtype) if image_zero else image
    padded = Term(
        b, b.pad(marked.value, (ZERO, ZERO, *window.before), (ZERO, ZERO, *window.after), 0)
    )
    padded = padded ^ image_zero.astype(image.dtype) if image_zero else padded
    window = replace(window, before=(ZERO,) * (rank - 2), after=(ZERO,) * (rank - 2))
    (x, x_zero), (w, w_zero) = (
        _as_bytes(padded, image_zero, UINT8),
        _as_bytes(weights, weights_zero, INT8),
    )
    total = Term(b, windows.convolution(b, x.value, w.value, window, 1))
    if x_zero:
        total -= x_zero * w.reduce(SUM, *range(1, rank)).along(1, rank)
    if w_zero:
        sums = windows.pool(b, SUM, _sum(_centred(x, x_zero), 1).value, window)
        total -= w_zero.reshape(product(w_zero.shape)).along(1, rank) * Term(b, sums)
    return total.value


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
