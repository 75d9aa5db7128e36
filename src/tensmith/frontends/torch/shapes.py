"""Views, and operators that copy or move elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensmith.dtypes import INT64, UINT8
from tensmith.frontends.torch.call import Call, axes_of, axis_of, number, translates
from tensmith.graph import ops
from tensmith.graph.builder import Operand
from tensmith.graph.decompose import padding, products
from tensmith.graph.decompose.tiling import tile
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import less, select
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import maximum, minimum
from tensmith.loops.operators import ADD
from tensmith.loops.polynomial import Index, add, as_index, sub
from tensmith.ordering import inverse
from tensmith.te.reduction import SUM


@translates("alias detach expand prims::view_of", weightless=True)
def _same(c: Call, x: Value, *_: Any) -> Value:
    return c.b.broadcast(x, c.shape)


@translates("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims", weightless=True)
def _reshape(c: Call, x: Value, *_: Any) -> Value:
    return c.b.reshape(x, c.shape)


@translates("permute", weightless=True)
def _permute(c: Call, x: Value, dims: Sequence[int]) -> Value:
    return c.b.transpose(x, [axis_of(x, dim) for dim in dims])


@translates("transpose.int t", weightless=True)
def _transpose(c: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    i, j = axis_of(x, first), axis_of(x, second)
    return c.b.transpose(x, [{i: j, j: i}.get(axis, axis) for axis in range(len(c.shape))])


def _position(index: Index | None, size: Expr) -> Expr:
    """Counts from the end if it is negative. One past the end reads nothing, so it can stay."""
    start = as_index(0 if index is None else index)
    return select(less(start, 0), maximum(add(start, size), 0), start)


def _along(x: Value, dim: int, start: Index | None, step: Index) -> tuple[list[Expr], list[int]]:
    """The starts and steps of a slice along one axis."""
    shape, axis = shape_of(x), axis_of(x, dim)
    starts, steps = [ZERO] * len(shape), [1] * len(shape)
    starts[axis], steps[axis] = _position(start, shape[axis]), number(step)
    return list(starts), steps


@translates("slice.Tensor", weightless=True)
def _slice(c: Call, x: Value, dim: int, start: Index | None, _end: Any, step: Index) -> Value:
    return c.b.slice(x, *_along(x, dim, start, step), c.shape)


def _one_thick(x: Value, dim: int) -> Shape:
    return tuple(ONE if n == axis_of(x, dim) else size for n, size in enumerate(shape_of(x)))


@translates("select.int", weightless=True)
def _select(c: Call, x: Value, dim: int, index: Index) -> Value:
    return c.b.slice(x, *_along(x, dim, index, 1), _one_thick(x, dim))


@translates("unbind.int", weightless=True)
def _unbind(c: Call, x: Value, dim: int) -> list[Value]:
    return [_select(c, x, dim, index) for index in range(len(c.types))]


@translates("split.Tensor split_with_sizes", weightless=True)
def _split(c: Call, x: Value, _sizes: Any, dim: int) -> list[Value]:
    pieces: list[Value] = []
    start: Expr = ZERO
    for type in filter(None, c.types):
        pieces.append(c.b.slice(x, *_along(x, dim, start, 1), type.shape))
        start = add(start, type.shape[axis_of(x, dim)])
    return pieces


@translates("diagonal", weightless=True)
def _diagonal(c: Call, x: Value, offset: int, first: int, second: int) -> Value:
    axes = [axis_of(x, first), axis_of(x, second)]
    others = [axis for axis in range(len(shape_of(x))) if axis not in axes]
    starts = [as_index(n) for n in (*[0] * len(others), max(-offset, 0), max(offset, 0))]
    x = c.b.transpose(x, others + axes)
    square = c.b.slice(x, starts, [1] * len(starts), (*c.shape, c.shape[-1]))
    return products.diagonal(c.b, square, len(others), len(others) + 1)


@translates("unfold", weightless=True)
def _unfold(c: Call, x: Value, dim: int, size: int, step: int) -> Value:
    if not shape_of(x):
        return x
    axis, last = axis_of(x, dim), len(shape_of(x)) - 1
    x = c.b.transpose(x, [*range(axis), *range(axis + 1, last + 1), axis])
    geometry = {"sizes": (size,), "strides": (step,), "dilations": (1,)}
    windows = c.b.emit(ops.Windows, x, counts=(c.shape[axis],), **geometry)
    return c.b.transpose(windows, [*range(axis), last, *range(axis, last), last + 1])


@translates("clone lift_fresh_copy _to_copy prims::convert_element_type")
def _convert(c: Call, x: Value, *_: Any) -> Value:
    # PyTorch takes a negative float to uint8 by way of int64, so that it wraps.
    return c.typed(x, INT64) if dtype_of(x).is_float and c.dtype is UINT8 else x


@translates("copy")
def _copy(c: Call, _old: Value, new: Value, _non_blocking: bool) -> Value:
    return c.filled(_convert(c, new))


@translates("flip")
def _flip(c: Call, x: Value, dims: Sequence[int]) -> Value:
    axes = axes_of(x, dims) if dims else []
    starts = [sub(size, 1) if axis in axes else ZERO for axis, size in enumerate(c.shape)]
    return c.b.slice(x, starts, [-1 if n in axes else 1 for n in range(len(starts))], c.shape)


@translates("repeat")
def _repeat(c: Call, x: Value, counts: Sequence[Index]) -> Value:
    return tile(c.b, x, counts)


@translates("cat")
def _cat(c: Call, tensors: Sequence[Value], dim: int) -> Value:
    """An empty tensor need not have the others' rank."""
    pieces = [c.typed(x) for x in tensors if ZERO not in shape_of(x)]
    return c.b.concat(pieces, axis_of(pieces[0], dim)) if len(pieces) > 1 else pieces[0]


