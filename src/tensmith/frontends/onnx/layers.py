"""Matrix products, convolutions, pooling and normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.node import Node, axis_in, translates
from tensmith.frontends.onnx.reading import read_dtype
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import norms, products, reductions, windows
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO, Const, Expr
from tensmith.loops.index import ceildiv, floordiv, maximum, minimum
from tensmith.loops.operators import ADD, DIV, MUL, SQRT, SUB
from tensmith.loops.polynomial import add, as_index, mul, sub
from tensmith.te.reduction import MAX, SUM


@translates("MatMul")
def _matmul(b: GraphBuilder, node: Node) -> Value:
    return products.matmul(b, node[0], node[1])


@translates("Gemm")
def _gemm(b: GraphBuilder, node: Node) -> Value:
    def scaled(x: Value, name: str) -> Value:
        factor = node.attributes.get(name, 1)
        if not dtype_of(x).is_float and factor % 1:
            raise UnsupportedError(f"Gemm on integers with a fractional {name}")
        return x if factor == 1 else b.apply(MUL, x, factor)

    def oriented(x: Value, name: str) -> Value:
        axes = list(range(len(shape_of(x))))
        return b.transpose(x, axes[:-2] + axes[:-3:-1]) if node.attributes.get(name) else x

    x, y = oriented(node[0], "transA"), oriented(node[1], "transB")
    result = scaled(products.matmul(b, x, y), "alpha")
    bias = node.optional(2)
    if bias is None or node.attributes.get("beta") == 0:
        return result
    return b.apply(ADD, result, b.broadcast(scaled(bias, "beta"), shape_of(result)))


@translates("Conv")
def _conv(b: GraphBuilder, node: Node) -> Value:
    x, weights, bias = node[0], node[1], node.optional(2)
    kernel = shape_of(weights)[2:]
    if not all(isinstance(size, Const) for size in kernel):
        raise UnsupportedError("Conv with a kernel of symbolic size")
    window = _window(node, [size.high for size in kernel])
    result = windows.convolution(b, x, weights, window, node.attributes.get("group", 1))
    return b.apply(ADD, result, _per_channel(b, bias, result)) if bias else result


@translates("MaxPool")
def _max_pool(b: GraphBuilder, node: Node) -> Value:
    window = _window(node, node.attributes["kernel_shape"])
    return windows.pool(b, MAX, node[0], _with_partial_windows(node, window))


@translates("AveragePool")
def _average_pool(b: GraphBuilder, node: Node) -> Value:
    x, declared = node[0], _window(node, node.attributes["kernel_shape"])
    window = _with_partial_windows(node, declared)
    # Pooling ones in the same way counts what each window covers.
    ones = b.broadcast(b.scalar(1, dtype_of(x)), (ONE, ONE, *shape_of(x)[2:]))
    counted = window
    if node.attributes.get("count_include_pad"):
        ones = b.pad(ones, (ZERO, ZERO, *declared.before), (ZERO, ZERO, *declared.after), 1)
        beyond = tuple(map(sub, window.after, declared.after))
        if set(beyond) != {ZERO} and set(window.dilations) != {1}:
            # ONNX's test case counts what hangs over the padding here, and ONNX Runtime does not.
            raise UnsupportedError("AveragePool with dilations, ceil_mode and count_include_pad")
        counted = replace(window, before=(ZERO,) * len(beyond), after=beyond)
    return b.apply(DIV, windows.pool(b, SUM, x, window), windows.pool(b, SUM, ones, counted))


@translates("GlobalAveragePool")
def _global_average_pool(b: GraphBuilder, node: Node) -> Value:
    return reductions.mean(b, node[0], range(2, len(shape_of(node[0]))))


@translates("Softmax")
def _softmax(b: GraphBuilder, node: Node) -> Value:
    rank = len(shape_of(node[0]))
    # Before opset 13, the axis and all those after it are one row.
    axis = axis_in(node.attributes.get("axis", 1 if node.opset < 13 else -1), rank)
    return norms.softmax(b, node[0], range(axis, rank if node.opset < 13 else axis + 1))


@translates("LayerNormalization")
def _layer_normalization(b: GraphBuilder, node: Node) -> Sequence[Value]:
    x, bias, shape = node[0], node.optional(2), shape_of(node[0])
    axes = range(axis_in(node.attributes.get("axis", -1), len(shape)), len(shape))
    result, *statistics = norms.standardize(b, x, axes, node.attributes.get("epsilon", 1e-5))
    result = b.apply(MUL, result, b.broadcast(node[1], shape))
    result = b.apply(ADD, result, b.broadcast(bias, shape)) if bias else result
    stash = read_dtype(node.attributes.get("stash_type", 1))
    return [result, *(b.cast(statistic, stash) for statistic in statistics)]


@translates("BatchNormalization")
def _batch_normalization(b: GraphBuilder, node: Node) -> Value:
    if node.attributes.get("training_mode") or not node.attributes.get("spatial", 1):
        raise UnsupportedError("BatchNormalization in training mode, or with spatial=0")
    x = node[0]
    scale, bias, mean, variance = (
        _per_channel(b, b.cast(node[number], dtype_of(x)), x) for number in range(1, 5)
    )
    deviation = b.apply(SQRT, b.apply(ADD, variance, node.attributes.get("epsilon", 1e-5)))
    return b.apply(ADD, b.apply(MUL, b.apply(SUB, x, mean), b.apply(DIV, scale, deviation)), bias)


def _per_channel(b: GraphBuilder, values: Value, like: Value) -> Value:
    shape = shape_of(like)
    return b.reshape(values, (*shape[1:2], *(ONE,) * (len(shape) - 2)))


def _window(node: Node, sizes: Sequence[int]) -> windows.Window:
    image, rank = shape_of(node[0])[2:], len(sizes)
    strides, dilations = (
        node.attributes.get(name) or [1] * rank for name in ("strides", "dilations")
    )
    pads = node.attributes.get("pads") or [0] * (2 * rank)
    if not 0 < rank == len(image) == len(strides) == len(dilations) == len(pads) / 2:
        raise VerifyError(
            f"the kernel, strides, dilations and pads must cover the sizes {list(image)}"
        )
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise VerifyError(
            "the kernel, strides and dilations must be positive, and pads not negative"
        )
    zeros: Shape = (ZERO,) * rank
    window = windows.Window(tuple(sizes), tuple(strides), tuple(dilations), zeros, zeros)
    mode = node.attributes.get("auto_pad") or b"NOTSET"
    if mode == b"NOTSET":
        amounts = tuple(map(as_index, pads))
        return replace(window, before=amounts[:rank], after=amounts[rank:])
    if mode == b"VALID":
        return window
    if mode not in (b"SAME_UPPER", b"SAME_LOWER"):
        raise VerifyError(f"{mode!r} is not a kind of padding")
    totals = [
        _overhang(window, axis, size, ceildiv(size, strides[axis]))
        for axis, size in enumerate(image)
    ]
    smaller = tuple(floordiv(total, 2) for total in totals)
    larger = tuple(map(sub, totals, smaller))
    before, after = (smaller, larger) if mode == b"SAME_UPPER" else (larger, smaller)
    return replace(window, before=before, after=after)


def _with_partial_windows(node: Node, window: windows.Window) -> windows.Window:
    """With `ceil_mode`, a last window may hang over the padding if it starts before it."""
    if not node.attributes.get("ceil_mode") or node.attributes.get("auto_pad") not in (
        None,
        b"NOTSET",
    ):
        return window
    after = []
    for axis, size in enumerate(shape_of(node[0])[2:]):
        stride, reach = window.strides[axis], add(window.before[axis], size)
        spare = sub(add(reach, window.after[axis]), window.span(axis))
        count = minimum(add(ceildiv(spare, stride), 1), ceildiv(reach, stride))
        after.append(_overhang(window, axis, reach, count))
    return replace(window, after=tuple(after))


def _overhang(window: windows.Window, axis: int, size: Expr, count: Expr) -> Expr:
    """How far `count` windows reach past `size`."""
    return maximum(sub(mul(sub(count, 1), window.strides[axis]), size, window.span(axis)), 0)
