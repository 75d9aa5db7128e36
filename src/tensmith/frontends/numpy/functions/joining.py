"""Joining, splitting, padding and repeating."""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.built_ins import BUILT_INS
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.number import Traced
from tensmith.frontends.numpy.operands import (
    along,
    as_array,
    as_axis,
    as_items,
    as_size,
    as_sizes,
    as_type,
    dtype_for,
    flattened,
    is_integer,
    is_row_major,
    rank_of,
    read,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.trees import leaves
from tensmith.graph.decompose import padding
from tensmith.graph.decompose.tiling import tile
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal
from tensmith.loops.expr import ONE, ZERO
from tensmith.loops.index import mod
from tensmith.loops.polynomial import mul
from tensmith.te.padding import BORDERS


@implements(np.concatenate)
def _concatenate(t: Trace, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Value:
    parts = [as_array(t, x) for x in arrays]
    own = np.result_type(*(x.dtype for x in parts)) if dtype is None else np.dtype(dtype)
    if not all(np.can_cast(x.dtype, own, "same_kind") for x in parts):
        raise t.invalid(f"the arrays cannot all be cast to {own} by the rule 'same_kind'")
    values = [as_type(t, x, own) for x in parts]
    if axis is None:
        return t.b.concat([flattened(t, x) for x in values], 0)
    return t.b.concat(values, as_axis(t, axis, parts[0].ndim))


@implements(np.stack)
def _stack(t: Trace, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Value:
    return _concatenate(t, [t.call(np.expand_dims, x, axis) for x in arrays], axis, dtype=dtype)


@implements(np.hstack)
def _hstack(t: Trace, tup: Any, *, dtype: Any = None) -> Value:
    parts = [t.call(np.atleast_1d, x) for x in tup]
    return _concatenate(t, parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@implements(np.vstack)
def _vstack(t: Trace, tup: Any, *, dtype: Any = None) -> Value:
    return _concatenate(t, [t.call(np.atleast_2d, x) for x in tup], dtype=dtype)


@implements(np.dstack)
def _dstack(t: Trace, tup: Any) -> Value:
    return _concatenate(t, [t.call(np.atleast_3d, x) for x in tup], 2)


@implements(np.column_stack)
def _column_stack(t: Trace, tup: Any) -> Value:
    parts = [as_array(t, x) for x in tup]
    return _concatenate(t, [x.reshape(-1, 1) if x.ndim < 2 else x for x in parts], 1)


@implements(np.append)
def _append(t: Trace, arr: Any, values: Any, axis: Any = None) -> Value:
    return _concatenate(t, [arr, values], axis)


@implements(np.block)
def _block(t: Trace, arrays: Any) -> Any:
    def depth_of(part: Any) -> int:
        depths = set(map(depth_of, part)) if type(part) is list else {-1}
        if len(depths) != 1 or type(part) is tuple:
            raise t.invalid("np.block takes lists that are not empty, and all of one depth")
        return 1 + depths.pop()

    def joined(part: Any, depth: int) -> Any:
        if not depth:
            return t.call(np.array, part, ndmin=rank)
        return t.call(np.concatenate, [joined(x, depth - 1) for x in part], -depth)

    rank = max(depth_of(arrays), *map(rank_of, leaves(arrays)))
    return joined(arrays, depth_of(arrays))


@implements(np.delete)
def _delete(t: Trace, arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = along(t, read(t, arr), axis)
    is_kept = t.call(np.ones, fresh(t, x).shape[axis], bool)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return t.call(np.compress, is_kept, fresh(t, x), axis)


@implements(np.insert)
def _insert(t: Trace, arr: Any, obj: Any, values: Any, axis: Any = None) -> Value:
    x, axis = along(t, read(t, arr), axis)
    if not is_integer(obj):
        raise t.unsupported("np.insert compiles for one position; write np.concatenate")
    array = fresh(t, x)
    size = array.shape[axis]
    t.refuse_any(read(t, (obj < -size) | (obj > size)), "the position is out of bounds")
    new = t.call(np.moveaxis, t.call(np.array, values, array.dtype, ndmin=array.ndim), 0, axis)
    shape = [new.shape[axis] if n == axis else own for n, own in enumerate(array.shape)]
    before, after = _between(array, axis, None, obj), _between(array, axis, obj, None)
    return _concatenate(t, [before, t.call(np.broadcast_to, new, shape), after], axis)


@implements(np.apply_along_axis)
def _apply_along_axis(
    t: Trace, func1d: Any, axis: Any, arr: Any, *args: Any, **keywords: Any
) -> Any:
    """The loop is unrolled."""
    rows, axis = t.call(np.moveaxis, arr, axis, -1), as_axis(t, axis, rank_of(arr))
    results = [func1d(rows[at], *args, **keywords) for at in np.ndindex(rows.shape[:-1])]
    whole = t.call(np.array, results, dtype_for(t, results[0]))
    whole, own = whole.reshape(*rows.shape[:-1], *whole.shape[1:]), range(1 - whole.ndim, 0)
    return t.call(np.moveaxis, whole, own, range(axis, axis + len(own))).copy()


def _between(array: Array, axis: int, start: Any, stop: Any) -> Any:
    return array[(*[slice(None)] * axis, slice(start, stop))]


@implements(np.array_split, aliases=True)
def _array_split(t: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array, cuts = as_array(t, ary), indices_or_sections
    axis = as_axis(t, axis, array.ndim)
    if not rank_of(cuts):
        if (count := operator.index(cuts)) <= 0:
            raise t.invalid("the number of sections must be larger than 0")
        each, extra = array.shape[axis] // count, array.shape[axis] % count
        cuts = [n * each + BUILT_INS[min](t, n, extra) for n in range(1, count)]
    return [_between(array, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


@implements(np.split, aliases=True)
def _split(t: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array = as_array(t, ary)
    size = array.dims[as_axis(t, axis, array.ndim)]
    if not rank_of(indices_or_sections) and (count := operator.index(indices_or_sections)) > 0:
        problem = f"an axis of size {size} does not split into {count} parts"
        t.b.require(equal(mod(size, count), 0), problem)
    return _array_split(t, array, indices_or_sections, axis)


@implements(np.hsplit, aliases=True)
def _hsplit(t: Trace, ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split(t, ary, indices_or_sections, min(rank_of(ary) - 1, 1))


implements(np.vsplit, aliases=True)(partial(_split, axis=0))


@implements(np.pad)
def _pad(
    t: Trace, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Any:
    source = as_array(t, array)
    if mode not in BORDERS:
        raise t.unsupported(f"np.pad compiles with the modes {', '.join(BORDERS)}, not {mode!r}")
    widths = [as_sizes(t, pair) for pair in _pairs(t, pad_width, source.ndim)]
    before, after = ([pair[side] for pair in widths] for side in (0, 1))
    x = source.read()
    if not rank_of(constant_values):
        x = padding.pad(t.b, x, before, after, mode, as_type(t, constant_values, source.dtype))
        return fresh(t, x, is_dense=is_row_major(source))
    # Each axis in turn, so that the later ones own the corners.
    for axis, fills in enumerate(_pairs(t, constant_values, source.ndim)):
        for side, fill in enumerate(fills):
            amounts = [[ZERO] * source.ndim, [ZERO] * source.ndim]
            amounts[side][axis] = widths[axis][side]
            x = padding.pad(t.b, x, amounts[0], amounts[1], mode, as_type(t, fill, source.dtype))
    return x


def _pairs(t: Trace, given: Any, rank: int) -> list[tuple[Any, ...]]:
    """Broadcasts it to two things for each axis."""
    if isinstance(given, dict):
        raise t.unsupported("np.pad with a dict of widths; give a pair for each axis")
    items = as_items(given)
    rows = (
        [as_items(row) for row in items]
        if isinstance(items[0], tuple | list | np.ndarray)
        else [items]
    )
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise t.invalid(f"expected a number, a pair, or a pair for each of {rank} axes")
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


@implements(np.roll)
def _roll(t: Trace, a: Any, shift: Any, axis: Any = None) -> Any:
    array = t.call(np.asarray, a)
    if axis is None:
        return fresh(t, t.b.reshape(_roll(t, array.flatten(), shift, 0), array.dims))
    shifts, axes = as_items(shift), as_items(axis)
    count = max(len(shifts), len(axes))
    if not {len(shifts), len(axes)} <= {1, count}:
        raise t.invalid(f"{len(shifts)} shifts were given for {len(axes)} axes")
    for number in range(count):
        amount, own = shifts[number % len(shifts)], as_axis(t, axes[number % len(axes)], array.ndim)
        amount = amount if isinstance(amount, Traced) else operator.index(amount)
        if array.dims[own] is ZERO:
            continue
        size = array.shape[own]
        if type(amount) is int and t.is_hosted(array.dims[own]):
            cut = -amount if -size < amount < size else -amount % size
            parts = [_between(array, own, cut, None), _between(array, own, None, cut)]
            array = t.call(np.concatenate, parts, own)
        else:
            array = t.call(np.take, array, (t.call(np.arange, size) - amount) % size, own)
    return array.read()


@implements(np.tile)
def _tile(t: Trace, A: Any, reps: Any) -> Array:
    result = tile(t.b, read(t, A), as_sizes(t, reps))
    return fresh(t, result, is_dense=is_row_major(as_array(t, A)))


@implements(np.repeat, method="repeat")
def _repeat(t: Trace, a: Any, repeats: Any, axis: Any = None) -> Any:
    x, axis = along(t, read(t, a), axis)
    shape = shape_of(x)
    if rank_of(repeats):
        array = fresh(t, x)
        counts = t.call(np.broadcast_to, repeats, array.shape[axis]).astype(int, casting="safe")
        t.refuse_any(read(t, counts < 0), "np.repeat takes no negative counts")
        positions = counts.cumsum().searchsorted(t.call(np.arange, counts.sum()), "right")
        return t.call(np.take, array, positions, axis)
    count, before, after = as_size(t, repeats), shape[: axis + 1], shape[axis + 1 :]
    x = t.b.broadcast(t.b.reshape(x, [*before, ONE, *after]), [*before, count, *after])
    return fresh(t, t.b.reshape(x, [*before[:-1], mul(before[-1], count), *after]))


@implements(np.diff)
def _diff(
    t: Trace, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None
) -> Any:
    array = as_array(t, a)
    axis = as_axis(t, axis, array.ndim)
    if (n := operator.index(n)) < 0:
        raise t.invalid(f"the order of a difference must not be negative, got {n}")
    if n and (prepend is not None or append is not None):
        edge = [1 if own == axis else size for own, size in enumerate(array.shape)]
        parts = [x for x in (prepend, array, append) if x is not None]
        parts = [x if rank_of(x) else t.call(np.broadcast_to, x, edge) for x in parts]
        array = t.call(np.concatenate, parts, axis)
    difference = np.not_equal if array.dtype.kind == "b" else np.subtract
    for _ in range(n):
        array = t.call(difference, _between(array, axis, 1, None), _between(array, axis, None, -1))
    return array
