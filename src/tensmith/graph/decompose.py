"""Operators that every front end has, in terms of the primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.errors import UnsupportedError
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import floordiv
from tensmith.loops.operators import (
    ABS,
    ADD,
    DIV,
    ERF,
    EXP,
    LT,
    MUL,
    NEG,
    SQRT,
    SUB,
    TANH,
    TRUNCDIV,
    Scalar,
)
from tensmith.loops.polynomial import add, as_index, constant_of, product, sub
from tensmith.te.reduction import MAX, SUM, Reducer


def reduce(b: GraphBuilder, reducer: Reducer, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the reduced axes, with size 1."""
    return b.emit(ops.Reduce, x, reducer=reducer, axes=tuple(sorted(axes))) if axes else x


def drop_axes(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        b.same_size(shape_of(x)[axis], ONE)
    return b.reshape(x, [size for axis, size in enumerate(shape_of(x)) if axis not in axes])


def divide(b: GraphBuilder, x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return b.apply(DIV if dtype_of(x).is_float else TRUNCDIV, x, y)


def mean(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    count = b.reshape(b.sizes([product(shape_of(x)[axis] for axis in axes)]), ())
    return divide(b, reduce(b, SUM, x, axes), b.cast(count, dtype_of(x)))


def softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    weights = b.apply(EXP, b.apply(SUB, x, reduce(b, MAX, x, axes)))
    return b.apply(MUL, weights, b.apply(DIV, 1, reduce(b, SUM, weights, axes)))


def standardize(
    b: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1; its mean; and the reciprocal of its deviation."""
    centre = mean(b, x, axes)
    centred = b.apply(SUB, x, centre)
    variance = mean(b, b.apply(MUL, centred, centred), axes)
    scale = b.apply(DIV, 1, b.apply(SQRT, b.apply(ADD, variance, epsilon)))
    return b.apply(MUL, centred, scale), centre, scale


def sigmoid(b: GraphBuilder, x: Value) -> Value:
    # The exponential of -|x| never overflows, so tiny results keep their accuracy.
    small = b.apply(EXP, b.apply(NEG, b.apply(ABS, x)))
    numerator = b.select(b.apply(LT, x, 0), small, b.scalar(1, dtype_of(x)))
    return b.apply(DIV, numerator, b.apply(ADD, small, 1))


def gelu(b: GraphBuilder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        cubic = b.apply(ADD, x, b.apply(MUL, b.apply(MUL, b.apply(MUL, x, x), x), 0.044715))
        step = b.apply(TANH, b.apply(MUL, cubic, math.sqrt(2 / math.pi)))
    else:
        step = b.apply(ERF, b.apply(MUL, x, math.sqrt(0.5)))
    return b.apply(MUL, b.apply(MUL, x, 0.5), b.apply(ADD, step, 1))


def whole_power(b: GraphBuilder, x: Value, exponent: int) -> Value:
    """By repeated squaring, for an exponent that is not negative."""
    if exponent <= 1:
        return x if exponent else b.broadcast(b.scalar(1, dtype_of(x)), shape_of(x))
    half = whole_power(b, x, exponent // 2)
    square = b.apply(MUL, half, half)
    return b.apply(MUL, square, x) if exponent % 2 else square


def matmul(b: GraphBuilder, x: Value, y: Value) -> Value:
    """As `np.matmul`."""
    left, right = shape_of(x), shape_of(y)
    if not left or not right:
        raise b.error("a matrix product does not take scalars")
    batch = b.broadcast_shape(left[:-2], right[:-2])
    *shared, row, inner, column = range(len(batch) + 3)
    rows, columns = [row] * (len(left) > 1), [column] * (len(right) > 1)
    x, y = b.broadcast(x, batch + left[-2:]), b.broadcast(y, batch + right[-2:])
    return b.contract(
        x, [*shared, *rows, inner], y, [*shared, inner, *columns], shared + rows + columns
    )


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
