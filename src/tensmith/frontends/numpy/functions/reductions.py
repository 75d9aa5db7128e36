"""Sums, products and extremes: whole, running, and passing over NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import fresh
from tensmith.frontends.numpy.dispatch import implements, name_of
from tensmith.frontends.numpy.operands import (
    DType,
    along,
    as_axes,
    as_type,
    assigned,
    dtype_for,
    read,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.decompose import reductions
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import product
from tensmith.te.reduction import ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reducer

REDUCERS: dict[np.ufunc, Reducer] = {
    np.add: SUM, np.multiply: PROD, np.maximum: MAX, np.minimum: MIN, np.logical_or: MAX,
    np.logical_and: MIN,
}  # fmt: skip


def reducer_of(t: Trace, ufunc: np.ufunc, method: str) -> Reducer:
    if ufunc not in REDUCERS:
        known = ", ".join(f"np.{each.__name__}" for each in REDUCERS)
        raise t.unsupported(f"{name_of(ufunc)}.{method} cannot be compiled; it can for {known}")
    return REDUCERS[ufunc]


def _working_type(t: Trace, ufunc: np.ufunc, a: Any, dtype: Any) -> DType:
    return np.asarray(ufunc.reduce(np.zeros(1, dtype_for(t, a)), dtype=dtype)).dtype


def _axes(t: Trace, x: Value, axis: Any) -> list[int]:
    """A scalar takes 0 and -1 for axes, and ignores them."""
    rank = len(shape_of(x))
    return [] if not rank and axis in (0, -1) else as_axes(t, axis, rank)


def finished(t: Trace, x: Value, axes: Sequence[int], keepdims: Any) -> Value:
    return x if keepdims else reductions.drop_axes(t.b, x, axes)


@implements("ufunc.reduce")
def _reduce(
    t: Trace,
    ufunc: np.ufunc,
    /,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    reducer, own = reducer_of(t, ufunc, "reduce"), _working_type(t, ufunc, a, dtype)
    x = as_type(t, a, own)
    axes = _axes(t, x, axis)
    if ufunc.identity is None and initial is None:
        if where is not True:
            raise t.invalid(f"{ufunc.__name__} has no identity, so where= needs initial=")
        count = product(shape_of(x)[axis] for axis in axes)
        t.b.require(less(0, count), f"the {ufunc.__name__} of no elements is undefined")
    if where is not True:
        neutral = t.b.scalar(reducer.identity([dtype_of(x)])[0], dtype_of(x))
        x = t.b.select(assigned(t, where, shape_of(x), np.dtype(bool)), x, neutral)
    result = finished(t, reductions.reduce(t.b, reducer, x, axes), axes, keepdims)
    if initial is None:
        return result
    return read(t, t.call(ufunc, fresh(t, as_type(t, initial, own)), fresh(t, result)))


def _total(
    ufunc: np.ufunc, t: Trace, a: Any, axis: Any = None, dtype: Any = None, **options: Any
) -> Any:
    return t.call(ufunc.reduce, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, t: Trace, a: Any, axis: Any = None, **options: Any) -> Any:
    return t.call(ufunc.reduce, a, axis, **options)


implements(np.sum, method="sum")(partial(_total, np.add))
implements(np.prod, method="prod")(partial(_total, np.multiply))
implements(np.max, np.amax, method="max")(partial(_extreme, np.maximum))
implements(np.min, np.amin, method="min")(partial(_extreme, np.minimum))
implements(np.any, method="any")(partial(_extreme, np.logical_or))
implements(np.all, method="all")(partial(_extreme, np.logical_and))


@implements(np.ptp)
def _ptp(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return t.call(np.max, a, axis, keepdims=keepdims) - t.call(np.min, a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return t.call(np.sum, fresh(t, as_type(t, a, bool)), axis, keepdims=keepdims)


def _without_nan(t: Trace, a: Any, fill: float) -> Any:
    return t.call(np.where, t.call(np.isnan, a), fill, a) if dtype_for(t, a).kind == "f" else a


@implements(np.nansum)
def _nansum(t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return t.call(np.sum, _without_nan(t, a, 0), *args, **options)


def _nan_extreme(
    function: Any, fill: float, t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    result = t.call(function, _without_nan(t, a, fill), axis, keepdims=keepdims)
    if result.dtype.kind != "f":
        return result
    has_none = t.call(np.all, t.call(np.isnan, a), axis, keepdims=keepdims)
    return read(t, t.call(np.where, has_none, math.nan, result))


implements(np.nanmax)(partial(_nan_extreme, np.max, -math.inf))
implements(np.nanmin)(partial(_nan_extreme, np.min, math.inf))


def _search(
    reducer: Reducer, t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Value:
    given = read(t, a)
    x, own = along(t, given, axis)
    found = reductions.search(t.b, reducer, x, own)
    if keepdims and len(shape_of(x)) != len(shape_of(given)):
        return t.b.reshape(found, [ONE] * len(shape_of(given)))
    return finished(t, found, [own], keepdims)


implements(np.argmax, method="argmax")(partial(_search, ARGMAX))
implements(np.argmin, method="argmin")(partial(_search, ARGMIN))


def _nan_search(
    function: Any, fill: float, t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    t.refuse_any(read(t, t.call(np.isnan, a).all(axis)), "a slice has nothing but NaN")
    return t.call(function, _without_nan(t, a, fill), axis, keepdims=keepdims)


implements(np.nanargmax)(partial(_nan_search, np.argmax, -math.inf))
implements(np.nanargmin)(partial(_nan_search, np.argmin, math.inf))


@implements("ufunc.accumulate")
def _accumulate(t: Trace, ufunc: np.ufunc, /, a: Any, axis: Any = 0, dtype: Any = None) -> Value:
    x, axis = along(t, as_type(t, a, _working_type(t, ufunc, a, dtype)), axis)
    return reductions.cumulative(t.b, reducer_of(t, ufunc, "accumulate"), x, axis)


def _running(ufunc: np.ufunc, t: Trace, a: Any, axis: Any = None, dtype: Any = None) -> Value:
    return _accumulate(t, ufunc, a, axis, dtype)


implements(np.cumsum, method="cumsum")(partial(_running, np.add))
implements(np.cumprod, method="cumprod")(partial(_running, np.multiply))
