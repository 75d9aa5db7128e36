"""Turns each vectorized loop into statements on vectors.

Two vectorized loops, one inside the other, make a tile. What the tile reads across its rows is
loaded along its columns, and transposed in registers.
"""

from __future__ import annotations

from collections.abc import Set

from tensmith.loops.build import all_of, conjuncts
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Expr, Lane, Load, Shuffle, Var
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import as_index, stride_of
from tensmith.loops.stmt import (
    For,
    If,
    Stmt,
    Store,
    block,
    buffers_written,
    expressions_in,
    map_children,
    map_expressions,
    substitute_in,
    walk,
    when,
)
from tensmith.loops.walk import find, guard, replacer, substitute

# A larger tile takes too long to compile for what it saves.
MOST_TRANSPOSED = 16


def vectorize(statement: Stmt) -> Stmt:
    match statement:
        case For(rows, For(columns, body, "vectorized"), "vectorized"):
            return _tile(rows, columns, _predicate(body, {rows, columns}, TRUE))
        case For(var, body, "vectorized"):
            return substitute_in(_predicate(body, {var}, TRUE), {var: Lane(var.extent.high)})
    return map_children(statement, vectorize)


def _predicate(statement: Stmt, lanes: Set[Var], mask: Expr) -> Stmt:
    """Lanes cannot branch, so a condition that differs between them masks the accesses."""
    match statement:
        case If(condition, body):
            parts = conjuncts(condition)
            uniform = [part for part in parts if lanes.isdisjoint(part.variables)]
            for part in parts:
                mask = mask if part in uniform else all_of((mask, guard(part, mask)))
            return when(all_of(uniform), _predicate(body, lanes, mask))
        case Store(buffer, indices, value, predicate):
            mask = all_of((mask, guard(predicate, mask)))
            return Store(buffer, tuple(guard(x, mask) for x in indices), guard(value, mask), mask)
    return map_children(statement, lambda child: _predicate(child, lanes, mask))


def _tile(rows: Var, columns: Var, body: Stmt) -> Stmt:
    stores = [part for part in walk(body) if isinstance(part, Store)]
    if any(_runs_along(store.buffer, store.indices, rows, columns) for store in stores):
        rows, columns = columns, rows
    size, written = rows.extent.high, buffers_written(body)
    transposed: dict[Expr, list[Expr]] = {}
    if rows.extent is columns.extent and size.bit_count() == 1:
        for read in (read for expr in expressions_in(body) for read in find(expr, Load)):
            is_plain = not read.can_fail and read.buffers == {read.buffer} - written
            if is_plain and _runs_along(read.buffer, read.indices, rows, columns):
                transposed[read] = _transpose(
                    [
                        substitute(read, {rows: Lane(size), columns: as_index(j)})
                        for j in range(size)
                    ]
                )
    statements = []
    for i in range(size):
        row = map_expressions(body, replacer({x: vectors[i] for x, vectors in transposed.items()}))
        statements.append(
            substitute_in(row, {rows: as_index(i), columns: Lane(columns.extent.high)})
        )
    return block(statements)


def _runs_along(buffer: Buffer, indices: tuple[Expr, ...], along: Var, across: Var) -> bool:
    position = ravel(indices, buffer.dims)
    return stride_of(position, along) is ONE and stride_of(position, across) not in (ZERO, ONE)


def _transpose(vectors: list[Expr]) -> list[Expr]:
    """Each round swaps one bit of a vector's number with that bit of a lane's number."""
    size = len(vectors)
    bit = 1
    while bit < size:
        low = tuple(lane ^ bit | size if lane & bit else lane for lane in range(size))
        high = tuple(lane | size if lane & bit else lane | bit for lane in range(size))
        vectors = [
            Shuffle(vectors[number & ~bit], vectors[number | bit], high if number & bit else low)
            for number in range(size)
        ]
        bit *= 2
    return vectors
