"""Writes out each step of the unrolled loops."""

from __future__ import annotations

from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import For, Stmt, block, map_children, substitute_in


def unroll(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind == "unrolled":
        # Outer loops go first: their copies then share the work that is common to the inner ones.
        steps = map(as_index, range(statement.var.extent.high))
        return block(unroll(substitute_in(statement.body, {statement.var: i})) for i in steps)
    return map_children(statement, unroll)
