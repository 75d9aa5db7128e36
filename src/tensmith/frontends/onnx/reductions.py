"""Reductions, searches and running totals along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tensmith.frontends.onnx.node import TRANSLATORS, Node, axes_in, axis_in
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import norms, reductions
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.padding import pad_axis
from tensmith.graph.decompose.terms import Term, as_real, size_term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.math.functions import LOG
from tensmith.loops.operators import ABS, MUL
from tensmith.te.reduction import ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reducer

# It keeps the reduced axes, and may give a wider type.
_Rule = Callable[[GraphBuilder, Value, Sequence[int]], Value]


def _plain(reducer: Reducer) -> _Rule:
    return lambda b, x, axes: reductions.reduce(b, reducer, widen(b, x), axes)


_RULES: dict[str, _Rule] = {
    "ReduceL1": lambda b, x, axes: _plain(SUM)(b, b.apply(ABS, x), axes),
    "ReduceL2": lambda b, x, axes: norms.vector_norm(b, as_real(b, x).value, axes, 2),
    "ReduceLogSum": lambda b, x, axes: b.apply(LOG, _plain(SUM)(b, as_real(b, x).value, axes)),
    "ReduceLogSumExp": lambda b, x, axes: norms.log_sum_exp(b, as_real(b, x).value, axes),
    "ReduceMax": _plain(MAX),
    "ReduceMean": reductions.mean,
    "ReduceMin": _plain(MIN),
    "ReduceProd": _plain(PROD),
    "ReduceSum": _plain(SUM),
    "ReduceSumSquare": lambda b, x, axes: _plain(SUM)(b, b.apply(MUL, *[widen(b, x)] * 2), axes),
}


def _reduce(rule: _Rule, b: GraphBuilder, node: Node) -> Value:
    x, rank = node[0], len(shape_of(node[0]))
    axes = axes_in(node.integers("axes", 1) or [], rank)
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(rank))
    result = b.cast(rule(b, x, axes), dtype_of(x))
    return result if node.attributes.get("keepdims", 1) else reductions.drop_axes(b, result, axes)


def _search(reducer: Reducer, b: GraphBuilder, node: Node) -> Value:
    x, axis = Term(b, node[0]), node.axis(0)
    if node.attributes.get("select_last_index"):
        from_end = reductions.search(b, reducer, x.flip(axis).value, axis)
        found = (size_term(b, x.shape[axis]) - 1 - from_end).value
    else:
        found = reductions.search(b, reducer, x.value, axis)
    return found if node.attributes.get("keepdims", 1) else reductions.drop_axes(b, found, [axis])


def _accumulate(reducer: Reducer, b: GraphBuilder, node: Node) -> Value:
    x = Term(b, widen(b, node[0]))
    axis, is_reversed = axis_in(node.integer(1), len(x.shape)), node.attributes.get("reverse")
    x = x.flip(axis) if is_reversed else x
    if node.attributes.get("exclusive"):
        x = Term(b, pad_axis(b, x.value, axis, 1, -1, *reducer.identity([x.dtype])))
    totals = Term(b, reductions.cumulative(b, reducer, x.value, axis)).astype(dtype_of(node[0]))
    return (totals.flip(axis) if is_reversed else totals).value


TRANSLATORS.update(
    {name: partial(_reduce, rule) for name, rule in _RULES.items()},
    ArgMax=partial(_search, ARGMAX),
    ArgMin=partial(_search, ARGMIN),
    CumProd=partial(_accumulate, PROD),
    CumSum=partial(_accumulate, SUM),
)