def _sides(amounts: Sequence[Index], rank: int) -> tuple[list[Expr], list[Expr]]:
    """Before and after each axis. The amounts come in pairs, from the last axis backwards."""
    pairs = [*map(as_index, amounts), *[ZERO] * (2 * rank - len(amounts))]
    return pairs[-2::-2], pairs[::-2]


@translates("constant_pad_nd")
def _pad(c: Call, x: Value, amounts: Sequence[Index], fill: Operand) -> Value:
    if ZERO in shape_of(x):
        return c.filled(fill)
    return padding.pad(c.b, x, *_sides(amounts, len(c.shape)), "constant", c.typed(fill))


def _extend(mode: str, c: Call, x: Value, amounts: Sequence[Index]) -> Value:
    """A negative amount crops last, so the other side can still repeat what it takes away."""
    sides = _sides(amounts, len(shape_of(x)))
    (before, after), (first, last) = (
        [[f(n, 0) for n in side] for side in sides] for f in (maximum, minimum)
    )
    return padding.pad(c.b, padding.pad(c.b, x, before, after, mode), first, last)


def _extend_backward(
    mode: str, c: Call, gradient: Value, _x: Value, amounts: Sequence[Index]
) -> Value:
    """Axis by axis, adds each element to the one that it was a copy of."""
    total = c.widened(gradient)
    for pair in range(0, len(amounts), 2):
        axis = len(c.shape) - 1 - pair // 2
        origins = _extend(mode, c, c.b.iota(c.shape[axis]), amounts[pair : pair + 2])
        zeros = c.b.broadcast(c.widened(0), (*shape_of(total)[:axis], *c.shape[axis:]))
        total = c.b.scatter(zeros, [origins], total, axis, SUM, "the padded tensor")
    return total


for _kind, _mode in (("reflection", "reflect"), ("replication", "edge")):
    for _rank in (1, 2, 3):
        translates(f"{_kind}_pad{_rank}d")(partial(_extend, _mode))
        translates(f"{_kind}_pad{_rank}d_backward")(partial(_extend_backward, _mode))


@translates("slice_scatter")
def _slice_scatter(
    c: Call, x: Value, update: Value, dim: int, start: Index | None, _end: Any, step: Index
) -> Value:
    if ZERO in shape_of(update):
        return x
    return c.b.insert_slice(x, c.typed(update), *_along(x, dim, start, step))


@translates("select_scatter")
def _select_scatter(c: Call, x: Value, update: Value, dim: int, index: Index) -> Value:
    return _slice_scatter(c, x, c.b.reshape(update, _one_thick(x, dim)), dim, index, None, 1)


@translates("diagonal_scatter")
def _diagonal_scatter(c: Call, x: Value, update: Value, offset: int, *dims: int) -> Value:
    if ZERO in shape_of(update):
        return x
    b, axes = c.b, [axis_of(x, dim) for dim in dims]
    order = [axis for axis in range(len(c.shape)) if axis not in axes] + axes
    steps = b.iota(shape_of(update)[-1])
    indices = [b.apply(ADD, steps, max(start, 0)) for start in (-offset, offset)]
    table = b.transpose(x, order)
    result = b.scatter(table, indices, c.typed(update), len(order) - 2, None, "the matrix")
    return b.transpose(result, inverse(order))
