"""Operators that slide a window over an image: pooling and convolution."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.errors import UnsupportedError
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import drop_axes, reduce
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import floordiv
from tensmith.loops.operators import (
    Scalar,
)
from tensmith.loops.polynomial import add, as_index, constant_of, product, sub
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


def windows(b: GraphBuilder, x: Value, window: Window, fill: Scalar) -> Value:
    """The result's axes are batch, channel, the window's positions, and the window's own."""
    x = b.pad(x, (ZERO, ZERO, *window.before), (ZERO, ZERO, *window.after), fill)
    counts = []
    for axis, size in enumerate(shape_of(x)[2:]):
        span = window.span(axis)
        b.require(
            less(span - 1, size), f"a window of {span} does not fit in a padded size of {size}"
        )
        counts.append(add(floordiv(sub(size, span), window.strides[axis]), 1))
    geometry = {"sizes": window.sizes, "strides": window.strides, "dilations": window.dilations}
    return b.emit(ops.Windows, x, counts=tuple(counts), **geometry)


def pool(b: GraphBuilder, reducer: Reducer, x: Value, window: Window) -> Value:
    rank = len(shape_of(x))
    inner = range(rank, rank + len(window.sizes))
    patches = windows(b, x, window, *reducer.identity([dtype_of(x)]))
    return drop_axes(b, reduce(b, reducer, patches, inner), inner)


def convolution(b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int) -> Value:
    """`x` is (batch, channel, ...), and `weights` is (filter, channel in its group, ...)."""
    rank = len(window.sizes)
    filters, depth = shape_of(weights)[:2]
    count = constant_of(filters)
    if count is None:
        raise UnsupportedError(f"a convolution with a symbolic number of filters, {filters}")
    if groups < 1 or count % groups:
        raise b.error(f"{count} filters do not divide into {groups} groups")
    grouped: list[Expr] = [as_index(groups), as_index(count // groups)]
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
