"""Sorting, counting, and picking by position."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensmith.dtypes import INT64
from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements, writable
from tensmith.frontends.numpy.operands import (
    along,
    as_array,
    as_axis,
    as_items,
    as_size,
    as_type,
    common_dtype,
    dtype_for,
    rank_of,
    read,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.decompose import sorting
from tensmith.graph.decompose.indexing import true_positions
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal, less
from tensmith.te.reduction import SUM

# For a table whose length depends on data.
_MOST_DIGITS = 32


@implements(np.sort)
def _sort(t: Trace, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Value:
    """Every sort is stable."""
    return sorting.sort(t.b, *along(t, read(t, a), axis))[0]


@implements(method="sort")
def _sort_in_place(t: Trace, a: Array, axis: Any = -1, kind: Any = None) -> None:
    a.write(_sort(t, a, as_axis(t, axis, a.ndim)))


@implements(np.argsort, method="argsort")
def _argsort(t: Trace, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return fresh(t, sorting.argsort(t.b, *along(t, read(t, a), axis)))


def _partitioned(sort: Any, t: Trace, a: Any, kth: Any, axis: Any = -1) -> Any:
    """NumPy leaves the order on each side open, and sorted is one such order."""
    result = as_array(t, t.call(sort, a, axis))
    size, positions = result.shape[axis or 0], t.call(np.asarray, kth)
    t.refuse_any(read(t, (positions < -size) | (positions >= size)), "kth is out of bounds")
    return result


implements(np.partition)(partial(_partitioned, np.sort))
implements(np.argpartition, method="argpartition")(partial(_partitioned, np.argsort))


def _integers(t: Trace, indices: Any, user: str) -> Value:
    if dtype_for(t, indices).kind not in "biu" and t.call(np.size, indices):
        raise t.invalid(f"{user} takes integers, not {dtype_for(t, indices)}")
    return as_type(t, indices, np.int64)


@implements(np.take, method="take")
def _take(t: Trace, a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    x, axis = along(t, read(t, a), axis)
    positions: Any = fresh(t, _integers(t, indices, "np.take"))
    size = fresh(t, x).shape[axis]
    if mode not in ("raise", "wrap", "clip"):
        raise t.invalid(f"the mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    if mode != "raise":
        positions = positions % size if mode == "wrap" else positions.clip(0, size - 1)
    result = t.b.gather(x, [positions.read()], axis, "the array")
    return fresh(t, result) if shape_of(result) else result


def _along_key(t: Trace, array: Array, indices: Any, axis: Any) -> tuple[Any, ...]:
    if rank_of(indices) != array.ndim or dtype_for(t, indices).kind not in "iu":
        raise t.invalid("the indices must be integers, with as many axes as the array")
    lines = [fresh(t, t.b.iota(size)) for size in array.dims]
    key = [line[(..., *[None] * (array.ndim - 1 - n))] for n, line in enumerate(lines)]
    key[as_axis(t, axis, array.ndim)] = indices
    return tuple(key)


@implements(np.take_along_axis)
def _take_along_axis(t: Trace, arr: Any, indices: Any, axis: Any = -1) -> Any:
    array = as_array(t, arr).flatten() if axis is None else as_array(t, arr)
    return array[_along_key(t, array, indices, axis or 0)]


@implements(np.put_along_axis)
def _put_along_axis(t: Trace, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array = writable(t, arr)
    array[_along_key(t, array, indices, axis)] = values


@implements(np.bincount)
def _bincount(t: Trace, x: Any, /, weights: Any = None, minlength: Any = 0) -> Value:
    bins = fresh(t, _integers(t, x, "np.bincount"))
    if bins.ndim != 1:
        raise t.invalid(f"np.bincount takes a vector, got the shape {bins.dims}")
    t.refuse_any(read(t, bins.min(initial=0) < 0), "np.bincount takes no negative numbers")
    length = as_size(t, t.call(np.maximum, bins.max(initial=-1) + 1, minlength))
    amounts = t.b.scalar(1, INT64) if weights is None else as_type(t, weights, np.float64)
    if weights is not None:
        fits = len(shape_of(amounts)) == 1
        t.b.require(
            equal(shape_of(amounts)[0] if fits else -1, bins.dims[0]), "each number needs a weight"
        )
    zeros = t.b.broadcast(as_type(t, 0, fresh(t, amounts).dtype), [length])
    return t.b.scatter(zeros, [bins.read()], amounts, 0, SUM, "the counts")


@implements(np.flatnonzero)
def _flatnonzero(t: Trace, a: Any) -> Value:
    return true_positions(t.b, as_type(t, a, bool))


@implements(np.unravel_index)
def _unravel_index(t: Trace, indices: Any, shape: Any) -> tuple[Any, ...]:
    rest: Any = fresh(t, _integers(t, indices, "np.unravel_index"))
    parts = _unravelled(rest, as_items(shape))
    is_outside = (rest < 0) | (parts[0] >= as_items(shape)[0])
    t.refuse_any(read(t, is_outside), "an index is out of bounds for the shape")
    return tuple(read(t, part) for part in parts)


def _unravelled(position: Any, sizes: Any) -> list[Any]:
    if len(sizes) == 1:
        return [position]
    return [*_unravelled(position // sizes[-1], sizes[:-1]), position % sizes[-1]]


@implements(np.ravel_multi_index)
def _ravel_multi_index(t: Trace, multi_index: Any, dims: Any) -> Value:
    position: Any = 0
    for given, size in zip(multi_index, as_items(dims), strict=True):
        index: Any = fresh(t, _integers(t, given, "np.ravel_multi_index"))
        t.refuse_any(read(t, (index < 0) | (index >= size)), "an index is out of bounds")
        position = position * size + index
    return read(t, position)


@implements(np.compress)
def _compress(t: Trace, condition: Any, a: Any, axis: Any = None) -> Any:
    return t.call(np.take, a, t.call(np.flatnonzero, condition), axis)


@implements(method="compress")
def _compress_method(t: Trace, a: Array, condition: Any, axis: Any = None) -> Any:
    return _compress(t, condition, a, axis)


@implements(np.choose, method="choose")
def _choose(t: Trace, a: Any, choices: Any) -> Value:
    index, *options = t.call(np.broadcast_arrays, fresh(t, _integers(t, a, "np.choose")), *choices)
    t.refuse_any(read(t, index < 0), "np.choose takes no negative numbers")
    table = t.call(np.stack, options).astype(common_dtype(t, *choices))
    return read(t, t.call(np.take_along_axis, table, index[None], 0)[0])


@implements(np.put, method="put")
def _put(t: Trace, a: Any, ind: Any, v: Any) -> None:
    positions = t.call(np.ravel, ind)
    writable(t, a).flat[positions] = t.call(np.resize, v, positions.shape)


@implements(np.putmask)
def _putmask(t: Trace, a: Any, /, mask: Any, values: Any) -> None:
    array = writable(t, a)
    chosen = t.call(np.reshape, mask, array.shape).astype(bool)
    cycled = t.call(np.resize, values, array.shape) if rank_of(values) else values
    t.call(np.copyto, array, cycled, "unsafe", chosen)


@implements(np.nonzero, method="nonzero")
def _nonzero(t: Trace, a: Any) -> tuple[Any, ...]:
    array = as_array(t, a)
    if not array.dims:
        raise t.invalid("np.nonzero takes an array with at least one axis")
    return tuple(_unravelled(fresh(t, _flatnonzero(t, array)), array.shape))


@implements(np.argwhere)
def _argwhere(t: Trace, a: Any) -> Any:
    return t.call(np.stack, _nonzero(t, a)).T


@implements(np.searchsorted, method="searchsorted")
def _searchsorted(t: Trace, a: Any, v: Any, side: str = "left") -> Any:
    """A binary search, unrolled."""
    table, wanted = t.call(np.asarray, a), t.call(np.asarray, v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise t.invalid("np.searchsorted takes a vector, and 'left' or 'right'")

    def precedes(x: Any, y: Any) -> Any:
        return (x < y) | (t.call(np.isnan, y) & ~t.call(np.isnan, x))

    size, found = table.shape[0], t.call(np.zeros_like, wanted, np.int64)
    digits = _MOST_DIGITS
    if t.is_hosted(table.dims[0]):
        digits = next(n for n in range(64) if size < 1 << n)
    else:
        t.b.require(less(table.dims[0], 1 << digits), "np.searchsorted's table is too long")
        # There may be no last element to read.
        table = t.call(np.pad, table, (0, 1))
    for digit in reversed(range(digits)):
        further = found + (1 << digit)
        last = table[t.call(np.minimum, further, size) - 1]
        is_before = precedes(last, wanted) if side == "left" else ~precedes(wanted, last)
        found = t.call(np.where, is_before & (further <= size), further, found)
    return read(t, found)
