"""Windows and convolution run backwards: their adjoints, which are also their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.padding import pad, pad_axis
from tensmith.graph.decompose.products import diagonal
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.decompose.windows import Window, convolution, in_groups, windows
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO
from tensmith.loops.polynomial import add, as_index, mul, product, sub
from tensmith.te.reduction import SUM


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
