"""Picks the boxes that score best and do not overlap."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.dtypes import INT64
from tensmith.graph import control
from tensmith.graph.decompose.indexing import take_along, true_positions, unravelled
from tensmith.graph.decompose.sorting import argsort
from tensmith.graph.decompose.terms import Term, counting, size_term, stack
from tensmith.ir import Value
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import product
from tensmith.te.reduction import MAX, MIN, SUM, lowest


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
