"""Reductions: the node, and the ways to combine values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from tensmith.dtypes import BOOL, FLOAT32, INT32, UINT32, UINT64, DType
from tensmith.loops import operators as ops
from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import all_of, apply, cast, const, less, select
from tensmith.loops.expr import TRUE, Apply, Cast, Expr, Var
from tensmith.loops.index import every_index
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.walk import guard, post_order, rewriter, substituter

Exprs = Sequence[Expr]


@dataclass(frozen=True, eq=False)
class Reducer:
    """An associative operation on tuples of values. If it `commutes`, any order will do.

    `identity` takes the tuple's types, and `combine` an earlier tuple and a later one.
    """

    name: str
    identity: Callable[[Sequence[DType]], Sequence[Scalar]]
    combine: Callable[[Exprs, Exprs], Exprs]
    commutes: bool = True


def lowest(dtype: DType) -> Scalar:
    return np.iinfo(dtype.numpy).min if dtype.is_integer else -math.inf if dtype.is_float else False


def highest(dtype: DType) -> Scalar:
    return np.iinfo(dtype.numpy).max if dtype.is_integer else math.inf if dtype.is_float else True


def _simple(
    name: str, start: Callable[[DType], Scalar], op: Operator, on_bool: Operator
) -> Reducer:
    return Reducer(
        name,
        lambda dtypes: [start(dtypes[0])],
        lambda a, b: [apply(on_bool if a[0].dtype is BOOL else op, a[0], b[0])],
    )


def _search(name: str, start: Callable[[DType], Scalar], *, wants_largest: bool) -> Reducer:
    """On (value, position). NaN beats all else, and of equals the first wins. Nothing gives -1."""

    def beats(x: Expr, y: Expr) -> Expr:
        is_no_better = apply(ops.LE, x, y) if wants_largest else apply(ops.LE, y, x)
        return all_of((apply(ops.NOT, is_no_better), apply(ops.EQ, y, y)))

    def combine(a: Exprs, b: Exprs) -> Exprs:
        unsigned = UINT32 if a[1].dtype is INT32 else UINT64
        comes_first = apply(ops.LT, cast(b[1], unsigned), cast(a[1], unsigned))
        wins_tie = all_of((comes_first, apply(ops.NOT, beats(a[0], b[0]))))
        wins = apply(ops.OR, beats(b[0], a[0]), wins_tie)
        return [select(wins, new, old) for old, new in zip(a, b, strict=True)]

    return Reducer(name, lambda dtypes: [start(dtypes[0]), -1], combine)


SUM = _simple("sum", lambda _: 0, ops.ADD, ops.OR)
PROD = _simple("prod", lambda _: 1, ops.MUL, ops.AND)
MAX = _simple("max", lowest, ops.MAX, ops.OR)
MIN = _simple("min", highest, ops.MIN, ops.AND)
# It has no identity, so it suits only a scatter that resumes from given contents.
LAST = Reducer("last", lambda dtypes: [0], lambda a, b: b, commutes=False)
ARGMAX = _search("argmax", lowest, wants_largest=True)
ARGMIN = _search("argmin", highest, wants_largest=False)


class Reduce(Expr):
    """One `component` of the tuple that results from combining `terms` over `axes`.

    The axes' extents depend on sizes alone; `condition`, on indices, leaves terms out. The
    accumulators have the terms' types. A sum of products keeps its two factors as its terms,
    which records that the product had no other use, and so may fuse with the addition.
    """

    __slots__ = ("axes", "component", "reducer")

    def __init__(
        self, reducer: Reducer, axes: tuple[Var, ...], args: tuple[Expr, ...], component: int
    ) -> None:
        super().__init__(args[component].dtype, args)
        self.reducer = reducer
        self.axes = axes
        self.component = component
        self.reduces = True
        self.variables = self.variables.difference(axes)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Reduce(self.reducer, self.axes, args, self.component)

    @property
    def terms(self) -> tuple[Expr, ...]:
        return self.args[:-1]

    @property
    def condition(self) -> Expr:
        return self.args[-1]

    @property
    def is_sum_of_products(self) -> bool:
        return self.reducer is SUM and len(self.terms) == 2

    @property
    def components(self) -> list[Reduce]:
        count = 1 if self.is_sum_of_products else len(self.terms)
        return [Reduce(self.reducer, self.axes, self.args, number) for number in range(count)]

    @property
    def initial(self) -> Exprs:
        dtypes = [component.dtype for component in self.components]
        return list(map(const, self.reducer.identity(dtypes), dtypes))

    def written_out(self) -> Expr:
        """Its value with no loop, for axes of constant extent and no condition."""
        totals = self.initial
        for index in every_index([axis.extent for axis in self.axes]):
            at_step = substituter(dict(zip(self.axes, index, strict=True)))
            totals = self.step(totals, list(map(at_step, self.terms)))
        return totals[self.component]

    def step(self, totals: Exprs, terms: Exprs) -> Exprs:
        """`totals` with one more term taken in."""
        match terms:
            case [Apply(ops.MULADD, (a, b, Apply(ops.MUL, (c, d))))] if self.reducer is SUM:
                # Two products, which both fuse with the addition.
                return [apply(ops.MULADD, a, b, apply(ops.MULADD, c, d, *totals))]
        if not self.is_sum_of_products:
            return self.reducer.combine(totals, terms)
        if self.dtype.is_float:
            return [apply(ops.MULADD, *terms, *totals)]
        return [apply(ops.ADD, *totals, apply(ops.MUL, *terms))]


def reduce(reducer: Reducer, axes: tuple[Var, ...], term: Expr) -> Expr:
    """A reduction of single values. Halves are summed in float32."""
    if not axes:
        return term
    is_product = reducer is SUM and isinstance(term, Apply) and term.op is ops.MUL
    terms = term.args if is_product else (term,)
    if reducer is SUM and term.dtype.is_half:
        terms = tuple(cast(factor, FLOAT32) for factor in terms)
    return cast(reduce_tuples(reducer, axes, terms)[0], term.dtype)


def reduce_tuples(
    reducer: Reducer, axes: Sequence[Var], terms: Exprs, condition: Expr = TRUE
) -> list[Reduce]:
    """The axes' extents may depend on other axes."""
    axes, args = over_rectangle(axes, terms, condition)
    return Reduce(reducer, tuple(axes), args, 0).components


