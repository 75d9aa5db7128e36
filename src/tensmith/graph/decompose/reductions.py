"""Reductions over chosen axes."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import divide, widen
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE
from tensmith.loops.operators import MUL, SUB
from tensmith.loops.polynomial import product
from tensmith.te.reduction import SUM, Reducer

# A scan whose rows are shorter has its vectors run across the other axes.
_ROW_OF_VECTORS = 16


def reduce(b: GraphBuilder, reducer: Reducer, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the reduced axes, with size 1."""
    return b.emit(ops.Reduce, x, reducer=reducer, axes=tuple(sorted(axes))) if axes else x


def drop_axes(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        b.same_size(shape_of(x)[axis], ONE)
    return b.reshape(x, [size for axis, size in enumerate(shape_of(x)) if axis not in axes])


def mean(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    total = reduce(b, SUM, widen(b, x), axes)
    return b.cast(divide(b, total, b.cast(_count(b, x, axes), dtype_of(total))), dtype_of(x))


def variance(b: GraphBuilder, x: Value, axes: Sequence[int], correction: float = 0) -> Value:
    """Of floats, in two passes. The divisor is the count less `correction`, and at least 0."""
    wide = widen(b, x)
    centred = b.apply(SUB, wide, mean(b, wide, axes))
    count = b.apply(SUB, b.cast(_count(b, x, axes), dtype_of(wide)), correction)
    total = reduce(b, SUM, b.apply(MUL, centred, centred), axes)
    return b.cast(divide(b, total, b.apply("max", count, 0)), dtype_of(x))


def search(b: GraphBuilder, reducer: Reducer, x: Value, axis: int) -> Value:
    """With ARGMAX or ARGMIN, the first such position. NaN wins. Keeps the axis, with size 1."""
    b.require(less(0, shape_of(x)[axis]), f"{reducer.name} needs at least one element")
    return b.emit(ops.Search, x, reducer=reducer, axes=(axis,))


def cumulative(b: GraphBuilder, reducer: Reducer, x: Value, axis: int) -> Value:
    """Each element, combined with all those before it along the axis."""
    if axis and estimate(product(shape_of(x)[axis + 1 :])) >= _ROW_OF_VECTORS:
        return b.emit(ops.CumulativeAlong, x, reducer=reducer, axis=axis)
    return b.move_axis(b.emit(ops.Cumulative, b.move_axis(x, axis, 0), reducer=reducer), 0, axis)


def _count(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    return b.reshape(b.sizes([product(shape_of(x)[axis] for axis in axes)]), ())
