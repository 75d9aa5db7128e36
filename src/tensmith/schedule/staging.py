"""Brings a stage's operands closer: packed copies and prefetches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tensmith.loops.bounds import lower_bound, upper_bound
from tensmith.loops.build import all_of, const, less
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, TRUE, ZERO, Buffer, Const, Expr, Load, Symbol, Var
from tensmith.loops.index import ceildiv, maximum, ravel, unravel
from tensmith.loops.passes.predicates import stays_in_bounds
from tensmith.loops.passes.vectorize import MOST_TRANSPOSED
from tensmith.loops.polynomial import add, as_index, mul, product, stride_of, sub
from tensmith.loops.stmt import (
    LoopKind,
    Prefetch,
    Stmt,
    Store,
    block,
    loop,
    substitute_in,
    when,
)
from tensmith.loops.walk import substitute, where
from tensmith.schedule.binding import Loop
from tensmith.target import CACHE_LINE

_MOST_LINES_PER_STEP = 4
_PAGE = 4096


@dataclass(frozen=True)
class Copy:
    """Once `fill` has run, `packed` stands for `original`, and likewise for the `others`."""

    original: Expr
    packed: Load
    fill: Stmt
    others: tuple[tuple[Expr, Expr], ...] = ()


def pack_all(
    reads: Sequence[Load], inner: Sequence[Loop], guards: Sequence[Expr], parallel: bool
) -> list[Copy]:
    """Reads of one buffer that differ only in an index that counts them share one copy.

    A loop then walks it with one pointer, and fetches ahead in one place.
    """
    which = Var("which", as_index(len(reads)))
    counting = tuple(map(as_index, range(len(reads))))
    reads = sorted(reads, key=lambda read: [index.high for index in read.indices])
    columns = zip(*(read.args for read in reads), strict=True)
    args = [which if each == counting else each[0] for each in columns]
    merged = Load(reads[0].buffer, tuple(args[:-1]), args[-1])
    rolled = [number for number, each in enumerate(inner) if each.is_rolled]
    if len(reads) < 2 or not rolled or [substitute(merged, {which: n}) for n in counting] != reads:
        return [pack(read, inner, guards, parallel) for read in reads]
    cut = rolled[-1] + 1
    loops = [*inner[:cut], replace(inner[0], var=which, kind="unrolled"), *inner[cut:]]
    copy = pack(merged, loops, guards, parallel)
    others = zip(reads, (substitute(copy.packed, {which: n}) for n in counting), strict=True)
    return [replace(copy, others=tuple(others))]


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
    variables = _in_streams(variables, kinds, read.dtype.bytes) if parallel else variables
    dims = tuple(upper_bound(var.extent) for var in variables)
    copy = Buffer(f"{read.buffer.name}_packed", dims, read.dtype)
    value = where(all_of(relevant), read, const(0, read.dtype))
    store = Store(copy, tuple(variables), value)
    order = _in_source_order(read, variables, kinds)
    lanes = [var for var in order if kinds[var] == "vectorized"]
    fill: Stmt = store
    if lanes == order[-1:] != []:
        fill, order = _transposing(store, read, order[:-1], lanes[0])
    is_turned = any(var not in kinds for var in order)
    rolled = [var for var in order if var not in lanes]
    padded = [var for var in rolled if any(var in guard.variables for guard in relevant)]
    for position, var in reversed(list(enumerate(order))):
        shared: LoopKind = (
            "parallel" if parallel and position < max(len(order) - 1, 1) else "serial"
        )
        if shared == "serial" and var in padded[-1:] and not is_turned:
            shared = "partitioned"
        fill = loop(var, fill, "vectorized" if var in lanes else shared)
    return Copy(read, Load(copy, tuple(variables), TRUE), fill)


def _in_streams(variables: list[Var], kinds: dict[Var, LoopKind], item: int) -> list[Var]:
    """Gives each unrolled vector of a large copy pages of its own.

    A core fetches ahead within each page, so it reads several at once faster than it reads one.
    """
    if [kinds[var] for var in variables[-2:]] == ["unrolled", "vectorized"]:
        *outer, vector, lane = variables
        for cut in reversed(range(len(outer))):
            if kinds[outer[cut]] != "serial":
                break
            if item * estimate(product(x.extent for x in (*outer[cut:], lane))) >= 2 * _PAGE:
                return [*outer[:cut], vector, *outer[cut:], lane]
    return variables


def _in_source_order(read: Load, variables: list[Var], kinds: dict[Var, LoopKind]) -> list[Var]:
    """The original is the side that misses in cache, so the copy walks it in order."""
    position = ravel(read.indices, read.buffer.dims)

    def key(var: Var) -> tuple[bool, float]:
        stride = stride_of(position, var)
        return kinds[var] == "vectorized", -abs(estimate(stride)) if stride else -float("inf")

    order = sorted(variables, key=key)
    is_nested = all(var.extent.variables.isdisjoint(order[n:]) for n, var in enumerate(order))
    return order if is_nested else variables


def _transposing(fill: Store, read: Load, order: list[Var], lane: Var) -> tuple[Stmt, list[Var]]:
    """If the original runs along other loops than the lanes, a square of it is turned at a time.

    Returns the statement with its loops over a vector, and the loops that are left.
    """
    position, size = ravel(read.indices, read.buffer.dims), lane.extent.high
    run: list[Var] = []
    for var in reversed(order):
        is_free = all(var not in inner.extent.variables for inner in run)
        if not (is_free and stride_of(position, var) is product(x.extent for x in run)):
            break
        run.insert(0, var)
    length = product(var.extent for var in run)
    is_square = size.bit_count() == 1 and size <= min(estimate(length), MOST_TRANSPOSED)
    if not is_square or stride_of(position, lane) is ONE or read.can_fail:
        return loop(lane, fill, "vectorized"), order
    squares, row = Var("square", ceildiv(length, size)), Var("row", lane.extent)
    place = add(mul(squares, size), row)
    values = dict(zip(run, unravel(place, [var.extent for var in run]), strict=True))
    body = when(less(place, length), substitute_in(fill, values))
    return loop(row, loop(lane, body, "vectorized"), "vectorized"), [*order[: -len(run)], squares]


def prefetch(read: Load, ahead: Loop, distance: int, inner: Sequence[Loop]) -> Stmt:
    """For the innermost serial loop: each of its steps fetches its share of the span to come."""
    position = ravel(read.indices, read.buffer.dims)
    if ahead.var is None or not position.is_pure:
        return block(())
    position = substitute(position, {ahead.var: add(ahead.var, distance)})
    varies = {each.var for each in inner}.__contains__
    serial = [each.var for each in inner if each.var and each.is_rolled]
    streams = [each.var for each in inner if each.var and each.kind == "unrolled"]
    streams = [
        var
        for var in streams
        if estimate(stride_of(position, var) or ZERO) * read.dtype.bytes >= _PAGE
    ]
    if not serial and len(streams) == 1:
        start = lower_bound(position, lambda var: varies(var) and var is not streams[0])
        return loop(streams[0], Prefetch(read.buffer, start, 1), "unrolled")
    lanes = [each.var for each in inner if each.var and each.kind == "vectorized"]
    rows = [var for var in lanes if stride_of(position, var) is not ONE]
    if len(lanes) == 2 and len(rows) == 1:
        # Each row of a square tile has a line of its own.
        row = Var("row", rows[0].extent)
        position = substitute(position, {rows[0]: row})
        start = lower_bound(position, lambda var: varies(var) and var not in serial)
        return loop(row, Prefetch(read.buffer, start, 1), "unrolled")
    again = [var for var in serial if var not in position.variables]
    dense = upper_bound(position, lambda var: varies(var) and var not in serial)
    start = lower_bound(position, lambda var: varies(var) and var not in serial)
    width, line = sub(dense, start, 1), CACHE_LINE // read.dtype.bytes
    stride = stride_of(position, serial[-1]) if serial else None
    if stride and isinstance(width, Const) and estimate(stride) > width.high >= line:
        return _strips(read.buffer, add(start, line - 1), -(-width.high // line), again)
    first = lower_bound(position, varies)
    span = upper_bound(sub(upper_bound(position, varies), first, 1))
    extents = [upper_bound(var.extent, varies) for var in serial]
    share = ceildiv(span, maximum(product(extents), ONE))
    start = add(first, mul(ravel(serial, extents), share))
    lines = min(
        -(-estimate(span) // (line * max(estimate(product(extents)), 1))), _MOST_LINES_PER_STEP
    )
    # What the very next steps will read belongs in the first cache.
    level: Literal[1, 2] = 2 if serial else 1
    hints = block(Prefetch(read.buffer, add(start, n * line), level) for n in range(lines))
    # Loops that read one span again have time to fetch the next, unless they go round just once.
    rounds = product(upper_bound(var.extent, varies) for var in again)
    return when(less(1, rounds), hints) if again else hints


def _strips(buffer: Buffer, start: Expr, lines: int, again: Sequence[Var]) -> Stmt:
    """Each step reads a strip far from the last. The loops that read it `again` share its lines."""
    line, each = CACHE_LINE // buffer.dtype.bytes, -(-lines // 2) if again else lines
    first = mul(ravel(again, [var.extent for var in again]), each)
    hints = (Prefetch(buffer, add(start, mul(add(first, n), line))) for n in range(each))
    return when(less(first, lines), block(hints))
