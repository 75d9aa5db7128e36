"""Turns the loops over threads into the work of one thread, which has a number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import less
from tensmith.loops.expr import Expr, Var
from tensmith.loops.gpu.nodes import FromLane
from tensmith.loops.gpu.teams import Team, is_leaf, is_threads, map_parts
from tensmith.loops.stmt import (
    For,
    If,
    Stmt,
    Store,
    Sync,
    loop,
    map_children,
    substitute_in,
    walk,
    when,
)


def as_one_thread(body: Stmt, team: Team, thread: Var) -> Stmt:
    def rewrite(statement: Stmt, inner: Team) -> Stmt:
        if is_leaf(statement):
            return when(inner.runs_leaves(thread), statement)
        changed = map_parts(statement, inner, rewrite)
        if not is_threads(changed):
            return changed
        place = inner.inside(statement).place(thread, changed.kind)
        own = substitute_in(changed.body, {changed.var: place})
        return when(less(place, changed.var.extent), own)

    return _converge(rewrite(body, team), thread, ())


def _needs_all(statement: Stmt) -> bool:
    is_shuffle = isinstance(statement, Store) and isinstance(statement.value, FromLane)
    return is_shuffle or isinstance(statement, Sync)


def _converge(statement: Stmt, thread: Var, conditions: Sequence[Expr]) -> Stmt:
    """Every thread reaches each barrier and shuffle, and the tests that differ move past them."""
    if _needs_all(statement):
        return statement
    if not any(map(_needs_all, walk(statement))):
        for condition in reversed(conditions):
            statement = when(condition, statement)
        return statement
    match statement:
        case If(condition, body) if thread in condition.variables or not condition.is_pure:
            return _converge(body, thread, (*conditions, condition))
        case For(var, body, kind) if thread in var.extent.variables or not var.extent.is_pure:
            longest = Var(var.name, upper_bound(var.extent, lambda symbol: symbol is thread))
            own = when(less(longest, var.extent), substitute_in(body, {var: longest}))
            return loop(longest, _converge(own, thread, conditions), kind)
        case For(_, body):
            return replace(statement, body=_converge(body, thread, conditions))
    return map_children(statement, lambda child: _converge(child, thread, conditions))
