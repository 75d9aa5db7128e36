"""Windows that slide over an image, and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.padding import pad, pad_axis
from tensmith.graph.decompose.products import diagonal
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal, less
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import floordiv, mod
from tensmith.loops.operators import Scalar
from tensmith.loops.polynomial import add, as_index, mul, product, sub
from tensmith.te.reduction import SUM, Reducer


@dataclass(frozen=True)
class Window:
    """A window over the axes after batch and channel, and the padding round them."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    def span(self, axis: int) -> int:
        return (self.sizes[axis] - 1) * self.dilations[axis] + 1

    def reach(self, axis: int, count: Expr) -> Expr:
        """From the start of the first of `count` windows to the end of the last."""
        return add(mul(sub(count, 1), self.strides[axis]), self.span(axis))


def positions(b: GraphBuilder, window: Window, padded: Sequence[Expr]) -> Shape:
    """How many windows fit along each axis."""
    counts = []
    for axis, size in enumerate(padded):
        span = window.span(axis)
        b.require(
            less(span - 1, size), f"a window of {span} does not fit in a padded size of {size}"
        )
        counts.append(add(floordiv(sub(size, span), window.strides[axis]), 1))
    return tuple(counts)


def windows(b: GraphBuilder, x: Value, window: Window, fill: Scalar) -> Value:
    """The result's axes are batch, channel, the window's positions, and the window's own."""
    x = b.pad(x, (ZERO, ZERO, *window.before), (ZERO, ZERO, *window.after), fill)
    counts = positions(b, window, shape_of(x)[2:])
    geometry = {"sizes": window.sizes, "strides": window.strides, "dilations": window.dilations}
    return b.emit(ops.Windows, x, counts=counts, **geometry)


def pool(b: GraphBuilder, reducer: Reducer, x: Value, window: Window) -> Value:
    rank = len(shape_of(x))
    inner = range(rank, rank + len(window.sizes))
    patches = windows(b, x, window, *reducer.identity([dtype_of(x)]))
    return drop_axes(b, reduce(b, reducer, patches, inner), inner)


def convolution(b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int) -> Value:
    """`x` is (batch, channel, ...), and `weights` is (filter, channel in its group, ...)."""
    rank = len(window.sizes)
    filters, depth = shape_of(weights)[:2]
    grouped = in_groups(b, filters, groups)
    b.same_size(shape_of(x)[1], product((groups, depth)))

    patches = windows(b, x, window, 0)
    batch_size, _, *rest = shape_of(patches)
    patches = b.reshape(patches, [batch_size, grouped[0], depth, *rest])
    weights = b.reshape(weights, [*grouped, *shape_of(weights)[1:]])
    batch, group, channel, feature, *spatial = range(4 + 2 * rank)
    result = b.contract(
        patches,
        [batch, group, channel, *spatial],
        weights,
        [group, feature, channel, *spatial[rank:]],
        [batch, group, feature, *spatial[:rank]],
    )
    return b.reshape(result, [batch_size, filters, *rest[:rank]])


def correlation(b: GraphBuilder, x: Value, result: Value, window: Window, groups: int) -> Value:
    """The adjoint of `convolution` in its weights: what their gradient is, given the result's."""
    rank = len(window.sizes)
    patches = windows(b, x, window, 0)
    batch_size, channels, *rest = shape_of(patches)
    filters, grouped = shape_of(result)[1], in_groups(b, channels, groups)
    batch, group, channel, feature, *spatial = range(4 + 2 * rank)
    weights = b.contract(
        b.reshape(patches, [batch_size, *grouped, *rest]),
        [batch, group, channel, *spatial],
        b.reshape(result, [batch_size, *in_groups(b, filters, groups), *shape_of(result)[2:]]),
        [batch, group, feature, *spatial[:rank]],
        [group, feature, channel, *spatial[rank:]],
    )
    return b.reshape(weights, [filters, grouped[1], *window.sizes])


def in_groups(b: GraphBuilder, size: Expr, groups: int) -> list[Expr]:
    problem = f"{size} channels do not divide into {groups} groups"
    if groups < 1:
        raise b.error(problem)
    b.require(equal(mod(size, groups), 0), problem)
    return [as_index(groups), floordiv(size, groups)]


def overlap_add(b: GraphBuilder, patches: Value, window: Window) -> Value:
    """The adjoint of `windows`: adds each patch back where it would have been read.

    The window's padding is cut off the result, so a negative amount lengthens it with zeros.
    """
    rank = len(window.sizes)
    counts = shape_of(patches)[2 : 2 + rank]
    for number in reversed(range(rank)):
        patches = _overlap_axis(
            b, patches, 2 + number, window.strides[number], window.dilations[number]
        )
    return _trimmed(b, patches, counts, window)


