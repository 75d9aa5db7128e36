"""Pooling, beyond one reduction over each window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensmith.dtypes import INT64, DType
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.reductions import drop_axes, mean, reduce
from tensmith.graph.decompose.windows import Window, pool, windows
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import ceildiv, exact_quotient, maximum, minimum
from tensmith.loops.operators import ADD, AND, DIV, EQ, FLOORDIV, LE, MUL, NE, OR, SUB
from tensmith.loops.polynomial import add, product, sub
from tensmith.te.reduction import MAX, MIN, SUM, highest, lowest


def overhang(window: Window, axis: int, size: Expr, count: Expr) -> Expr:
    """How far `count` windows reach past `size`."""
    return maximum(sub(window.reach(axis, count), size), 0)


def with_partial_windows(window: Window, image: Shape) -> Window:
    """For `ceil_mode`: a last window may hang over the padding, if it starts before it."""
    after = []
    for axis, size in enumerate(image):
        stride, reach = window.strides[axis], add(window.before[axis], size)
        spare = sub(add(reach, window.after[axis]), window.span(axis))
        count = minimum(add(ceildiv(spare, stride), 1), ceildiv(reach, stride))
        after.append(overhang(window, axis, reach, count))
    return replace(window, after=tuple(after))


def average_pool(
    b: GraphBuilder, x: Value, window: Window, *, ceil_mode: bool, counts_padding: bool
) -> Value:
    wide, image = widen(b, x), shape_of(x)[2:]
    slid = with_partial_windows(window, image) if ceil_mode else window
    counts = coverage(b, image, window, slid, dtype_of(wide), counts_padding=counts_padding)
    return b.cast(b.apply(DIV, pool(b, SUM, wide, slid), counts), dtype_of(x))


def coverage(
    b: GraphBuilder,
    image: Shape,
    padded: Window,
    slid: Window,
    dtype: DType,
    *,
    counts_padding: bool,
) -> Value:
    """How many elements each position of `slid` covers. What hangs over `padded` never counts."""
    if counts_padding:
        image = tuple(map(add, padded.before, image, padded.after))
        beyond = tuple(map(sub, slid.after, padded.after))
        slid = replace(slid, before=(ZERO,) * len(beyond), after=beyond)
    if {*slid.before, *slid.after} == {ZERO}:
        return b.scalar(math.prod(slid.sizes), dtype)
    return pool(b, SUM, b.broadcast(b.scalar(1, dtype), (ONE, ONE, *image)), slid)


def adaptive_average(b: GraphBuilder, x: Value, axis: int, count: Expr) -> Value:
    """The means of `count` bins that cover an axis evenly. Neighbours may share an element."""
    head, (size, *tail) = shape_of(x)[:axis], shape_of(x)[axis:]
    if width := exact_quotient(size, count):
        means = mean(b, b.reshape(x, [*head, count, width, *tail]), [axis + 1])
    else:
        holds, widths = _bins(b, count, size, len(tail), dtype_of(x))
        terms = b.select(holds, b.reshape(x, [*head, 1, size, *tail]), b.scalar(0, dtype_of(x)))
        means = b.apply(DIV, reduce(b, SUM, terms, [axis + 1]), widths)
    return drop_axes(b, means, [axis + 1])


def adaptive_max(b: GraphBuilder, x: Value, axis: int, count: Expr) -> list[Value]:
    """The maximum of each bin of `adaptive_average`, and where along the axis it first stands."""
    head, (size, *tail) = shape_of(x)[:axis], shape_of(x)[axis:]
    holds, _ = _bins(b, count, size, len(tail), INT64)
    x = b.reshape(x, [*head, 1, size, *tail])
    peaks = reduce(
        b, MAX, b.select(holds, x, b.scalar(lowest(dtype_of(x)), dtype_of(x))), [axis + 1]
    )
    positions = b.reshape(b.iota(size), [size, *[1] * len(tail)])
    positions = b.select(holds, positions, b.scalar(highest(INT64), INT64))
    first = _first_peak(b, x, peaks, positions, [axis + 1])
    return [drop_axes(b, result, [axis + 1]) for result in (peaks, first)]


def adaptive_spread(b: GraphBuilder, x: Value, axis: int, size: Expr) -> Value:
    """The adjoint of `adaptive_average`: shares each bin out among the elements that it holds."""
    head, (count, *tail) = shape_of(x)[:axis], shape_of(x)[axis:]
    holds, widths = _bins(b, count, size, len(tail), dtype_of(x))
    shares = b.apply(DIV, b.reshape(x, [*head, count, 1, *tail]), widths)
    terms = b.select(holds, shares, b.scalar(0, dtype_of(x)))
    return drop_axes(b, reduce(b, SUM, terms, [axis]), [axis])


def _bins(
    b: GraphBuilder, count: Expr, size: Expr, later: int, dtype: DType
) -> tuple[Value, Value]:
    """Whether each bin holds each element, and the bins' widths; both with `later` more axes."""
    bins = b.reshape(b.iota(count), [count, *[1] * (later + 1)])
    elements = b.reshape(b.iota(size), [size, *[1] * later])
    scaled = b.apply(MUL, bins, b.sizes([size]))
    first, last = (
        b.apply(FLOORDIV, b.apply(ADD, scaled, b.sizes([reach])), b.sizes([count]))
        for reach in (ZERO, sub(size, 1))
    )
    holds = b.apply(AND, b.apply(LE, first, elements), b.apply(LE, elements, last))
    return holds, b.cast(b.apply(ADD, b.apply(SUB, last, first), 1), dtype)


def max_pool_with_indices(b: GraphBuilder, x: Value, window: Window) -> tuple[Value, Value]:
    """Each window's maximum, and the row-major position in its image where that first stands."""
    image, rank = shape_of(x)[2:], len(shape_of(x))
    inner = range(rank, rank + len(image))
    positions = b.reshape(b.iota(product(image)), (ONE, ONE, *image))
    patches = windows(b, x, window, *MAX.identity([dtype_of(x)]))
    peaks = reduce(b, MAX, patches, inner)
    first = _first_peak(b, patches, peaks, windows(b, positions, window, highest(INT64)), inner)
    return drop_axes(b, peaks, inner), drop_axes(b, first, inner)


def _first_peak(
    b: GraphBuilder, x: Value, peaks: Value, positions: Value, axes: Sequence[int]
) -> Value:
    is_peak = b.apply(OR, b.apply(EQ, x, peaks), b.apply(NE, x, x))
    return reduce(b, MIN, b.select(is_peak, positions, b.scalar(highest(INT64), INT64)), axes)
