"""Writes out each step of the unrolled loops."""

from __future__ import annotations

from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Allocate, Block, For, If, Stmt, block, map_children, substitute_in


def unroll(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind == "unrolled":
        # Outer loops go first: their copies then share the work that is common to the inner ones.
        steps = map(as_index, range(statement.var.extent.high))
        return block(unroll(substitute_in(statement.body, {statement.var: i})) for i in steps)
    return map_children(statement, unroll)


def most_copies(statement: Stmt) -> int:
    """The most times that unrolling repeats any one statement."""
    match statement:
        case Block(statements):
            return max(map(most_copies, statements), default=1)
        case For(var, body, "unrolled"):
            return var.extent.high * most_copies(body)
        case For(_, body) | If(_, body) | Allocate(_, body):
            return most_copies(body)
    return 1
