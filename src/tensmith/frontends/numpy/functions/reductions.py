"""Sums, extremes, statistics and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements, name_of
from tensmith.frontends.numpy.operands import (
    DType,
    along,
    as_axes,
    as_axis,
    as_type,
    assigned,
    dtype_for,
    read,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.decompose import reductions
from tensmith.graph.decompose.arithmetic import widen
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


def _finished(t: Trace, x: Value, axes: Sequence[int], keepdims: Any) -> Value:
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
    result = _finished(t, reductions.reduce(t.b, reducer, x, axes), axes, keepdims)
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


def _as_floats(t: Trace, a: Any, dtype: Any) -> Value:
    own = dtype_for(t, a)
    x = as_type(t, a, dtype or (np.float64 if own.kind in "biu" else own))
    if not dtype_of(x).is_float:
        raise t.unsupported(f"a mean or variance in {dtype_of(x)}; give a float type as dtype=")
    return x


def _mean_where(t: Trace, x: Value, where: Any, axis: Any, lost: Any, keepdims: Any) -> Value:
    mask = fresh(t, assigned(t, where, shape_of(x), np.dtype(bool)))
    total = fresh(t, widen(t.b, x)).sum(axis, keepdims=keepdims, where=mask)
    count = t.call(np.maximum, mask.sum(axis, keepdims=keepdims) - lost, 0)
    return t.b.cast(read(t, total / count), dtype_of(x))


@implements(np.mean, method="mean")
def _mean(
    t: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Any = True,
) -> Value:
    x = _as_floats(t, a, dtype)
    if where is not True:
        return _mean_where(t, x, where, axis, 0, keepdims)
    axes = as_axes(t, axis, len(shape_of(x)))
    return _finished(t, reductions.mean(t.b, x, axes), axes, keepdims)


@implements(np.var, method="var")
def _var(
    t: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
    where: Any = True,
) -> Value:
    x = _as_floats(t, a, dtype)
    axes = as_axes(t, axis, len(shape_of(x)))
    lost = float(ddof if correction is None else correction)
    if where is not True:
        gaps = t.b.apply("sub", x, _mean_where(t, x, where, axis, 0, keepdims=True))
        return _mean_where(t, t.b.apply("mul", gaps, gaps), where, axis, lost, keepdims)
    return _finished(t, reductions.variance(t.b, x, axes, lost), axes, keepdims)


@implements(np.std, method="std")
def _std(t: Trace, *args: Any, **options: Any) -> Any:
    return t.call(np.sqrt, t.call(np.var, *args, **options))


@implements(np.average)
def _average(
    t: Trace,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: Any = False,
) -> Any:
    if weights is None and not returned:
        return _mean(t, a, axis, keepdims=keepdims)
    a = t.call(np.asarray, a)
    weights = t.call(np.ones_like, a) if weights is None else t.call(np.asarray, weights)
    if weights.ndim != a.ndim:
        if axis is None or weights.ndim != 1:
            raise t.invalid("the weights must have the array's shape, or lie along one axis")
        own = as_axis(t, axis, a.ndim)
        weights = weights.reshape([-1 if n == own else 1 for n in range(a.ndim)])
    dtype = np.result_type(a.dtype, weights.dtype, *[np.float64] * (a.dtype.kind in "biu"))
    total = t.call(np.sum, weights, axis, dtype, keepdims=keepdims)
    t.refuse_any(read(t, total == 0), "the weights sum to zero")
    mean = t.call(np.multiply, a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, total + t.call(np.zeros_like, mean)) if returned else mean


def _without_nan(t: Trace, a: Any, fill: float) -> Any:
    return t.call(np.where, t.call(np.isnan, a), fill, a) if dtype_for(t, a).kind == "f" else a


@implements(np.nansum)
def _nansum(t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return t.call(np.sum, _without_nan(t, a, 0), *args, **options)


@implements(np.nanmean)
def _nanmean(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    x = fresh(t, _as_floats(t, a, None))
    count = t.call(np.sum, ~t.call(np.isnan, x), axis, keepdims=keepdims)
    return as_type(t, _nansum(t, x, axis, keepdims=keepdims) / count, x.dtype)


@implements(np.nanvar)
def _nanvar(t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return t.call(np.var, a, *args, **options, where=~t.call(np.isnan, a))


@implements(np.nanstd)
def _nanstd(t: Trace, *args: Any, **options: Any) -> Any:
    return t.call(np.sqrt, _nanvar(t, *args, **options))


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
    return _finished(t, found, [own], keepdims)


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


@implements(np.linalg.norm)
def _norm(t: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    floats = _as_floats(t, x, None)
    wide: Any = fresh(t, widen(t.b, floats))
    sizes = abs(wide)
    axes = as_axes(t, axis, sizes.ndim)
    if (ord is not None or axis is not None) and len(axes) not in (1, 2):
        raise t.invalid("a norm is taken over one axis or two")
    if ord is None or (ord in ("fro", "f") if len(axes) == 2 else ord == 2):
        result = t.call(np.sqrt, (wide * wide).sum(tuple(axes), keepdims=True))
    elif len(axes) == 1:
        result = _vector_norm(t, sizes, ord, axes[0])
    elif ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        order = math.copysign(math.inf, ord)
        result = _vector_norm(t, sizes.sum(summed, keepdims=True), order, compared)
    else:
        raise t.unsupported(f"the matrix norm of order {ord!r} needs singular values")
    return _finished(t, t.b.cast(read(t, result), dtype_of(floats)), axes, keepdims)


def _vector_norm(t: Trace, sizes: Array, ord: Any, axis: int) -> Any:
    if isinstance(ord, str):
        raise t.invalid(f"{ord!r} is not an order of a vector's norm")
    if ord == math.inf:
        return sizes.max(axis, keepdims=True, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=True)
    if ord == 0:
        return t.call(np.count_nonzero, sizes, axis, keepdims=True)
    return t.call(np.power, sizes, ord).sum(axis, keepdims=True) ** (1 / ord)
