"""Sorting along an axis. It is stable, and NaN is the largest value."""

from __future__ import annotations

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.indexing import take_along
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import add, product


def argsort(
    b: GraphBuilder, x: Value, axis: int, descending: bool = False, count: Expr | None = None
) -> Value:
    """The int64 positions in sorted order; with `count`, only the first so many."""
    last = len(shape_of(x)) - 1
    x = b.move_axis(x, axis, last)
    *rows, length = shape_of(x)
    count = length if count is None else b.as_size(count)
    b.require(less(count, add(length, 1)), f"cannot take {count} elements out of {length}")
    matrix = b.reshape(x, [product(rows), length])
    order = b.emit(ops.ArgSort, matrix, descending=bool(descending), count=count)
    return b.move_axis(b.reshape(order, [*rows, count]), last, axis)


def sort(
    b: GraphBuilder, x: Value, axis: int, descending: bool = False, count: Expr | None = None
) -> tuple[Value, Value]:
    """The sorted values, and their `argsort`."""
    order = argsort(b, x, axis, descending, count)
    return take_along(b, x, order, axis, "the sorted tensor"), order
