"""Which elements, with which weights, make up the value at a fractional position."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.dtypes import INT64
from tensmith.graph.decompose.terms import Term, counting, size_term
from tensmith.graph.types import SizeLike
from tensmith.loops.math.functions import FLOOR


@dataclass(frozen=True)
class Filter:
    """Linear; or with a `cubic` coefficient, Keys's cubic convolution."""

    cubic: float | None = None

    @property
    def radius(self) -> int:
        return 1 if self.cubic is None else 2

    def weight(self, distance: Term) -> Term:
        d, a = abs(distance), self.cubic
        if a is None:
            return (1 - d).at_least(0)
        # As products of their roots, so that whole distances give exactly 1 and 0.
        near = (d - 1) * ((d * (a + 2) - 1) * d - 1)
        far = (d - 1) * (d - 2) * (d - 2) * a
        return near.where(d <= 1, far.where(d < 2, 0))


LINEAR = Filter()


def neighbours(positions: Term, count: SizeLike) -> Term:
    """An even number of whole positions round each one, as floats, along a new first axis."""
    b = positions.b
    offsets = counting(b, count) - (size_term(b, count) - 1) // 2
    return positions.apply(FLOOR) + offsets.astype(positions.dtype).along(
        0, 1 + len(positions.shape)
    )


def clamped(whole: Term, size: Term) -> Term:
    """Whole positions as indices inside `size`. NaN gives 0."""
    return whole.astype(INT64).at_most(size.astype(INT64) - 1).at_least(0)
