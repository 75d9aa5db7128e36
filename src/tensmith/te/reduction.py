"""Reductions: the node, and the ways to combine values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensmith.dtypes import BOOL, DType
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, const
from tensmith.loops.expr import Apply, Expr, Var
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.walk import find


@dataclass(frozen=True)
class Reducer:
    """An associative operation. If it `commutes`, its terms may be taken in any order."""

    name: str
    identity: Callable[[DType], Scalar]
    combine: Callable[[Expr, Expr], Expr]
    commutes: bool = True


def _using(op: Operator, on_bool: Operator) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: apply(on_bool if a.dtype is BOOL else op, a, b)


def _limits(dtype: DType) -> tuple[Scalar, Scalar]:
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    return (-math.inf, math.inf) if dtype.is_float else (False, True)


SUM = Reducer("sum", lambda _: 0, _using(ops.ADD, ops.OR))
PROD = Reducer("prod", lambda _: 1, _using(ops.MUL, ops.AND))
MAX = Reducer("max", lambda dtype: _limits(dtype)[0], _using(ops.MAX, ops.OR))
MIN = Reducer("min", lambda dtype: _limits(dtype)[1], _using(ops.MIN, ops.AND))


class Reduce(Expr):
    """Combines a term over `axes`, accumulating in the term's type.

    A sum of products keeps its two factors as `args`: that marks it as a contraction, and records
    that the product had no other use, so that it may fuse with the addition.
    """

    __slots__ = ("axes", "reducer")

    def __init__(self, reducer: Reducer, axes: tuple[Var, ...], factors: tuple[Expr, ...]) -> None:
        super().__init__(factors[0].dtype, factors)
        self.reducer = reducer
        self.axes = axes
        self.variables = self.variables.difference(axes)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Reduce(self.reducer, self.axes, args)

    @property
    def initial(self) -> Expr:
        return const(self.reducer.identity(self.dtype), self.dtype)

    def step(self, total: Expr, factors: tuple[Expr, ...]) -> Expr:
        """`total` with one more term taken in."""
        if len(factors) == 1:
            return self.reducer.combine(total, *factors)
        if self.dtype.is_float:
            return apply(ops.MULADD, *factors, total)
        return apply(ops.ADD, total, apply(ops.MUL, *factors))


def reduce(reducer: Reducer, axes: tuple[Var, ...], term: Expr) -> Expr:
    if not axes:
        return term
    is_product = reducer is SUM and isinstance(term, Apply) and term.op is ops.MUL
    return Reduce(reducer, axes, term.args if is_product else (term,))


def reduction_in(body: Expr) -> Reduce | None:
    """A tensor's body has at most one."""
    return next(iter(find(body, Reduce)), None)
