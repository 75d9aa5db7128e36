"""Puts a barrier wherever one thread may touch what another has touched, and one of them writes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tensmith.loops.expr import Buffer
from tensmith.loops.gpu.nodes import Ring
from tensmith.loops.gpu.teams import is_leaf, is_threads, pieces_of
from tensmith.loops.stmt import (
    Allocate,
    Block,
    For,
    If,
    Stmt,
    Store,
    Sync,
    block,
    expressions_in,
    walk,
)

_BARRIER = Sync("barrier")


@dataclass(frozen=True)
class _Touched:
    reads: frozenset[Buffer] = frozenset()
    stores: frozenset[Store] = frozenset()

    def __or__(self, other: _Touched) -> _Touched:
        return _Touched(self.reads | other.reads, self.stores | other.stores)

    def clashes_with(self, later: _Touched) -> bool:
        """A store that runs again never gives another thread's element a new value unread."""
        return (
            any(store.buffer in later.reads for store in self.stores)
            or any(store.buffer in self.reads for store in later.stores)
            or any(a.buffer is b.buffer and a is not b for a in self.stores for b in later.stores)
        )


def place_barriers(body: Stmt) -> Stmt:
    return _visit(body, _Touched(), frozenset())[0]


def _visit(statement: Stmt, before: _Touched, tested: frozenset[Buffer]) -> tuple[Stmt, _Touched]:
    """`before` was touched since the last barrier. `tested` is read by the tests outside."""
    if isinstance(statement, Sync):
        return statement, _Touched() if statement.kind == "barrier" else before
    if isinstance(statement, Block | Allocate) and not is_leaf(statement):
        return _visit_parts(statement, before, tested)
    touched = _touched_by(statement, tested)
    if before.clashes_with(touched):
        inner, after = _visit(statement, _Touched(), tested)
        return block((_BARRIER, inner)), after
    if is_leaf(statement):
        return statement, before | touched
    assert isinstance(statement, For | If), statement
    tested |= (statement.condition if isinstance(statement, If) else statement.var.extent).buffers
    body, after = _visit(statement.body, before, tested)
    if isinstance(statement, For) and not is_threads(statement) and after.clashes_with(touched):
        body, after = _visit(body, before | after, tested)
    return replace(statement, body=body), before | after


def _visit_parts(
    statement: Block | Allocate, touched: _Touched, tested: frozenset[Buffer]
) -> tuple[Stmt, _Touched]:
    if isinstance(statement, Allocate):
        body, touched = _visit(statement.body, touched, tested)
        return replace(statement, body=body), touched
    parts = []
    for piece in pieces_of(statement):
        piece, touched = _visit(piece, touched, tested)
        parts.append(piece)
    return block(parts), touched


def _touched_by(statement: Stmt, tested: Iterable[Buffer]) -> _Touched:
    reads = {*tested, *(buffer for expr in expressions_in(statement) for buffer in expr.buffers)}
    stores = (x for x in walk(statement) if isinstance(x, Store) and _is_common(x.buffer))
    return _Touched(frozenset(filter(_is_common, reads)), frozenset(stores))


def _is_common(buffer: Buffer) -> bool:
    return buffer.scope != "local" and not isinstance(buffer, Ring)
