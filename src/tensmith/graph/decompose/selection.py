"""Picks as many elements as the data decides: the distinct ones, or boxes that do not overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.dtypes import INT64
from tensmith.graph import control
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.indexing import take_along, true_positions
from tensmith.graph.decompose.padding import pad, pad_axis
from tensmith.graph.decompose.reductions import cumulative
from tensmith.graph.decompose.sorting import argsort
from tensmith.graph.decompose.terms import Term, counting, number, size_term, stack
from tensmith.graph.types import Shape
from tensmith.ir import Value
from tensmith.loops.expr import ONE, Expr
from tensmith.loops.polynomial import product
from tensmith.te.reduction import MAX, MIN, SUM, lowest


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


def unravelled(flat: Term, shape: Shape) -> list[Term]:
    """The index along each axis, from row-major positions."""
    indices = []
    for size in reversed(shape[1:]):
        length = size_term(flat.b, size)
        whole = flat // length
        flat, remainder = whole, flat - whole * length
        indices.append(remainder)
    return [flat, *reversed(indices)]


def suppress_overlaps(
    corners: Sequence[Term], scores: Term, eligible: Term, most: Expr, overlap: Term
) -> Value:
    """Non-maximum suppression: a row of (image, class, box) for each box that is kept.

    `corners` are the low and high ends along one axis and then along the other, as (image, box).
    `scores` and `eligible` are (image, class, box). Each step keeps the best box that is left in
    every class at once, and drops those whose intersection over union with it exceeds `overlap`.
    """
    b, (images, _, _) = scores.b, scores.shape
    totals = eligible.astype(INT64).reduce(SUM, 2, keep=True)
    width = totals.reduce(MAX, 0, 1, 2).at_least(0).as_size()
    ranked = scores.where(eligible, lowest(scores.dtype))
    order = Term(b, argsort(b, ranked.value, 2, descending=True, count=width))
    image, places = counting(b, images).along(0, 3), counting(b, width)
    sides = [
        Term(b, b.gather(x.value, [image.value, order.value], 0, "the boxes")) for x in corners
    ]
    area = (sides[1] - sides[0]) * (sides[3] - sides[2])

    def keep_best(step: Value, left: Value) -> tuple[Value, list[Value], list[Value]]:
        end = size_term(b, width)
        best = places.where(Term(b, left), end).reduce(MIN, 2, keep=True)
        at = best.at_most(end - 1).value
        *kept, own, box = (
            Term(b, take_along(b, x.value, at, 2, "the boxes")) for x in (*sides, area, order)
        )
        across, down = (
            (sides[n + 1].at_most(kept[n + 1]) - sides[n].at_least(kept[n])).at_least(0)
            for n in (0, 2)
        )
        shared = across * down
        stays = Term(b, left) & (places > best) & ~(shared / (area + own - shared) > overlap)
        return stays.reduce(MAX, 0, 1, 2).value, [stays.value], [box.where(best < end, -1).value]

    candidates = places < totals
    _, steps = control.loop(
        b, most, candidates.reduce(MAX, 0, 1, 2).value, [candidates.value], keep_best
    )
    picks = Term(b, steps).at(3, 0).transpose(1, 2, 0)
    found = Term(b, true_positions(b, (picks >= 0).value))
    in_image, in_class, _ = unravelled(found, picks.shape)
    return stack([in_image, in_class, picks.reshape(product(picks.shape)).take(found)], 1).value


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
