"""Skips the loops that make an empty result. Its other axes can be of any length."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tensmith.loops.bounds import is_size
from tensmith.loops.build import all_of, apply, less
from tensmith.loops.expr import FALSE, Expr, Var
from tensmith.loops.operators import OR
from tensmith.loops.stmt import (
    Allocate,
    Call,
    For,
    Function,
    Stmt,
    Store,
    map_children,
    walk,
    when,
)


def skip_empty_work(function: Function) -> Function:
    done: dict[Function, Function] = {}

    def guarded(statement: Stmt) -> Stmt:
        match statement:
            case Call(callee):
                if callee not in done:
                    done[callee] = replace(callee, body=guarded(callee.body))
                return replace(statement, callee=done[callee])
            case For():
                return when(_has_effect(statement), statement)
        return map_children(statement, guarded)

    return replace(function, body=guarded(function.body))


def _has_effect(nest: For) -> Expr:
    own = {part.buffer for part in walk(nest) if isinstance(part, Allocate)}
    stores = (part for part in walk(nest) if isinstance(part, Store) and part.buffer not in own)
    cases = dict.fromkeys(all_of(less(0, size) for size in _sizes_for(x)) for x in stores)
    return reduce(partial(apply, OR), cases, FALSE)


def _sizes_for(store: Store) -> list[Expr]:
    """Those that must be positive. An index from data into an empty result is still an error."""
    if not any(index.can_fail for index in store.indices):
        return list(store.buffer.dims)
    symbols = {x for expr in (*store.indices, store.value) for x in expr.variables}
    loops = sorted((x for x in symbols if isinstance(x, Var)), key=lambda var: var.order)
    return [var.extent for var in loops if is_size(var.extent)]
