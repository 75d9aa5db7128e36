"""New arrays, copies and conversions."""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.functions.shapes import copied, is_contiguous, reshaped, view_or_copy
from tensmith.frontends.numpy.operands import (
    as_array,
    as_size,
    as_sizes,
    as_type,
    assigned,
    common_dtype,
    constant_array,
    dtype_for,
    has_traced,
    is_integer,
    is_row_major,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.types import Shape
from tensmith.ir import Value
from tensmith.loops.expr import ONE


def _filled(t: Trace, shape: Shape, fill: Any, dtype: Any, *, is_dense: bool) -> Array:
    """With fixed sizes it is a constant, and stays one while only constants are written to it."""
    is_traced = has_traced(fill) or any(size.variables for size in shape)
    if is_traced:
        result = fresh(t, assigned(t, fill, shape, np.dtype(dtype)))
    else:
        result = constant_array(t, np.full([size.high for size in shape], fill, dtype))
    result.storage.is_dense = is_dense or len(shape) < 2
    return result


@implements(np.full)
def _full(t: Trace, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    dtype = dtype_for(t, fill_value) if dtype is None else dtype
    return _filled(t, as_sizes(t, shape), fill_value, dtype, is_dense=order == "C")


@implements(np.full_like)
def _full_like(
    t: Trace, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    like = as_array(t, a)
    sizes = like.dims if shape is None else as_sizes(t, shape)
    dtype = like.dtype if dtype is None else dtype
    return _filled(t, sizes, fill_value, dtype, is_dense=_keeps_c_order(like, order))


def _keeps_c_order(array: Array, order: str | None) -> bool:
    return order == "C" or (order != "F" and is_row_major(array))


def _uniform(fill: int, t: Trace, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return _full(t, shape, fill, np.dtype(dtype), order)


def _uniform_like(fill: int, t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return t.call(np.full_like, a, fill, *args, **options)


implements(np.zeros, np.empty)(partial(_uniform, 0))
implements(np.ones)(partial(_uniform, 1))
implements(np.zeros_like, np.empty_like)(partial(_uniform_like, 0))
implements(np.ones_like)(partial(_uniform_like, 1))


@implements(np.arange)
def _arange(t: Trace, /, *bounds: Any, step: Any = None, dtype: Any = None) -> Value:
    start, stop, stride = (0, *bounds, 1)[:3] if len(bounds) == 1 else (*bounds, 1)[:3]
    step = stride if step is None else step
    own = np.result_type(np.int64, *(dtype_for(t, x) for x in (start, stop, step)))
    if all(map(is_integer, (start, stop, step))):
        count = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    elif dtype is None or np.dtype(dtype) == np.float64:
        count = t.call(int, t.call(np.ceil, t.call(np.divide, stop - start, step, dtype=own)))
        # NumPy steps by the difference of the first two elements.
        step = (start + step) - start
    else:
        raise t.unsupported("np.arange of floats compiles for float64; follow it with .astype")
    count = t.call(np.maximum, count, 0) if isinstance(count, Array) else max(count, 0)
    steps = t.b.cast(t.b.iota(as_size(t, count)), own)
    result = t.b.apply(
        "add", t.b.apply("mul", steps, as_type(t, step, own)), as_type(t, start, own)
    )
    return result if dtype is None else t.b.cast(result, dtype)


@implements(np.linspace)
def _linspace(
    t: Trace,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    own = common_dtype(t, start, stop, 0.0)
    first, last = (fresh(t, as_type(t, x, own)) for x in (start, stop))
    gaps = num - 1 if endpoint else num
    rank = max(first.ndim, last.ndim)
    steps = t.call(np.asarray, t.call(np.arange, num))[(..., *[None] * rank)]
    step = t.call(np.subtract, last, first) / max(gaps, 1)
    result = steps.astype(own) * step + first
    if endpoint and num > 1:
        result = t.call(np.where, steps == gaps, last, result)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        result = t.call(np.floor, result)
    points = as_type(t, result, own if dtype is None else dtype)
    return (points, step if gaps > 0 else np.nan) if retstep else points


def _column_offsets(t: Trace, rows: Any, columns: Any) -> Any:
    """How far to the right of the diagonal each element is."""
    down, across = (fresh(t, t.b.iota(as_size(t, n))) for n in (rows, columns))
    return across - down[:, None]


@implements(np.eye)
def _eye(t: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    return as_type(t, _column_offsets(t, N, N if M is None else M) == k, dtype)


@implements(np.identity)
def _identity(t: Trace, n: Any, dtype: Any = None) -> Value:
    return _eye(t, n, dtype=dtype)


@implements(np.tri)
def _tri(t: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    return as_type(t, _column_offsets(t, N, N if M is None else M) <= k, dtype)


def _triangle(keeps: Any, t: Trace, m: Any, k: Any = 0) -> Any:
    array = as_array(t, m)
    offsets = _column_offsets(t, *(array.shape * 2)[-2:])
    return t.call(np.where, keeps(offsets, k), array, array.dtype.type(0))


implements(np.tril)(partial(_triangle, operator.le))
implements(np.triu)(partial(_triangle, operator.ge))


@implements(np.diag)
def _diag(t: Trace, v: Any, k: Any = 0) -> Any:
    array, k = as_array(t, v), operator.index(k)
    if array.ndim not in (1, 2):
        raise t.invalid("np.diag takes a vector or a matrix")
    if array.ndim == 2:
        return array.diagonal(k)
    columns = t.call(np.pad, array, (max(k, 0), max(-k, 0)))
    count = columns.shape[0]
    return t.call(np.where, _column_offsets(t, count, count) == k, columns, array.dtype.type(0))


@implements(np.meshgrid)
def _meshgrid(t: Trace, *xi: Any, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    lines = [
        t.call(np.reshape, x, [-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(copied(t, x) for x in (lines if sparse else t.call(np.broadcast_arrays, *lines)))


@implements(np.array, aliases=True)
def _array(
    t: Trace, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    if not isinstance(object, Array) and not has_traced(object):
        return constant_array(t, np.array(object, dtype, order=order, ndmin=ndmin))
    if dtype is not None and isinstance(object, list | tuple):
        object = [_array(t, item, dtype) for item in object]
    is_converted = dtype is not None and np.dtype(dtype) != dtype_for(t, object)
    array = as_array(t, object)
    is_dense = _keeps_c_order(array, order) or not isinstance(object, Array)
    if is_converted and (known := array.known()) is not None:
        array = constant_array(t, known.astype(dtype, order or "K"))
    elif is_converted:
        array = fresh(t, as_type(t, object, dtype), is_dense=is_dense)
    elif copy or array.is_scalar:
        array = copied(t, array, is_dense=is_dense)
    elif order in ("C", "F"):
        is_view = is_contiguous(t, array if order == "C" else array.T)
        array = view_or_copy(t, array, is_view)
        array.storage.is_dense &= bool(is_view) or order == "C"
    if array.ndim < ndmin:
        return reshaped(array, (*[ONE] * (ndmin - array.ndim), *array.dims))
    return array


@implements(np.asarray, np.asanyarray, aliases=True)
def _asarray(t: Trace, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(t, a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, aliases=True)
def _ascontiguousarray(t: Trace, a: Any, dtype: Any = None) -> Any:
    return _array(t, a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, aliases=True)
def _asfortranarray(t: Trace, a: Any, dtype: Any = None) -> Any:
    return _array(t, a, dtype, copy=None, order="F", ndmin=1)


@implements(np.fromiter, aliases=True)
def _fromiter(t: Trace, iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(iter, None if count < 0 else operator.index(count)))
    if len(items) < count:
        raise t.invalid(f"the iterator has {len(items)} items, not {count}")
    return _array(t, items, dtype)


@implements(np.copy)
def _copy(t: Trace, a: Any, order: str = "K") -> Any:
    return _array(t, a, order=order)


@implements(method="copy")
def _copy_method(t: Trace, a: Array, order: str = "C") -> Any:
    return a if a.is_scalar else _array(t, a, order=order)


@implements(np.astype, method="astype", aliases=True)
def _astype(
    t: Trace, x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    array = as_array(t, x)
    if not np.can_cast(array.dtype, dtype, casting):
        raise t.invalid(f"{array.dtype} cannot be cast to {dtype} by the rule {casting!r}")
    result = _array(t, array, dtype, copy=copy, order=order)
    return result[()] if array.is_scalar else result


@implements(np.generic)
def _scalar_type(t: Trace, kind: type, value: Any, /) -> Value:
    return as_type(t, value, kind)
