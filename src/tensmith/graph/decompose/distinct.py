"""Finds the distinct rows of a matrix."""

from __future__ import annotations

from typing import NamedTuple

from tensmith.graph import control
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.indexing import true_positions
from tensmith.graph.decompose.padding import pad, pad_axis
from tensmith.graph.decompose.reductions import cumulative
from tensmith.graph.decompose.sorting import argsort
from tensmith.graph.decompose.terms import Term, counting, number, size_term
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.te.reduction import MAX, SUM


class Distinct(NamedTuple):
    """Where each distinct row first stands; which one each row equals; and how many equal each."""

    first: Value
    inverse: Value
    counts: Value


def distinct_rows(b: GraphBuilder, matrix: Value, *, in_order_met: bool = False) -> Distinct:
    """In lexicographic order, unless `in_order_met`. All NaNs count as one value, the largest."""
    rows = Term(b, matrix)
    order, length = _lexical_order(rows), rows.shape[0]
    ranked = rows.take(order)
    earlier = Term(b, pad_axis(b, ranked.value, 0, 1, -1))
    differs = ranked.differs(earlier) & (ranked.equals(ranked) | earlier.equals(earlier))
    is_new = differs.reduce(MAX, 1) | counting(b, length).equals(0)
    starts = Term(b, true_positions(b, is_new.value))
    ends = Term(b, pad(b, starts.value, [-1], [1], fill=size_term(b, length).value))
    first, counts = order.take(starts), ends - starts
    groups = Term(b, cumulative(b, SUM, is_new.astype(order.dtype).value, 0)) - 1
    if in_order_met:
        met = Term(b, argsort(b, first.value, 0))
        first, counts = first.take(met), counts.take(met)
        groups = _placed(counting(b, met.shape[0]), met).take(groups)
    return Distinct(first.value, _placed(groups, order).value, counts.value)


def _lexical_order(rows: Term) -> Term:
    b, (length, width) = rows.b, rows.shape
    if width is ONE:
        return Term(b, argsort(b, rows.at(1, 0).value, 0))

    # The sort is stable, so sorting by each column from the last to the first orders the rows.
    def by_column(step: Value, order: Value) -> tuple[None, list[Value], list[Value]]:
        keys = rows.take(-1 - Term(b, step), 1).take(Term(b, order))
        return None, [Term(b, order).take(Term(b, argsort(b, keys.value, 0))).value], []

    return Term(b, *control.loop(b, width, None, [counting(b, length).value], by_column))


def _placed(values: Term, permutation: Term) -> Term:
    b, empty = values.b, number(values.b, 0, values.dtype).broadcast(*values.shape)
    return Term(b, b.scatter(empty.value, [permutation.value], values.value, 0, None, "the rows"))
