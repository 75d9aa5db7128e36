"""Small numerical routines, each written with the other functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.operands import as_axes, common_dtype, rank_of, read
from tensmith.frontends.numpy.trace import Trace


@implements(np.array_equal)
def _array_equal(t: Trace, a1: Any, a2: Any) -> Any:
    is_alike = t.call(np.shape, a1) == t.call(np.shape, a2)
    return is_alike and t.call(bool, t.call(np.equal, a1, a2).all())


@implements(np.polyval)
def _polyval(t: Trace, p: Any, x: Any) -> Any:
    x = t.call(np.asarray, x)
    result = t.call(np.zeros_like, x)
    for coefficient in t.call(np.asarray, p):
        result = result * x + coefficient
    return result


@implements(np.gradient)
def _gradient(t: Trace, f: Any, *spacings: Any, axis: Any = None) -> Any:
    f = t.call(np.asarray, f)
    f, axes = f if f.dtype.kind == "f" else f.astype(float), as_axes(t, axis, f.ndim)
    if any(map(rank_of, spacings)) or len(spacings) not in (0, 1, len(axes)):
        raise t.unsupported("np.gradient compiles with one number for the spacing along each axis")
    results = []
    for number, own in enumerate(axes):
        step = spacings[number % len(spacings)] if spacings else 1.0
        y = t.call(np.moveaxis, f, own, 0)
        parts = [[(y[1] - y[0]) / step], (y[2:] - y[:-2]) / (2.0 * step), [(y[-1] - y[-2]) / step]]
        slopes = t.call(np.concatenate, parts, dtype=f.dtype)
        results.append(read(t, t.call(np.moveaxis, slopes, 0, own)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.ix_)
def _ix(t: Trace, *args: Any) -> tuple[Any, ...]:
    lines = [t.call(np.asarray, x) for x in args]
    if any(line.ndim != 1 for line in lines):
        raise t.invalid("np.ix_ takes vectors")
    lines = [t.call(np.flatnonzero, x) if x.dtype.kind == "b" else x for x in lines]
    axes = range(len(lines))
    return tuple(
        x[tuple(slice(None) if n == own else None for n in axes)] for own, x in enumerate(lines)
    )


@implements(type(np.r_).__getitem__)
def _joined(t: Trace, joiner: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, slice | str) for part in parts):
        raise t.unsupported("np.r_ and np.c_ compile for arrays and numbers; write np.concatenate")
    dtype = common_dtype(t, *parts)
    arrays = [t.call(np.array, part, dtype, ndmin=1) for part in parts]
    if joiner is np.r_:
        return t.call(np.concatenate, arrays)
    return t.call(np.concatenate, [x[:, None] if x.ndim == 1 else x for x in arrays], -1)


def _below_peak(t: Trace, x: Any, axis: Any) -> tuple[Any, Any]:
    array = t.call(np.asarray, x)
    array = array if array.dtype.kind == "f" else array.astype(float)
    peak = array.max(axis, keepdims=True)
    peak = t.call(np.where, t.call(np.isfinite, peak), peak, 0)
    return array - peak, peak


def _log_of_total(t: Trace, logs: Any, axis: Any) -> Any:
    return t.call(np.log, t.call(np.exp, logs).sum(axis, keepdims=True))


@implements("special.logsumexp")
def _logsumexp(t: Trace, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    shifted, peak = _below_peak(t, a, axis)
    result = _log_of_total(t, shifted, axis) + peak
    return read(t, result if keepdims else result.squeeze(axis))


@implements("special.log_softmax")
def _log_softmax(t: Trace, x: Any, axis: Any = None) -> Any:
    shifted, _ = _below_peak(t, x, axis)
    return shifted - _log_of_total(t, shifted, axis)


@implements("special.softmax")
def _softmax(t: Trace, x: Any, axis: Any = None) -> Any:
    powers = t.call(np.exp, t.call(np.subtract, x, t.call(np.max, x, axis, keepdims=True)))
    return powers / powers.sum(axis, keepdims=True)
