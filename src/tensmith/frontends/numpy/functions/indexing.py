"""Reading and writing through a subscript or a mask."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensmith.frontends.numpy import masks
from tensmith.frontends.numpy.array import Array, fresh, scalar
from tensmith.frontends.numpy.dispatch import implements, writable
from tensmith.frontends.numpy.functions.reductions import reducer_of
from tensmith.frontends.numpy.functions.subscripts import SUBJECT, Selection, parts_of, selected
from tensmith.frontends.numpy.operands import (
    as_mask,
    as_type,
    assigned,
    common_dtype,
    is_row_major,
    rank_of,
    traced_in,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.types import shape_of
from tensmith.loops.expr import ONE


def _on_constants(array: Any, key: Any) -> Any:
    return array[key]


@implements(operator.getitem, aliases=True)
def _getitem(t: Trace, array: Array, key: Any) -> Any:
    parts = parts_of(t, key)
    selection = selected(t, array, parts)
    view = selection.view
    if not selection.pickers:
        if view.dims or any(part is ... for part in parts):
            return view
        return scalar(t, view.read()) if (known := view.known()) is None else known[()]
    if all(isinstance(x, Array) and x.known() is not None for x in traced_in((array, parts))):
        return t.call(_on_constants, array, tuple(parts))
    result = t.b.gather(view.read(), selection.indices(t), selection.axis, SUBJECT)
    if not shape_of(result) and not any(part is ... for part in parts):
        return scalar(t, result)
    # NumPy lays the picked axes out first in memory.
    is_dense = selection.axis == 0 and all(map(is_row_major, (view, *selection.pickers)))
    return fresh(t, result, is_dense=is_dense)


@implements(operator.setitem)
def _setitem(t: Trace, array: Array, key: Any, value: Any) -> None:
    if array.is_scalar:
        raise t.invalid("a scalar does not support item assignment")
    selection = selected(t, array, parts_of(t, key))
    view, pickers, axis = selection.view, selection.pickers, selection.axis
    if not pickers:
        # After `x[i] += y`, Python stores the view into itself.
        is_itself = isinstance(value, Array) and value.storage is view.storage
        if not (is_itself and value.views == view.views):
            view.write(assigned(t, value, view.dims, view.dtype))
        return
    if len(pickers) == 1 and pickers[0].dtype.kind == "b":
        mask, after = pickers[0].read(), view.ndim - 1 - axis
        new = masks.in_place(t, as_type(t, value, view.dtype), mask, after)
        if new is not None:
            new = assigned(t, fresh(t, new), view.dims, view.dtype)
            mask = t.b.reshape(mask, (*shape_of(mask), *[ONE] * after))
            view.write_where(mask, new)
            return
    _scatter(t, selection, value, None)


def _scatter(t: Trace, selection: Selection, value: Any, reducer: Any) -> None:
    view, indices = selection.view, selection.indices(t)
    new = assigned(t, value, selection.shape(shape_of(indices[0])), view.dtype)
    scattered = t.b.scatter(view.read(), indices, new, selection.axis, reducer, SUBJECT)
    view.write(scattered, is_partial=True)


@implements("ufunc.at")
def _at(t: Trace, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    array, b = writable(t, a), t.call(np.asarray, b)
    selection = selected(t, array, parts_of(t, indices))
    if not selection.pickers:
        t.call(ufunc, selection.view, b, out=selection.view, casting="unsafe")
        return
    dtype = common_dtype(t, array, b)
    if dtype.kind != array.dtype.kind and not {dtype.kind, array.dtype.kind} <= {"i", "u"}:
        raise t.unsupported(f"{ufunc.__name__}.at of {b.dtype} into {array.dtype}; use .astype")
    if ufunc is np.subtract:
        ufunc, b = np.add, -b.astype(dtype)
    if ufunc in (np.logical_and, np.logical_or) and array.dtype.kind != "b":
        raise t.unsupported(f"{ufunc.__name__}.at into {array.dtype}; use an array of bool")
    reducer = reducer_of(t, ufunc, "at")
    if ufunc in (np.maximum, np.minimum) and dtype != array.dtype and dtype.kind != "f":
        t.refuse_any((b.astype(array.dtype) != b).read(), f"a value does not fit in {array.dtype}")
    _scatter(t, selection, b, reducer)


@implements(method="fill")
def _fill(t: Trace, a: Array, value: Any) -> None:
    a[...] = value


@implements(np.copyto)
def _copyto(t: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = writable(t, dst)
    if not np.can_cast(common_dtype(t, src, target), target.dtype, casting):
        raise t.invalid(f"the source cannot be cast to {target.dtype} by the rule {casting!r}")
    new = assigned(t, src, target.dims, target.dtype)
    target.write_where(as_mask(t, where, target.dims), new)


@implements(np.fill_diagonal)
def _fill_diagonal(t: Trace, a: Any, val: Any) -> None:
    array = writable(t, a)
    if array.ndim != 2 or rank_of(val) > 1:
        raise t.unsupported("fill_diagonal compiles for a matrix, and a number or a vector")
    rows, columns = array.shape
    square = array[:columns, :rows]
    count = square.dims[0]
    on_diagonal = t.b.apply("eq", t.b.reshape(t.b.iota(count), [count, 1]), t.b.iota(count))
    new = t.b.broadcast(as_type(t, val, array.dtype), [count])
    square.write_where(on_diagonal, new)
