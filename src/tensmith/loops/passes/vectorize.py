"""Turns each vectorized loop into statements on vectors.

Two vectorized loops, one inside the other, make a tile. What the tile reads across its rows is
loaded along its columns, and transposed in registers.
"""

from __future__ import annotations

from collections.abc import Set

from tensmith.loops.build import all_of, conjuncts
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Expr, Lane, Load, Shuffle, Var
from tensmith.loops.index import mod, ravel
from tensmith.loops.polynomial import add, as_index, stride_of, sub
from tensmith.loops.stmt import (
    Allocate,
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
    if isinstance(body, If):
        # What is turned is read ahead of the rows, and must stay behind a test that they share.
        return when(body.condition, _tile(rows, columns, body.body))
    stores = [part for part in walk(body) if isinstance(part, Store)]
    if any(runs_along(store.buffer, store.indices, rows, columns) for store in stores):
        rows, columns = columns, rows
    size, width, written = rows.extent.high, columns.extent.high, buffers_written(body)
    # What has been turned waits in a buffer, so that rows behind tests do not each turn it again.
    turned: dict[Expr, Load] = {}
    statements: list[Stmt] = []
    count = 1 << (width - 1).bit_length()
    if width <= size and size.bit_count() == 1:
        for read in (read for expr in expressions_in(body) for read in find(expr, Load)):
            is_plain = not read.can_fail and read.buffers == {read.buffer} - written
            is_across = runs_along(read.buffer, read.indices, rows, columns)
            if is_plain and is_across and read not in turned:
                kept = Buffer("turned", (as_index(count), rows.extent), read.dtype, "local")
                place = (mod(rows, count), add(sub(rows, mod(rows, count)), columns))
                turned[read] = Load(kept, place, TRUE)
                steps = (as_index(min(j, width - 1)) for j in range(count))
                vectors = [substitute(read, {rows: Lane(size), columns: j}) for j in steps]
                for i, vector in enumerate(_transpose(vectors, size)):
                    statements.append(Store(kept, (as_index(i), Lane(size)), vector))
    row = map_expressions(body, replacer({**turned}))
    statements += [
        substitute_in(row, {rows: as_index(i), columns: Lane(width)}) for i in range(size)
    ]
    tile = block(statements)
    for copy in turned.values():
        tile = Allocate(copy.buffer, tile)
    return tile


def runs_along(buffer: Buffer, indices: tuple[Expr, ...], along: Var, across: Var) -> bool:
    position = ravel(indices, buffer.dims)
    return stride_of(position, along) is ONE and stride_of(position, across) not in (ZERO, ONE)


def _transpose(vectors: list[Expr], size: int) -> list[Expr]:
    """Each round swaps one bit of a vector's number with that bit of a lane's number.

    With fewer vectors than lanes, several results end up side by side in each. A vector that
    lies wholly in padding has become a scalar, so the number of lanes is given.
    """
    count, bit = len(vectors), 1
    while bit < count:
        low = tuple(lane ^ bit | size if lane & bit else lane for lane in range(size))
        high = tuple(lane | size if lane & bit else lane | bit for lane in range(size))
        vectors = [
            Shuffle(vectors[number & ~bit], vectors[number | bit], high if number & bit else low)
            for number in range(count)
        ]
        bit *= 2
    return vectors
