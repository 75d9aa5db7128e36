"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import (
    adjoints,
    norms,
    pooling,
    quantized_products,
    reductions,
    windows,
)
from tensmith.graph.decompose.arithmetic import power, widen
from tensmith.graph.decompose.terms import Term, counting, size_term
from tensmith.graph.decompose.windows import Window
from tensmith.graph.types import Shape, as_shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import ceildiv, floordiv, maximum
from tensmith.loops.operators import ABS, ADD
from tensmith.loops.polynomial import add, mul, product, sub
from tensmith.te.reduction import MAX, SUM


def declared_window(node: Node, sizes: Sequence[int], rank: int) -> Window:
    """With the padding that `pads` gives."""
    strides, dilations = (
        node.attributes.get(name) or [1] * rank for name in ("strides", "dilations")
    )
    pads = node.attributes.get("pads") or [0] * (2 * rank)
    if not 0 < rank == len(sizes) == len(strides) == len(dilations) == len(pads) / 2:
        raise VerifyError(f"the kernel, strides, dilations and pads must cover {rank} axes")
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise VerifyError(
            "the kernel, strides and dilations must be positive, and pads not negative"
        )
    amounts = as_shape(pads if _auto_pad(node) == "NOTSET" else [0] * (2 * rank))
    return Window(tuple(sizes), tuple(strides), tuple(dilations), amounts[:rank], amounts[rank:])


def sliding_window(node: Node, sizes: Sequence[int]) -> Window:
    """Over the node's first input."""
    image = shape_of(node[0])[2:]
    window = declared_window(node, sizes, len(image))
    if not _auto_pad(node).startswith("SAME"):
        return window
    totals = [
        pooling.overhang(window, axis, size, ceildiv(size, window.strides[axis]))
        for axis, size in enumerate(image)
    ]
    return _padded_evenly(node, window, totals)


def kernel_sizes(node: Node, weights: int) -> list[int]:
    return [node.fixed(size) for size in shape_of(node[weights])[2:]]


def with_bias(b: GraphBuilder, x: Value, bias: Value | None) -> Value:
    """One number for each channel."""
    if bias is None:
        return x
    shape = shape_of(x)
    return b.apply(ADD, x, Term(b, bias).reshape(shape[1]).along(1, len(shape)).value)


def _auto_pad(node: Node) -> str:
    if not node.attributes.get("auto_pad"):
        # Some exporters write an empty text.
        return "NOTSET"
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _padded_evenly(node: Node, window: Window, totals: Sequence[Expr]) -> Window:
    smaller = tuple(floordiv(total, 2) for total in totals)
    larger = tuple(map(sub, totals, smaller))
    before, after = (smaller, larger) if _auto_pad(node) == "SAME_UPPER" else (larger, smaller)
    return replace(window, before=before, after=after)


@translates("Conv")
def _conv(b: GraphBuilder, node: Node) -> Value:
    window, groups = sliding_window(node, kernel_sizes(node, 1)), node.attributes.get("group", 1)
    return with_bias(
        b, quantized_products.convolution(b, node[0], node[1], window, groups), node.optional(2)
    )


@translates("ConvTranspose")
def _conv_transpose(b: GraphBuilder, node: Node) -> Value:
    counts = shape_of(node[0])[2:]
    rank = len(counts)
    window = declared_window(node, kernel_sizes(node, 1), rank)
    extra = node.attributes.get("output_padding") or [0] * rank
    # Some exporters put the batch and the channels in output_shape too.
    wanted: Shape = as_shape(node.attributes.get("output_shape", [])[-rank:])
    if len(extra) != rank or len(wanted) not in (0, rank):
        raise VerifyError(f"output_padding and output_shape must cover {rank} axes")
    if not wanted and _auto_pad(node).startswith("SAME"):
        wanted = tuple(map(mul, counts, window.strides))
    if wanted:
        whole = [add(window.reach(axis, count), extra[axis]) for axis, count in enumerate(counts)]
        window = _padded_evenly(node, window, [maximum(x, 0) for x in map(sub, whole, wanted)])
        # An output that is longer than what the windows reach ends in zeros.
        extra = [add(extra[n], maximum(sub(wanted[n], whole[n]), 0)) for n in range(rank)]
    window = replace(window, after=tuple(map(sub, window.after, extra)))
    groups = node.attributes.get("group", 1)
    result = adjoints.transposed_convolution(b, node[0], node[1], window, groups)
    return with_bias(b, result, node.optional(2))


