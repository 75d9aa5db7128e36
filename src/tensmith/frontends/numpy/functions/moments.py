"""Means, variances and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.functions.reductions import finished
from tensmith.frontends.numpy.operands import (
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
    return finished(t, reductions.mean(t.b, x, axes), axes, keepdims)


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
    return finished(t, reductions.variance(t.b, x, axes, lost), axes, keepdims)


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


@implements(np.nanmean)
def _nanmean(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    x = fresh(t, _as_floats(t, a, None))
    count = t.call(np.sum, ~t.call(np.isnan, x), axis, keepdims=keepdims)
    return as_type(t, t.call(np.nansum, x, axis, keepdims=keepdims) / count, x.dtype)


@implements(np.nanvar)
def _nanvar(t: Trace, a: Any, *args: Any, **options: Any) -> Any:
    return t.call(np.var, a, *args, **options, where=~t.call(np.isnan, a))


@implements(np.nanstd)
def _nanstd(t: Trace, *args: Any, **options: Any) -> Any:
    return t.call(np.sqrt, _nanvar(t, *args, **options))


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
    return finished(t, t.b.cast(read(t, result), dtype_of(floats)), axes, keepdims)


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
