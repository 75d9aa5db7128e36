"""Combines the partial results of a reduction whose terms are spread over lanes or threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tensmith.gpus import WARP
from tensmith.loops.build import less
from tensmith.loops.expr import TRUE, ZERO, Buffer, Expr, Load, Var
from tensmith.loops.index import floordiv, mod, unravel
from tensmith.loops.polynomial import add, as_index, mul
from tensmith.loops.stmt import Allocate, Stmt, Store, block, loop, when
from tensmith.schedule.binding import Loop
from tensmith.schedule.nest import plain
from tensmith.te.reduction import Exprs, Reduce


def at(buffers: Sequence[Buffer], position: tuple[Expr, ...]) -> list[Load]:
    return [Load(buffer, position, TRUE) for buffer in buffers]


def assign(targets: Sequence[Load], values: Exprs, spares: Sequence[Load] = ()) -> Stmt:
    """All at once. A tuple goes by way of `spares`, so that each value sees the old targets."""
    stores = [Store(x.buffer, x.indices, v) for x, v in zip(spares or targets, values, strict=True)]
    return block((*stores, assign(targets, spares))) if spares else block(stores)


def fold_rows(
    reduction: Reduce,
    buffers: Sequence[Buffer],
    position: tuple[Expr, ...],
    finish: Callable[[Sequence[Buffer]], Stmt],
) -> Stmt:
    """Folds the lanes of several rows at once, by pairing neighbours in all of them end to end.

    The accumulators' last two axes are rows and lanes. `finish` gets one value for each row.
    """
    rows, width = buffers[0].dims[-2].high, buffers[0].dims[-1].high
    steps, levels = [], [buffers]
    for count in (rows * width >> level for level in range(1, width.bit_length())):
        pair, dims = Var("pair", as_index(count)), levels[-1][0].dims[len(position) :]
        places = (unravel(add(mul(pair, 2), side), dims) for side in (0, 1))
        low, high = (at(levels[-1], (*position, *place)) for place in places)
        levels.append(
            [Buffer(f"{x.name}_pairs", (pair.extent,), x.dtype, "local") for x in buffers]
        )
        merged = assign(at(levels[-1], (pair,)), reduction.reducer.combine(low, high))
        steps.append(loop(pair, merged, "vectorized"))
        position = ()
    body = block((*steps, finish(levels[-1])))
    for buffer in (buffer for level in levels[1:] for buffer in level):
        body = Allocate(buffer, body)
    return body


def fold_lanes(
    reduction: Reduce,
    buffers: Sequence[Buffer],
    spares: Sequence[Buffer],
    position: tuple[Expr, ...],
) -> Stmt:
    """Halves the accumulators' last axis again and again, leaving the result in lane 0."""
    steps = []
    width = buffers[0].dims[-1].high
    while width > 1:
        kept = (width + 1) // 2
        lane = Var("lane", as_index(width - kept))
        low, high = (at(buffers, (*position, add(lane, offset))) for offset in (0, kept))
        merged = assign(low, reduction.reducer.combine(low, high), at(spares, (*position, lane)))
        steps.append(loop(lane, merged, "vectorized"))
        width = kept
    return block(steps)


def fold_threads(
    reduction: Reduce, buffers: Sequence[Buffer], spares: Sequence[Buffer], loops: Sequence[Loop]
) -> Stmt:
    """Leaves the result with the first thread. `loops` are the spatial ones and the threads'.

    Groups that lie within a warp fold as a tree, which a GPU does with shuffles. Their results
    then meet in shared memory.
    """
    (threads,) = (each for each in loops if each.axis.reduces)
    spatial = [each for each in loops if each is not threads]
    outer = tuple(each.value for each in spatial if each.var)
    thread, count = threads.value, threads.largest_extent.high
    lane = (ZERO,) * (len(buffers[0].dims) - len(outer) - 1)

    def merge(into: Expr, others: Sequence[Load]) -> Stmt:
        own = at(buffers, (*outer, into, *lane))
        return assign(own, reduction.reducer.combine(own, others), at(spares, own[0].indices))

    group = math.gcd(count, WARP) if threads.kind == "threadIdx.x" else 1
    around = [replace(x, kind="unrolled") if x.kind == "vectorized" else x for x in spatial]
    steps = []
    for distance in (group >> n for n in range(1, group.bit_length())):
        other = add(mul(floordiv(thread, group), group), mod(add(thread, distance), group))
        step = merge(thread, at(buffers, (*outer, other, *lane)))
        steps.append(plain([*around, threads], when(less(mod(thread, group), distance), step)))
    if group == count:
        return block(steps)

    dims = (as_index(count // group), *buffers[0].dims[: len(outer)])
    results = [Buffer(f"{x.name}_groups", dims, x.dtype, "shared") for x in buffers]
    posted = at(results, (floordiv(thread, group), *outer))
    post = when(less(mod(thread, group), 1), assign(posted, at(buffers, (*outer, thread, *lane))))
    later = Var("group", as_index(count // group - 1))
    gather = plain(spatial, merge(ZERO, at(results, (add(later, 1), *outer))))
    meeting = block((plain(loops, post), loop(later, gather)))
    for buffer in results:
        meeting = Allocate(buffer, meeting)
    return block((*steps, meeting))