def over_rectangle(
    axes: Sequence[Var], exprs: Exprs, condition: Expr = TRUE
) -> tuple[list[Var], tuple[Expr, ...]]:
    """Axes that run to their largest extents; and `exprs` over them, then their condition."""
    largest = {axis: upper_bound(axis.extent) for axis in axes}
    wider = {
        axis: Var(axis.name, most) for axis, most in largest.items() if most is not axis.extent
    }
    widen = substituter(wider)
    inside = [less(new, widen(old.extent)) for old, new in wider.items()]
    condition = all_of((*inside, widen(condition)))
    guarded = [guard(apart_from(widen(expr), condition), condition) for expr in exprs]
    return [wider.get(axis, axis) for axis in axes], (*guarded, condition)


def apart_from(expr: Expr, condition: Expr) -> Expr:
    """Renames the axes that a reduction would capture if `condition` were to guard its reads."""
    fresh = {x: Var(x.name, x.extent) for x in condition.variables if isinstance(x, Var)}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or condition.variables.isdisjoint(node.axes):
            return node
        own = {axis: fresh.get(axis, axis) for axis in node.axes}
        args = tuple(map(substituter(own), node.args))
        return Reduce(node.reducer, tuple(own.values()), args, node.component)

    return rewriter(rule, _reduces)(expr) if fresh else expr


def round_shared_products(body: Expr) -> Expr:
    """A product that has a use besides its sum is rounded, so that both see one value."""
    nodes = set(post_order(body))

    def rule(node: Expr) -> Expr:
        if isinstance(node, Reduce) and node.is_sum_of_products:
            factors = [x.value if _is_widened_half(x) else x for x in node.terms]
            is_float = factors[0].dtype is factors[1].dtype and node.dtype.is_float
            if is_float and (product := apply(ops.MUL, *factors)) in nodes:
                return Reduce(SUM, node.axes, (cast(product, node.dtype), node.condition), 0)
        return node

    return rewriter(rule, _reduces)(body)


def _reduces(node: Expr) -> bool:
    return node.reduces


def _is_widened_half(factor: Expr) -> TypeGuard[Cast]:
    return isinstance(factor, Cast) and factor.value.dtype.is_half and factor.dtype is FLOAT32


def reductions_in(body: Expr) -> list[Reduce]:
    """Each once, by its first component, inner ones first."""
    nodes = post_order(body, _reduces)
    return list(dict.fromkeys(node.components[0] for node in nodes if isinstance(node, Reduce)))


def reduction_in(body: Expr) -> Reduce | None:
    """A tensor's body has at most one."""
    return next(iter(reductions_in(body)), None)
