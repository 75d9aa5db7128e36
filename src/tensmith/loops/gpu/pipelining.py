"""Starts a pipelined loop's copies to shared memory some steps before they are needed."""

from __future__ import annotations

import math
from dataclasses import replace

from tensmith.loops.build import all_of, less
from tensmith.loops.expr import TRUE, Buffer, Const, Expr, Load, Select, Var
from tensmith.loops.gpu.nodes import Deferred, Ring
from tensmith.loops.gpu.teams import moved
from tensmith.loops.index import mod
from tensmith.loops.polynomial import add, as_index
from tensmith.loops.stmt import (
    Allocate,
    Block,
    For,
    Stmt,
    Store,
    Sync,
    block,
    buffers_written,
    expressions_in,
    map_children,
    parts_of,
    substitute_in,
    walk,
    when,
)


def pipeline(statement: Stmt) -> Stmt:
    statement = map_children(statement, pipeline)
    if not (isinstance(statement, For) and statement.kind.startswith("pipelined")):
        return statement
    step, stages = statement.var, int(statement.kind.rpartition(".")[2])
    fills: dict[Ring, Stmt] = {}
    work = _take_fills(statement.body, buffers_written(statement.body), step, stages, fills)
    # A wait counts all of a thread's groups, so pipelines do not nest.
    if not fills or any(isinstance(part, Sync) for part in walk(work)):
        return For(step, statement.body)

    def start(later: Expr) -> Stmt:
        copies = substitute_in(block(fills.values()), {step: later})
        return block((when(less(later, step.extent), copies), Sync("commit")))

    # Past the barrier, every thread has done with the last step's slot, and so it can be refilled.
    ready = (Sync("wait", stages - 2), Sync("barrier"))
    early = Var(step.name, as_index(stages - 1))
    steps = For(step, block((*ready, start(add(step, stages - 1)), work)))
    body = block((For(early, start(early)), steps, Sync("wait"), Sync("barrier")))
    for ring in fills:
        body = Allocate(ring, body)
    return body


def _take_fills(
    body: Stmt, changing: set[Buffer], step: Var, stages: int, fills: dict[Ring, Stmt]
) -> Stmt:
    """What is left without each copy that needs nothing from the loop's earlier steps."""
    if isinstance(body, Allocate) and body.buffer.scope == "shared":
        buffer, (fill, *rest) = body.buffer, parts_of(body.body)
        stores = [part.buffer for part in walk(fill) if isinstance(part, Store)]
        reads = {source for expr in expressions_in(fill) for source in expr.buffers}
        is_free = reads.isdisjoint((*changing, *fills))
        if stores == [buffer] and is_free and buffer not in buffers_written(block(rest)):
            ring = Ring(buffer.name, (as_index(stages), *buffer.dims), buffer.dtype, "shared")
            fills[ring], work = (
                moved(x, buffer, ring, lambda indices: (mod(step, stages), *indices))
                for x in (fill, block(rest))
            )
            return _take_fills(work, changing, step, stages, fills)
    if isinstance(body, Allocate | Block):
        return map_children(body, lambda part: _take_fills(part, changing, step, stages, fills))
    return body


def defer_copies(statement: Stmt) -> Stmt:
    """Marks the stores to a ring that only copy from global memory."""
    if not (isinstance(statement, Store) and isinstance(statement.buffer, Ring)):
        return map_children(statement, defer_copies)
    value, condition = statement.value, TRUE
    while isinstance(value, Select) and _is_zero(value.args[2]):
        value, condition = value.args[1], all_of((condition, value.args[0]))
    if isinstance(value, Load) and value.buffer.scope == "global":
        return replace(statement, value=Deferred(value, all_of((condition, value.predicate))))
    return statement


def _is_zero(value: Expr) -> bool:
    return isinstance(value, Const) and value.value == 0 and math.copysign(1, value.value) > 0
