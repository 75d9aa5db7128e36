"""Sorting along an axis, and searching what is sorted. A sort is stable, and NaN is the largest."""

from __future__ import annotations

from tensmith.dtypes import INT64
from tensmith.graph import control, ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.indexing import take_along
from tensmith.graph.decompose.terms import Term, number, size_term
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


def count_at_most(ascending: Term, values: Term) -> Term:
    """For each value, how many elements of its row of `ascending` do not exceed it."""
    b, length = values.b, size_term(values.b, ascending.shape[1])

    def halve(step: Value, found: Value, jump: Value) -> tuple[Value, list[Value], list[Value]]:
        longer, tried = Term(b, jump) > 1, Term(b, found) + jump
        last = take_along(b, ascending.value, (tried.at_most(length) - 1).value, 1, "the row")
        better = tried.where((tried <= length) & (values >= last), found)
        return longer.value, [better.value, ((Term(b, jump) + 1) >> 1).value], []

    start = [number(b, 0, INT64).broadcast(*values.shape).value, length.value]
    return Term(b, control.loop(b, None, (length > 0).value, start, halve)[0])
