"""Windows that slide over an image, and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal, less
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import floordiv, mod
from tensmith.loops.operators import Scalar
from tensmith.loops.polynomial import add, as_index, mul, product, sub
from tensmith.te.reduction import Reducer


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
    window = _cropped(window, shape_of(x)[2:])
    patches = windows(b, x, window, *reducer.identity([dtype_of(x)]))
    return drop_axes(b, reduce(b, reducer, patches, inner), inner)


def _cropped(window: Window, image: Shape) -> Window:
    """Without the last taps that only ever meet padding, as in a pool larger than its image."""
    sizes, after = list(window.sizes), list(window.after)
    for axis, size in enumerate(image):
        step, end = window.dilations[axis], add(window.before[axis], size).high
        idle = min(sizes[axis] - max(-(-end // step), 1), after[axis].low // step)
        if idle > 0:
            sizes[axis] -= idle
            after[axis] = sub(after[axis], idle * step)
    return replace(window, sizes=tuple(sizes), after=tuple(after))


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


def in_groups(b: GraphBuilder, size: Expr, groups: int) -> list[Expr]:
    problem = f"{size} channels do not divide into {groups} groups"
    if groups < 1:
        raise b.error(problem)
    b.require(equal(mod(size, groups), 0), problem)
    return [as_index(groups), floordiv(size, groups)]
