"""Pools rectangles of an image into a fixed number of bins each."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph.decompose.sampling import Taps, sample, taps_round
from tensmith.graph.decompose.terms import Term, counting, number, size_term
from tensmith.loops.math.functions import CEIL, FLOOR
from tensmith.loops.polynomial import mul
from tensmith.te.reduction import MAX, SUM, Reducer

# Along one axis, for each region: where it starts, its length, and the number of bins.
Span = tuple[Term, Term, int]


def align(image: Term, which: Term, spans: Sequence[Span], samples: int, reducer: Reducer) -> Term:
    """Mask R-CNN's pooling: the mean (SUM) of bilinear samples, or the MAX of their terms.

    A bin has `samples` along each axis; or, if that is 0, about one to each element.
    """
    b, taps = image.b, []
    for axis, (start, length, bins) in enumerate(spans):
        size = size_term(b, image.shape[2 + axis], start.dtype)
        start, each = start.along(1, 4), length.along(1, 4) / bins
        count = number(b, samples, each.dtype) if samples > 0 else each.apply(CEIL)
        # A region with fewer samples than the most repeats its last one, and gives it no weight.
        most = count.reduce(MAX, *range(len(count.shape))).at_least(1).as_size()
        ordinal = counting(b, most, each.dtype).along(0, 4)
        at = start + counting(b, bins, each.dtype).along(2 + axis, 4) * each
        at = at + (ordinal.at_most(count - 1) + 0.5) * each / count
        own = taps_round(at.clip(0, size - 1))
        is_inside = (at >= -1) & (at <= size) & (count > 0)
        weights = (own.weights / count).where(ordinal < count, 0) if reducer is SUM else own.weights
        shape = (mul(most, 2), *at.shape[1:])
        near, weights = own.near.where(is_inside, -1), weights.where(is_inside, 0)
        taps.append(Taps(near.reshape(*shape), weights.reshape(*shape)))
    return sample(image, taps, reducer, which)


def max_pool(image: Term, which: Term, spans: Sequence[Span]) -> Term:
    """Fast R-CNN's pooling: the largest element that each bin touches, or 0 if it touches none."""
    b, taps = image.b, []
    for axis, (start, length, bins) in enumerate(spans):
        size = size_term(b, image.shape[2 + axis], start.dtype)
        start, each = start.along(1, 4), length.along(1, 4) / bins
        bin = counting(b, bins, each.dtype).along(2 + axis, 4)
        low = ((bin * each).apply(FLOOR) + start).clip(0, size)
        high = (((bin + 1) * each).apply(CEIL) + start).clip(0, size)
        most = (high - low).reduce(MAX, 0, 1, 2, 3).at_least(1).as_size()
        near = (low + counting(b, most, low.dtype).along(0, 4)).at_most(high - 1)
        taps.append(
            Taps(near.where(low < high, -1), number(b, 1, low.dtype).broadcast(*near.shape))
        )
    return sample(image, taps, MAX, which)
