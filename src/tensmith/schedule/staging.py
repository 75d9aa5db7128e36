"""Brings a stage's operands closer: packed copies and prefetches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.loops.bounds import estimate, lower_bound, upper_bound
from tensmith.loops.build import all_of, const, less
from tensmith.loops.expr import ONE, TRUE, Buffer, Expr, Load, Symbol, Var
from tensmith.loops.index import ceildiv, maximum, ravel
from tensmith.loops.passes.partition import partition
from tensmith.loops.passes.predicates import stays_in_bounds
from tensmith.loops.polynomial import add, mul, product, stride_of, sub
from tensmith.loops.stmt import For, LoopKind, Prefetch, Stmt, Store, block, loop
from tensmith.loops.walk import substitute, where
from tensmith.schedule.binding import Loop
from tensmith.target import CACHE_LINE

_MOST_LINES_PER_STEP = 4


@dataclass(frozen=True)
class Copy:
    """Once `fill` has run, `packed` stands for `original`."""

    original: Load
    packed: Load
    fill: Stmt


def pack(read: Load, inner: Sequence[Loop], guards: Sequence[Expr], parallel: bool) -> Copy:
    """A copy with one axis for each of the `inner` loops that `read` depends on."""
    kinds = {each.var: each.kind for each in inner if each.var}
    needed = set(read.variables)
    while True:
        relevant = [
            guard for guard in guards if not guard.variables.isdisjoint(needed & set(kinds))
        ]
        extents = [var.extent for var in kinds if var in needed]
        more: set[Symbol] = {symbol for expr in relevant + extents for symbol in expr.variables}
        if more <= needed:
            break
        needed |= more
    if not stays_in_bounds(read, relevant):
        # The read may be safe only where the loops would really have made it.
        relevant += [guard for guard in guards if guard.variables.isdisjoint(kinds)]
        relevant += [less(0, each.largest_extent) for each in inner]

    variables = [var for var in kinds if var in needed]
    dims = tuple(upper_bound(var.extent) for var in variables)
    copy = Buffer(f"{read.buffer.name}_packed", dims, read.dtype)
    value = where(all_of(relevant), read, const(0, read.dtype))
    fill: Stmt = Store(copy, tuple(variables), value)
    order = _in_source_order(read, variables, kinds)
    padded = [
        v for v in order if kinds[v] != "vectorized" and any(v in g.variables for g in relevant)
    ]
    for position, var in reversed(list(enumerate(order))):
        shared: LoopKind = (
            "parallel" if parallel and position < max(len(order) - 2, 1) else "serial"
        )
        fill = loop(var, fill, "vectorized" if kinds[var] == "vectorized" else shared)
        if var in padded[-1:] and isinstance(fill, For) and fill.kind == "serial":
            fill = partition(fill)
    return Copy(read, Load(copy, tuple(variables), TRUE), fill)


def _in_source_order(read: Load, variables: list[Var], kinds: dict[Var, LoopKind]) -> list[Var]:
    """The original is the side that misses in cache, so the copy walks it in order."""
    if any(not var.extent.variables.isdisjoint(variables) for var in variables):
        return variables
    position = ravel(read.indices, read.buffer.dims)

    def key(var: Var) -> tuple[bool, float]:
        stride = stride_of(position, var)
        return kinds[var] == "vectorized", -abs(estimate(stride)) if stride else -float("inf")

    return sorted(variables, key=key)


def prefetch(read: Load, ahead: Loop, distance: int, inner: Sequence[Loop]) -> Stmt:
    """For the innermost serial loop: each of its steps fetches its share of the span to come."""
    varies = {each.var for each in inner}.__contains__
    position = ravel(read.indices, read.buffer.dims)
    first = lower_bound(position, varies)
    span = upper_bound(sub(upper_bound(position, varies), first, 1))
    if ahead.var is None or not position.is_pure:
        return block(())
    serial = [each.var for each in inner if each.var and each.is_rolled]
    extents = [upper_bound(var.extent, varies) for var in serial]
    share = ceildiv(span, maximum(product(extents), ONE))
    start = add(
        substitute(first, {ahead.var: add(ahead.var, distance)}), mul(ravel(serial, extents), share)
    )
    line = CACHE_LINE // read.dtype.bytes
    lines = min(
        -(-estimate(span) // (line * max(estimate(product(extents)), 1))), _MOST_LINES_PER_STEP
    )
    return block(Prefetch(read.buffer, add(start, number * line)) for number in range(lines))
