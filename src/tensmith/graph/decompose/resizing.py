"""Resizes an image one axis at a time, from small tables of indices and weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tensmith.dtypes import FLOAT64
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.interpolation import Filter, clamped, neighbours
from tensmith.graph.decompose.terms import Term, as_real, size_term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import Expr
from tensmith.loops.math.functions import CEIL, RINT
from tensmith.loops.polynomial import mul
from tensmith.te.reduction import SUM


@dataclass(frozen=True)
class Source:
    """For each element along an axis of the result, where it lies in the image, in float64.

    A `scale` under 1 widens the filter in proportion, which prevents aliasing.
    """

    positions: Term
    scale: Term | None = None


def pick(b: GraphBuilder, x: Value, positions: Mapping[int, Term]) -> Value:
    """Takes the element at each whole position, or the nearest one inside the image."""
    for axis in _cheapest_order(x, {axis: at.shape[0] for axis, at in positions.items()}):
        x = Term(b, x).take(clamped(positions[axis], size_term(b, shape_of(x)[axis])), axis).value
    return x


def repeat(x: Term, axis: int, count: int) -> Term:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = x.reshape(*before, size, 1, *after).broadcast(*before, size, count, *after)
    return copies.reshape(*before, mul(size, count), *after)


def interpolate(
    b: GraphBuilder, x: Value, sources: Mapping[int, Source], kind: Filter, *, inside_only: bool
) -> Value:
    """What the filter reaches outside the image is its edge; or, if `inside_only`, is left out."""
    dtype, image = dtype_of(x), as_real(b, x)
    for axis in _cheapest_order(x, {axis: s.positions.shape[0] for axis, s in sources.items()}):
        size = size_term(b, image.shape[axis], FLOAT64)
        indices, weights = _taps(sources[axis], size, kind, inside_only)
        near = image.take(indices, axis)
        weights = weights.astype(image.dtype).along(axis, len(near.shape))
        image = (near * weights).reduce(SUM, axis)
    return (image if dtype.is_float else image.apply(RINT)).astype(dtype).value


def _taps(source: Source, size: Term, kind: Filter, inside_only: bool) -> tuple[Term, Term]:
    positions = source.positions
    if source.scale is None:
        near = neighbours(positions, 2 * kind.radius)
        weights = kind.weight(near - positions)
    else:
        shrink = source.scale.at_most(1)
        reach = (kind.radius / shrink).apply(CEIL).at_most(size * 2 * kind.radius).at_least(1)
        near = neighbours(positions, mul(reach.as_size(), 2))
        weights = kind.weight((near - positions) * shrink)
    if inside_only:
        weights = weights.where((near >= 0) & (near < size), 0)
    if inside_only or source.scale is not None:
        weights = weights / weights.reduce(SUM, 0, keep=True)
    # A neighbour with no weight is not read, so that a NaN in it does not spread.
    return clamped(near.where(weights.differs(0), positions.apply(RINT)), size), weights


def _cheapest_order(x: Value, lengths: Mapping[int, Expr]) -> list[int]:
    """The last axis is read element by element, so it goes when the image is smallest."""
    shrinking = [n for n in sorted(lengths) if estimate(lengths[n]) < estimate(shape_of(x)[n])]
    return shrinking + [n for n in sorted(lengths, reverse=True) if n not in shrinking]
