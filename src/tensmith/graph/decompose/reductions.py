"""Reductions over chosen axes."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import divide
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import product
from tensmith.te.reduction import SUM, Reducer


def reduce(b: GraphBuilder, reducer: Reducer, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the reduced axes, with size 1."""
    return b.emit(ops.Reduce, x, reducer=reducer, axes=tuple(sorted(axes))) if axes else x


def drop_axes(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        b.same_size(shape_of(x)[axis], ONE)
    return b.reshape(x, [size for axis, size in enumerate(shape_of(x)) if axis not in axes])


def mean(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    count = b.reshape(b.sizes([product(shape_of(x)[axis] for axis in axes)]), ())
    return divide(b, reduce(b, SUM, x, axes), b.cast(count, dtype_of(x)))
