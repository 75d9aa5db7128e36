"""The two forms of a function in C: with vectors, and plain."""

from __future__ import annotations

from dataclasses import replace

from tensmith.loops.expr import Var
from tensmith.loops.polynomial import add, as_index
from tensmith.loops.stmt import (
    For,
    Stmt,
    block,
    free_buffers,
    loop,
    map_children,
    substitute_in,
    walk,
)


def forms_of(body: Stmt, vector_bytes: int) -> list[Stmt]:
    """Just one, if it has no vector loops."""
    if not any(map(_is_vectorized, walk(body))):
        return [body]
    return [_in_registers(body, vector_bytes), _one_at_a_time(body)]


def _is_vectorized(statement: Stmt) -> bool:
    return isinstance(statement, For) and statement.kind == "vectorized"


def _in_registers(statement: Stmt, vector_bytes: int) -> Stmt:
    """gcc keeps a vector that is wider than a register in memory, so such a loop is cut up."""
    if not (isinstance(statement, For) and _is_vectorized(statement)):
        return map_children(statement, lambda child: _in_registers(child, vector_bytes))
    var, body = statement.var, statement.body
    lanes = vector_bytes // max((buffer.dtype.bytes for buffer in free_buffers(body)), default=1)
    if _is_vectorized(body) or var.extent.high <= lanes:
        return statement
    pieces = []
    for start in range(0, var.extent.high, lanes):
        lane = Var(var.name, as_index(min(lanes, var.extent.high - start)))
        pieces.append(loop(lane, substitute_in(body, {var: add(lane, start)}), "vectorized"))
    return block(pieces)


def _one_at_a_time(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind in ("vectorized", "unrolled"):
        statement = replace(statement, kind="serial")
    return map_children(statement, _one_at_a_time)
