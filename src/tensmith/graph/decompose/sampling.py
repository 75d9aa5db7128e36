"""Reads an image at positions that come from data: grids, regions and deformed kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tensmith.dtypes import INT32
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.interpolation import LINEAR, Filter, neighbours
from tensmith.graph.decompose.terms import Term, as_real, counting, number, size_term
from tensmith.graph.decompose.windows import Window, in_groups, positions
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import ZERO
from tensmith.loops.math.functions import RINT
from tensmith.loops.polynomial import add, mul, product
from tensmith.te.reduction import SUM, Reducer


@dataclass(frozen=True)
class Taps:
    """Along one axis of an image, whole positions as floats, and the weight of each.

    Their axes are the taps, the images, and then any number that count the points.
    """

    near: Term
    weights: Term


def taps_round(at: Term, kind: Filter = LINEAR) -> Taps:
    near = neighbours(at, 2 * kind.radius)
    return Taps(near, kind.weight(near - at))


def sample(
    image: Term, taps: Sequence[Taps], reducer: Reducer = SUM, which: Term | None = None
) -> Term:
    """Combines the weighted elements into (image, channel, point...). Outside the image is 0.

    `which` picks an image for each set of points; otherwise each image has its own.
    """
    b, (batch, _, *sizes), count = image.b, image.shape, len(taps)
    rank = count + len(taps[0].near.shape) - 1
    indices, weights = [(which or counting(b, batch)).along(count, rank)], []
    for axis, (each, size) in enumerate(zip(taps, sizes, strict=True)):
        own, *points = each.near.shape
        spread = [*(own if n == axis else 1 for n in range(count)), *points]
        near, end = each.near.reshape(*spread), size_term(b, size)
        b.require(less(size, 2**31), f"an image that is sampled has sides under 2^31, got {size}")
        is_inside = (near >= 0) & (near < end.astype(near.dtype))
        indices.append(near.astype(INT32).where(is_inside, end.astype(INT32)))
        weights.append(each.weights.reshape(*spread, 1).astype(image.dtype))
    table = _bordered(image)
    values = b.gather(table, [x.value for x in indices], 0, "the batch of images", wraps=False)
    total = (Term(b, values) * reduce(Term.__mul__, weights)).reduce(reducer, *range(count))
    return Term(b, b.move_axis(total.value, rank - count, 1))


def _bordered(image: Term) -> Value:
    """A copy with the channels side by side, and zeros after each axis for all that is outside."""
    b, (batch, channels, *sizes), rank = image.b, image.shape, len(image.shape)
    zeros = number(b, 0, image.dtype).broadcast(batch, *(add(size, 1) for size in sizes), channels)
    moved = b.move_axis(image.value, 1, rank - 1)
    return b.insert_slice(zeros.value, moved, [ZERO] * rank, [1] * rank)


def grid_sample(
    b: GraphBuilder, x: Value, grid: Value, kind: Filter | None, border: str, *, corners: bool
) -> Value:
    """As PyTorch's `grid_sample`. With no `kind` of filter it takes the nearest element.

    `border` is "zeros", "border" or "reflection". With `corners`, -1 and 1 are the centres of the
    outermost elements, and not their edges.
    """
    image, points = as_real(b, x), as_real(b, grid)
    rank = len(image.shape) - 2
    if len(points.shape) != len(image.shape) or rank < 1 or points.shape[-1].high < rank:
        raise b.error(f"a grid of {list(points.shape)} does not suit {list(image.shape)}")
    points = points.reshape(image.shape[0], *points.shape[1:-1], rank)
    taps = []
    for axis, length in enumerate(image.shape[2:]):
        size, unit = size_term(b, length, points.dtype), points.at(rank + 1, rank - 1 - axis) + 1
        at = unit * 0.5 * (size - 1) if corners else (unit * size - 1) * 0.5
        if kind is None:
            near = _folded(at, size, border, corners).apply(RINT).along(1, rank + 2)
            taps.append(Taps(near, size_term(b, 1, near.dtype).broadcast(*near.shape)))
        elif kind.cubic is None:
            taps.append(taps_round(_folded(at, size, border, corners)))
        else:
            wide = taps_round(at, kind)
            taps.append(Taps(_folded(wide.near, size, border, corners), wide.weights))
    return sample(image, taps).astype(dtype_of(x)).value


def _folded(at: Term, size: Term, border: str, corners: bool) -> Term:
    if border == "reflection":
        start, span = (0.0, (size - 1).at_least(1)) if corners else (-0.5, size)
        turns = abs(at - start) / (span * 2)
        at = abs(abs(at - start) - turns.apply(RINT) * (span * 2)) + start
    return at if border == "zeros" else at.clip(0, size - 1)


def deformable_convolution(
    b: GraphBuilder,
    operands: Sequence[Value],
    mask: Value | None,
    window: Window,
    groups: tuple[int, int],
) -> Value:
    """The operands are the image, the weights, and how far each tap moves along each axis.

    `groups` counts those of the weights, and those of the channels that move together.
    """
    image, weights, offsets = (as_real(b, x) for x in operands)
    batch, channels, *sizes = image.shape
    rank, area = len(sizes), product(window.sizes)
    counts = positions(b, window, list(map(add, window.before, sizes, window.after)))
    sets, depth = mul(batch, groups[1]), in_groups(b, channels, groups[1])[1]
    offsets = offsets.broadcast(batch, mul(area, groups[1] * rank), *counts)
    offsets = offsets.reshape(sets, *window.sizes, rank, *counts)
    taps = []
    for axis, count in enumerate(counts):
        starts = counting(b, count) * window.strides[axis] - size_term(b, window.before[axis])
        steps = counting(b, window.sizes[axis]) * window.dilations[axis]
        plain = steps.along(1 + axis, 1 + 2 * rank) + starts.along(1 + rank + axis, 1 + 2 * rank)
        at = offsets.at(1 + rank, axis) + plain.astype(offsets.dtype)
        taps.append(taps_round(at.reshape(sets, area, product(counts))))
    patches = sample(image.reshape(sets, depth, *sizes), taps)
    if mask is not None:
        patches *= as_real(b, mask).reshape(sets, 1, area, product(counts))
    filters, inputs = weights.shape[0], in_groups(b, channels, groups[0])
    patches = patches.reshape(batch, *inputs, area, product(counts))
    weights = weights.reshape(*in_groups(b, filters, groups[0]), inputs[1], area)
    n, group, channel, tap, point, feature = range(6)
    result = b.contract(
        patches.value,
        [n, group, channel, tap, point],
        weights.value,
        [group, feature, channel, tap],
        [n, group, feature, point],
    )
    return b.cast(b.reshape(result, [batch, filters, *counts]), dtype_of(operands[0]))
