"""Turns each vectorized loop into statements on vectors."""

from __future__ import annotations

from tensmith.loops.build import all_of, conjuncts
from tensmith.loops.expr import TRUE, Expr, Lane
from tensmith.loops.stmt import For, If, Stmt, Store, map_children, substitute_in, when
from tensmith.loops.walk import guard


def vectorize(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind == "vectorized":
        lane = Lane(statement.var.extent.high)
        return _predicate(substitute_in(statement.body, {statement.var: lane}), TRUE)
    return map_children(statement, vectorize)


def _predicate(statement: Stmt, mask: Expr) -> Stmt:
    """Lanes cannot branch, so a condition that differs between them masks the accesses."""
    match statement:
        case If(condition, body):
            parts = conjuncts(condition)
            mask = all_of((mask, *(part for part in parts if part.lanes > 1)))
            return when(all_of(part for part in parts if part.lanes == 1), _predicate(body, mask))
        case Store(buffer, indices, value, predicate):
            return Store(buffer, indices, guard(value, mask), all_of((mask, predicate)))
    return map_children(statement, lambda child: _predicate(child, mask))
