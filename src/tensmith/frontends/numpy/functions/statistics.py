"""What follows from the order of values: quantiles, bins, sets and interpolation."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.operands import as_axes, common_dtype, rank_of, read
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.trace import Trace
from tensmith.ir import Value


def _sorted_rows(t: Trace, a: Any, axis: Any) -> tuple[Any, list[int]]:
    """The axes become one, which comes last."""
    array = t.call(np.asarray, a)
    axes = as_axes(t, axis, array.ndim)
    kept = [size for n, size in enumerate(array.shape) if n not in axes]
    rows = t.call(np.moveaxis, array, axes, range(-len(axes), 0)).copy()
    count = math.prod(rows.shape[len(kept) :])
    return t.call(np.sort, rows.reshape(*kept, count)), axes


def _unless_nan(t: Trace, ordered: Any, result: Any) -> Any:
    if ordered.dtype.kind != "f":
        return result
    return t.call(np.where, t.call(np.isnan, ordered[..., -1:]).any(-1), np.nan, result)


@implements(np.median)
def _median(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    ordered, axes = _sorted_rows(t, a, axis)
    count = ordered.shape[-1]
    middle = _unless_nan(t, ordered, ordered[..., (count - 1) // 2 : count // 2 + 1].mean(-1))
    return read(t, t.call(np.expand_dims, middle, axes) if keepdims else middle)


@implements(np.quantile)
def _quantile(t: Trace, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    ordered, axes = _sorted_rows(t, a, axis)
    parts, last = t.call(np.asarray, q, float), ordered.shape[-1] - 1
    t.refuse_any(read(t, ~((parts >= 0) & (parts <= 1))), "a quantile is outside its range")
    below = t.call(np.floor, parts * last).astype(int)
    columns = t.call(np.moveaxis, ordered, -1, 0)
    low, high = columns[below], columns[t.call(np.minimum, below + 1, last)]
    weight = t.call(np.asarray, parts * last - below)[(..., *[None] * (ordered.ndim - 1))]
    weight, gap = weight.astype(common_dtype(t, ordered, q, 0.0)), high - low
    result = t.call(np.where, weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    result, moved = _unless_nan(t, ordered, result), [n + parts.ndim for n in axes]
    return read(t, t.call(np.expand_dims, result, moved) if keepdims else result)


@implements(np.percentile)
def _percentile(t: Trace, a: Any, q: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    part = q / 100 if is_python_number(q) else t.call(np.divide, q, 100)
    return _quantile(t, a, part, axis, keepdims=keepdims)


@implements(np.digitize)
def _digitize(t: Trace, x: Any, bins: Any, right: bool = False) -> Value:
    edges, side = t.call(np.asarray, bins), "left" if right else "right"
    rises, falls = (edges[1:] > edges[:-1]).any(), (edges[1:] < edges[:-1]).any()
    t.refuse_any(read(t, rises & falls), "the bins must only rise or only fall")
    found = t.call(np.searchsorted, t.call(np.where, falls, edges[::-1], edges), x, side)
    return read(t, t.call(np.where, falls, edges.size - found, found))


@implements(np.histogram)
def _histogram(
    t: Trace, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    values = t.call(np.ravel, a)
    if isinstance(bins, str):
        raise t.unsupported("np.histogram compiles with a number of bins, or with their edges")
    edges = t.call(np.array, bins) if rank_of(bins) else _even_edges(t, values, bins, range)
    t.refuse_any(read(t, ~(edges[:-1] <= edges[1:])), "the edges must be finite and must rise")
    count = edges.size - 1
    # Each value outside goes to a spare bin at one end, and the last edge belongs to the last bin.
    found = t.call(np.where, values == edges[-1], count, edges.searchsorted(values, "right"))
    amounts = t.call(np.asarray, 1) if weights is None else t.call(np.ravel, weights)
    totals = t.call(np.zeros, count + 2, common_dtype(t, amounts, np.int8(0), np.int64(0)))
    t.call(np.add.at, totals, found, amounts)
    counts = totals[1:-1].astype(amounts.dtype)
    if density:
        return counts / t.call(np.diff, edges).astype(float) / counts.sum(), edges
    return counts, edges


def _even_edges(t: Trace, values: Any, count: Any, ends: Any) -> Any:
    if operator.index(count) < 1:
        raise t.invalid("the number of bins must be positive")
    low, high = (values.min(), values.max()) if ends is None else ends
    dtype, margin = common_dtype(t, values, low, high, 0.0), (low == high) * 0.5
    margin = margin if is_python_number(margin) else margin.astype(dtype)
    return t.call(np.linspace, low - margin, high + margin, count + 1, dtype=dtype)


@implements(np.unique)
def _unique(
    t: Trace,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    values = t.call(np.ravel, ar)
    order = values.argsort()
    ordered, is_first = values[order], t.call(np.ones, values.shape, bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & ~t.call(np.isnan, ordered[:-1])
    starts = t.call(np.flatnonzero, is_first)
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = t.call(np.zeros_like, order)
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(t.call(np.shape, ar)))
    if return_counts:
        results.append(t.call(np.diff, starts, append=values.size))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.isin)
def _isin(t: Trace, element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    wanted, table = t.call(np.asarray, element), t.call(np.sort, test_elements, None)
    found = table.searchsorted(wanted)
    is_found = (found < table.size) & (t.call(np.pad, table, (0, 1))[found] == wanted)
    return t.call(np.asarray, is_found ^ invert)


@implements(np.interp)
def _interp(t: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Value:
    x, xp, fp = (t.call(np.asarray, each, float) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise t.invalid("np.interp takes two vectors of one length, which is not 0")
    below = t.call(np.maximum, xp.searchsorted(x, "right") - 1, 0)
    above = t.call(np.minimum, below + 1, xp.size - 1)
    slope, gap = (fp[above] - fp[below]) / (xp[above] - xp[below]), x - xp[below]
    # An infinite value at one end makes NaN of the line from that end.
    result = slope * gap + fp[below]
    other = t.call(np.where, fp[above] == fp[below], fp[below], slope * (x - xp[above]) + fp[above])
    cases = [t.call(np.isnan, x), x < xp[0], x > xp[-1], gap == 0, t.call(np.isnan, result)]
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return read(t, t.call(np.select, cases, [x, *ends, fp[below], other], result))
