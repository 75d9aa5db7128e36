"""Has a block's threads fill shared memory together."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import all_of, less
from tensmith.loops.expr import Expr, Var
from tensmith.loops.gpu.teams import is_threads, with_copies
from tensmith.loops.index import ceildiv, maximum, unravel
from tensmith.loops.polynomial import add, as_index, mul, product
from tensmith.loops.stmt import (
    Allocate,
    Block,
    For,
    If,
    Stmt,
    block,
    buffers_written,
    free_symbols,
    loop,
    map_children,
    parts_of,
    substitute_in,
    walk,
    when,
)
from tensmith.loops.walk import substitute

_MOST_UNROLLED = 16
# A loop that never runs longer than this is taken to run just so long, which saves divisions.
_LONGEST_FIXED = 1024


def lift_shared_fills(statement: Stmt) -> Stmt:
    """Moves each loop over threads inwards, past the fills that are the same for all of them."""
    statement = map_children(statement, lift_shared_fills)
    if isinstance(statement, For) and statement.kind.startswith("threadIdx"):
        return _sink(statement, statement.body, ())
    return statement


def _sink(threads: For, body: Stmt, conditions: Sequence[Expr]) -> Stmt:
    var = threads.var
    if any(_common_fill(part, var) for part in walk(body)):
        match body:
            case Block(parts):
                return block(_sink(threads, part, conditions) for part in parts)
            case If(condition, inner) if var in condition.variables or not condition.is_pure:
                if condition.buffers.isdisjoint(buffers_written(inner)):
                    return _sink(threads, inner, (*conditions, condition))
            case If() | For() if _is_uniform(body, var):
                return map_children(body, lambda inner: _sink(threads, inner, conditions))
            case Allocate(buffer, inner) if count := _common_fill(body, var):
                parts = parts_of(inner)
                rest = _sink(threads, block(parts[count:]), conditions)
                return Allocate(buffer, block((*parts[:count], rest)))
            case Allocate(buffer, inner):
                wider, inner = with_copies(inner, buffer, [(var, as_index(var.extent.high))])
                return Allocate(wider, _sink(threads, inner, conditions))
    for condition in reversed(conditions):
        body = when(condition, body)
    return For(var, body, threads.kind)


def _is_uniform(statement: If | For, var: Var) -> bool:
    if isinstance(statement, If):
        return True
    return var not in statement.var.extent.variables and not is_threads(statement)


def _common_fill(statement: Stmt, var: Var) -> int:
    """For shared memory that every thread would fill alike, the number of parts that fill it."""
    if not (isinstance(statement, Allocate) and statement.buffer.scope == "shared"):
        return 0
    parts = parts_of(statement.body)
    fills = [part for part in parts if statement.buffer in buffers_written(part)]
    is_shared_out = any(
        is_threads(x) or (isinstance(x, For) and x.kind == "parallel") for x in walk(block(fills))
    )
    is_common = tuple(fills) == parts[: len(fills)] and var not in free_symbols(block(fills))
    return len(fills) if is_common and is_shared_out and len(fills) < len(parts) else 0


def as_one_loop(variables: Sequence[Var]) -> tuple[Expr, list[Expr]]:
    """The count of steps, and the extents, of a box that holds these nested loops."""
    extents = [maximum(upper_bound(var.extent), 0) for var in variables]
    is_short = [extent.high <= _LONGEST_FIXED for extent in extents]
    extents = [as_index(x.high) if short else x for x, short in zip(extents, is_short, strict=True)]
    return product(extents), extents


def at_step(variables: Sequence[Var], step: Expr, body: Stmt) -> Stmt:
    """One step of the box round these loops, which does nothing unless they have that step."""
    count, extents = as_one_loop(variables)
    values = dict(zip(variables, unravel(step, extents), strict=True))
    tests = [less(values[var], substitute(var.extent, values)) for var in variables]
    return when(all_of([less(step, count), *tests]), substitute_in(body, values))


def spread(statement: Stmt, threads: int) -> Stmt:
    """Deals the steps of the parallel loops that are left out to a block's threads."""
    variables = []
    while isinstance(statement, For) and statement.kind == "parallel":
        variables.append(statement.var)
        statement = statement.body
    if not variables:
        return map_children(statement, lambda child: spread(child, threads))
    thread = Var("thread", as_index(threads))
    turn = Var("turn", ceildiv(as_one_loop(variables)[0], threads))
    body = at_step(variables, add(mul(turn, threads), thread), statement)
    turns = loop(turn, body, "unrolled" if turn.extent.high <= _MOST_UNROLLED else "serial")
    return For(thread, turns, "threadIdx.x")
