"""Pooling, beyond one reduction over each window."""

from __future__ import annotations

from dataclasses import replace

from tensmith.dtypes import INT64
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.decompose.windows import Window, pool, windows
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import ceildiv, maximum, minimum
from tensmith.loops.operators import DIV, EQ, NE, OR
from tensmith.loops.polynomial import add, product, sub
from tensmith.te.reduction import MAX, MIN, SUM, highest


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
    """What hangs over the padding is never counted."""
    wide, image = widen(b, x), shape_of(x)[2:]
    slid = counted = with_partial_windows(window, image) if ceil_mode else window
    # Pooling ones in the same way counts what each window covers.
    if counts_padding:
        image = tuple(map(add, window.before, image, window.after))
        beyond = tuple(map(sub, slid.after, window.after))
        counted = replace(window, before=(ZERO,) * len(beyond), after=beyond)
    ones = b.broadcast(b.scalar(1, dtype_of(wide)), (ONE, ONE, *image))
    result = b.apply(DIV, pool(b, SUM, wide, slid), pool(b, SUM, ones, counted))
    return b.cast(result, dtype_of(x))


def max_pool_with_indices(b: GraphBuilder, x: Value, window: Window) -> tuple[Value, Value]:
    """Each window's maximum, and the row-major position in its image where that first stands."""
    image, rank = shape_of(x)[2:], len(shape_of(x))
    inner = range(rank, rank + len(image))
    nowhere = highest(INT64)
    positions = b.reshape(b.emit(ops.Iota, length=product(image)), (ONE, ONE, *image))
    patches = windows(b, x, window, *MAX.identity([dtype_of(x)]))
    peaks = reduce(b, MAX, patches, inner)
    is_peak = b.apply(OR, b.apply(EQ, patches, peaks), b.apply(NE, patches, patches))
    found = b.select(is_peak, windows(b, positions, window, nowhere), b.scalar(nowhere, INT64))
    return drop_axes(b, peaks, inner), drop_axes(b, reduce(b, MIN, found, inner), inner)