@translates("Col2Im")
def _columns_to_image(b: GraphBuilder, node: Node) -> Value:
    batch, rows, _ = shape_of(of_rank(node[0], 3))
    image, sizes = node.sizes(1), [int(size) for size in node.numbers(2)]
    window = declared_window(node, sizes, len(image))
    padded = list(map(add, window.before, image, window.after))
    counts = windows.positions(b, window, padded)
    rank, channels = len(sizes), floordiv(rows, product(sizes))
    columns = b.reshape(node[0], [batch, channels, *sizes, *counts])
    patches = b.transpose(columns, [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)])
    reached = (window.reach(axis, count) for axis, count in enumerate(counts))
    after = tuple(map(sub, reached, map(add, window.before, image)))
    return adjoints.overlap_add(b, patches, replace(window, after=after))


def _is_ceil_mode(node: Node) -> bool:
    return bool(node.attributes.get("ceil_mode")) and not _auto_pad(node).startswith("SAME")


def _pooling_window(node: Node) -> Window:
    window = sliding_window(node, node.attributes["kernel_shape"])
    image = shape_of(node[0])[2:]
    return pooling.with_partial_windows(window, image) if _is_ceil_mode(node) else window


@translates("MaxPool")
def _max_pool(b: GraphBuilder, node: Node) -> Value | Sequence[Value]:
    x, window = node[0], _pooling_window(node)
    if node.output_count == 1:
        return windows.pool(b, MAX, x, window)
    peaks, found = pooling.max_pool_with_indices(b, x, window)
    batch, channels, *image = shape_of(x)
    position = Term(b, found)
    if node.attributes.get("storage_order"):
        rest, position = position, position * 0
        for size in reversed(image):
            length = size_term(b, size)
            rest, position = rest // length, position * length + rest % length
    plane = counting(b, mul(batch, channels)).reshape(batch, channels).along(0, 2 + len(image))
    return [peaks, (plane * size_term(b, product(image)) + position).value]


@translates("AveragePool")
def _average_pool(b: GraphBuilder, node: Node) -> Value:
    window = sliding_window(node, node.attributes["kernel_shape"])
    ceil_mode, counts_padding = _is_ceil_mode(node), node.attributes.get("count_include_pad", 0)
    if ceil_mode and counts_padding and set(window.dilations) != {1}:
        beyond = map(sub, _pooling_window(node).after, window.after)
        if any(maximum(amount, 0) is not ZERO for amount in beyond):
            # ONNX's test case counts what hangs over the padding here, and ONNX Runtime does not.
            raise UnsupportedError("AveragePool with dilations, ceil_mode and count_include_pad")
    return pooling.average_pool(
        b, node[0], window, ceil_mode=ceil_mode, counts_padding=bool(counts_padding)
    )


@translates("LpPool")
def _lp_pool(b: GraphBuilder, node: Node) -> Value:
    order = _order(node)
    powers = power(b, b.apply(ABS, widen(b, node[0])), order)
    total = windows.pool(b, SUM, powers, _pooling_window(node))
    return b.cast(power(b, total, 1 / order), dtype_of(node[0]))


def _order(node: Node) -> int:
    order: int = node.attributes.get("p", 2)
    if order < 1:
        raise VerifyError(f"p must be positive, got {order}")
    return order


def _image_axes(node: Node) -> range:
    return range(2, len(shape_of(node[0])))


@translates("GlobalAveragePool")
def _global_average_pool(b: GraphBuilder, node: Node) -> Value:
    return reductions.mean(b, node[0], _image_axes(node))


@translates("GlobalMaxPool")
def _global_max_pool(b: GraphBuilder, node: Node) -> Value:
    return reductions.reduce(b, MAX, node[0], _image_axes(node))


@translates("GlobalLpPool")
def _global_lp_pool(b: GraphBuilder, node: Node) -> Value:
    return norms.vector_norm(b, node[0], _image_axes(node), _order(node))
