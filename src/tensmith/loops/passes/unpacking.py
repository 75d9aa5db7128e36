"""Gets constants back from their packed copies, so that a saved module holds each weight once."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace

from tensmith.loops.build import all_of, load
from tensmith.loops.expr import TRUE, Const, Expr, Load, Select
from tensmith.loops.passes.constants import Staged
from tensmith.loops.prove import is_below
from tensmith.loops.stmt import (
    Block,
    Call,
    For,
    Function,
    If,
    Stmt,
    Store,
    block,
    buffers_written,
    expressions_in,
    free_buffers,
    map_children,
    parts_of,
    walk,
    when,
)


def unpacking(staged: Staged) -> Function:
    """Reads resident buffers, and writes each other constant that the setup does nothing but copy.

    An element that the setup never reads is left unwritten: no result can depend on it.
    """
    steps = parts_of(staged.setup.body)
    writers = Counter(buffer for step in steps for buffer in buffers_written(step))
    intact = {buffer for buffer in staged.resident if writers[buffer] == 1}
    wanted = set(staged.setup.params) - set(staged.resident)
    reversed_callees: dict[Function, Function | None] = {}
    calls = []
    for step in steps:
        if isinstance(step, Call) and buffers_written(step) <= intact:
            if step.callee not in reversed_callees:
                reversed_callees[step.callee] = _reversed(step.callee)
            if callee := reversed_callees[step.callee]:
                calls.append(Call(callee, step.arguments))
                continue
        wanted -= set(free_buffers(step))
    body = block(call for call in calls if buffers_written(call) <= wanted)
    return Function("unpack", tuple(free_buffers(body)), frozenset(buffers_written(body)), body)


def _reversed(function: Function) -> Function | None:
    """The copy in the other direction, if `function` does nothing but copy to distinct places."""
    leaves = [part for part in walk(function.body) if not isinstance(part, For | If | Block)]
    copies = {x: copy for x in leaves if isinstance(x, Store) and (copy := _copied_back(x))}
    values = {store.value for store in copies}
    if (
        len(copies) < len(leaves)
        or not all(x.is_pure or x in values for x in expressions_in(function.body))
        or not all(itertools.starmap(_are_apart, itertools.combinations(copies, 2)))
    ):
        return None

    def rewrite(statement: Stmt) -> Stmt:
        if isinstance(statement, For):
            # Two steps may now write one element.
            statement = For(statement.var, statement.body)
        if isinstance(statement, Store):
            return copies[statement]
        return map_children(statement, rewrite)

    body = rewrite(function.body)
    return replace(function, outputs=frozenset(buffers_written(body)), body=body)


def copied_by(store: Store) -> tuple[Load | None, Expr]:
    """The read that it stores, if any; and where it does so, rather than store a constant."""
    match store.value:
        case Select((condition, Load() as source, Const())):
            return source, condition
        case Load() as source:
            return source, TRUE
    return None, TRUE


def _copied_back(store: Store) -> Stmt | None:
    source, condition = copied_by(store)
    if source is None or not all(x.is_pure for x in (*source.args, condition)):
        return None
    copy = Store(source.buffer, source.indices, load(store.buffer, store.indices))
    return when(all_of((store.predicate, condition, source.predicate)), copy)


def _are_apart(first: Store, second: Store) -> bool:
    """Whether, as in the pieces of a partitioned loop, one ends along an axis before the other."""
    return any(map(is_below, first.indices, second.indices))
