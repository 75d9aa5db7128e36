"""Reductions, running totals and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensmith.dtypes import BOOL
from tensmith.frontends.torch.call import Call, at_least_1d, axes_of, axis_of, translates
from tensmith.graph.decompose import norms, reductions, sorting
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.polynomial import Index, as_index, product
from tensmith.te.reduction import ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reducer

Dims = int | Sequence[int] | None


def _reduce(reducer: Reducer, c: Call, x: Value, dims: Dims = None, *_: Any) -> Value:
    return reductions.reduce(c.b, reducer, c.widened(c.typed(x)), axes_of(x, dims))


def _reduce_all(reducer: Reducer, c: Call, x: Value, *_: Any) -> Value:
    return _reduce(reducer, c, x)


translates("sum.dim_IntList")(partial(_reduce, SUM))
translates("prod.dim_int")(partial(_reduce, PROD))
translates("amax max")(partial(_reduce, MAX))
translates("amin min")(partial(_reduce, MIN))
translates("sum")(partial(_reduce_all, SUM))
translates("prod")(partial(_reduce_all, PROD))


@translates("any any.dim any.dims")
def _any(c: Call, x: Value, dims: Dims = None, *_: Any) -> Value:
    """Here alone, an empty list means no axes."""
    return reductions.reduce(c.b, MAX, c.typed(x, BOOL), [] if dims == [] else axes_of(x, dims))


@translates("mean.dim")
def _mean(c: Call, x: Value, dims: Dims, *_: Any) -> Value:
    return reductions.mean(c.b, c.typed(x), axes_of(x, dims))


@translates("mean")
def _mean_of_all(c: Call, x: Value, *_: Any) -> Value:
    return reductions.mean(c.b, c.typed(x), axes_of(x, None))


@translates("var.correction var_mean.correction")
def _variance(c: Call, x: Value, dims: Dims, correction: Any, _keep: bool) -> list[Value]:
    correction = 1 if correction is None else correction
    correction = c.widened(correction) if isinstance(correction, Value) else correction
    axes = axes_of(x, dims)
    results = [reductions.variance(c.b, x, axes, correction), reductions.mean(c.b, x, axes)]
    return results[: len(c.types)]


@translates("logsumexp")
def _log_sum_exp(c: Call, x: Value, dims: Dims, _keep: bool) -> Value:
    return norms.log_sum_exp(c.b, c.typed(x), axes_of(x, dims))


def _search(reducer: Reducer, c: Call, x: Value, dim: int | None, _keep: bool) -> Value:
    if dim is None or not shape_of(x):
        x, dim = c.b.reshape(x, [product(shape_of(x))]), 0
    return reductions.search(c.b, reducer, x, axis_of(x, dim))


def _extreme(
    reducer: Reducer, search: Reducer, c: Call, x: Value, dim: int, keep: bool
) -> list[Value]:
    return [_reduce(reducer, c, x, dim), _search(search, c, x, dim, keep)]


translates("argmax")(partial(_search, ARGMAX))
translates("argmin")(partial(_search, ARGMIN))
translates("max.dim")(partial(_extreme, MAX, ARGMAX))
translates("min.dim")(partial(_extreme, MIN, ARGMIN))


def _cumulative(reducer: Reducer, c: Call, x: Value, dim: int, *_: Any) -> Value:
    terms = at_least_1d(c.b, c.widened(c.typed(x)))
    return reductions.cumulative(c.b, reducer, terms, axis_of(x, dim))


translates("cumsum")(partial(_cumulative, SUM))
translates("cumprod")(partial(_cumulative, PROD))


@translates("topk")
def _top(c: Call, x: Value, count: Index | None, dim: int, largest: bool, *_: Any) -> list[Value]:
    x, axis = at_least_1d(c.b, x), axis_of(x, dim)
    return list(sorting.sort(c.b, x, axis, largest, None if count is None else as_index(count)))


@translates("sort")
def _sort(c: Call, x: Value, dim: int, descending: bool) -> list[Value]:
    return _top(c, x, None, dim, descending)


@translates("sort.stable")
def _sort_stably(c: Call, x: Value, _stable: bool | None, dim: int, descending: bool) -> Any:
    return _sort(c, x, dim, descending)