def _overlap_axis(b: GraphBuilder, x: Value, axis: int, stride: int, dilation: int) -> Value:
    """Adds up the windows along the last axis, which start `stride` apart along `axis`.

    Position `q * stride + r` takes element `t * stride + r` of window `q - t`, for each `t`.
    """
    *outer, size = shape_of(x)
    last = len(outer)
    spread = pad_axis(b, b.reshape(x, [*outer, size, 1]), last + 1, 0, dilation - 1)
    length = size.high * dilation
    taps = (length - dilation) // stride + 1
    spread = pad_axis(b, b.reshape(spread, [*outer, length]), last, 0, taps * stride - length)
    pieces = _reversed(b, b.reshape(spread, [*outer, taps, stride]), [last])
    others = [n for n in range(last) if n != axis]
    rows = pad_axis(
        b, b.transpose(pieces, [*others, last + 1, last, axis]), last + 1, *[taps - 1] * 2
    )
    outer[axis] = add(outer[axis], taps - 1)
    geometry = {"sizes": (taps,), "strides": (1,), "dilations": (1,)}
    skewed = diagonal(
        b, b.emit(ops.Windows, rows, counts=(outer[axis],), **geometry), last, last + 2
    )
    total = drop_axes(b, reduce(b, SUM, skewed, [last]), [last])
    outer[axis] = mul(outer[axis], stride)
    order = [*range(axis), last, last - 1, *range(axis, last - 1)]
    return b.reshape(b.transpose(total, order), outer)


def _reversed(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    shape = shape_of(x)
    starts = [sub(size, 1) if axis in axes else ZERO for axis, size in enumerate(shape)]
    return b.slice(x, starts, [-1 if axis in axes else 1 for axis in range(len(shape))], shape)


def _trimmed(b: GraphBuilder, x: Value, counts: Shape, window: Window) -> Value:
    """What `counts` windows cover, less the padding. `x` starts where the first window does."""
    surplus = [
        sub(size, window.reach(axis, count))
        for axis, (size, count) in enumerate(zip(shape_of(x)[2:], counts, strict=True))
    ]
    before = [sub(0, amount) for amount in window.before]
    after = [
        sub(0, add(amount, extra)) for amount, extra in zip(window.after, surplus, strict=True)
    ]
    return pad(b, x, [0, 0, *before], [0, 0, *after])


def transposed_convolution(
    b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int
) -> Value:
    """The adjoint of `convolution`. `weights` is (channel, filter in its group, ...).

    The window's padding is cut off the result. For output padding, take it from `window.after`.
    """
    batch_size, channels, *counts = shape_of(x)
    b.same_size(channels, shape_of(weights)[0])
    grouped = in_groups(b, shape_of(weights)[0], groups)
    weights = b.reshape(weights, [*grouped, *shape_of(weights)[1:]])
    geometry = zip(window.sizes, window.strides, window.dilations, strict=True)
    if all(stride == 1 or (size % stride, gap) == (0, 1) for size, stride, gap in geometry):
        return _trimmed(b, _by_phases(b, x, weights, window), tuple(counts), window)
    rank = len(counts)
    batch, group, channel, feature, *spatial = range(4 + 2 * rank)
    patches = b.contract(
        b.reshape(x, [batch_size, *grouped, *counts]),
        [batch, group, channel, *spatial[:rank]],
        weights,
        [group, channel, feature, *spatial[rank:]],
        [batch, group, feature, *spatial],
    )
    filters = mul(shape_of(weights)[2], groups)
    return overlap_add(b, b.reshape(patches, [batch_size, filters, *counts, *window.sizes]), window)


def _by_phases(b: GraphBuilder, x: Value, weights: Value, window: Window) -> Value:
    """Each position within a stride has weights of its own, which make a plain convolution."""
    groups, depth, width = shape_of(weights)[:3]
    rank, strides = len(window.sizes), window.strides
    taps = tuple(size // stride for size, stride in zip(window.sizes, strides, strict=True))
    split = [size for pair in zip(taps, strides, strict=True) for size in pair]
    tap_axes, phase_axes = (range(first, 3 + 2 * rank, 2) for first in (3, 4))
    weights = _reversed(b, b.reshape(weights, [groups, depth, width, *split]), tap_axes)
    weights = b.transpose(weights, [0, *phase_axes, 2, 1, *tap_axes])
    weights = b.reshape(weights, [product((groups, width, *strides)), depth, *taps])
    reach = tuple(as_index((n - 1) * gap) for n, gap in zip(taps, window.dilations, strict=True))
    plain = Window(taps, (1,) * rank, window.dilations, reach, reach)
    phases = convolution(b, x, weights, plain, groups.high)
    batch_size, _, *counts = shape_of(phases)
    phases = b.reshape(phases, [batch_size, groups, *strides, width, *counts])
    woven = [axis for number in range(rank) for axis in (3 + rank + number, 2 + number)]
    sizes = [batch_size, mul(groups, width), *map(mul, counts, strides)]
    return b.reshape(b.transpose(phases, [0, 1, 2 + rank, *woven]), sizes)
