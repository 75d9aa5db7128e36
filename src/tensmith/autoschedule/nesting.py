"""Computes a producer inside a consumer's loop over rows, when they share those rows.

This is what makes one pass of a softmax or a norm, and keeps attention's scores in cache.
"""

from __future__ import annotations

from collections.abc import Mapping

from tensmith.autoschedule.plan import Plan
from tensmith.loops.expr import Expr
from tensmith.loops.walk import loads_of
from tensmith.schedule import Schedule, Stage
from tensmith.te.tensor import Tensor

# For a stage inside a host's loops: which of the host's row variables each of its own follows.
RowMap = dict[Expr, Expr]


def nest_stages(schedule: Schedule, plans: Mapping[Tensor, Plan]) -> dict[Tensor, Tensor]:
    """The host for each stage that has one."""
    hosts: dict[Tensor, Tensor] = {}
    # For each stage, the nests that it is in, innermost first. The first is its own.
    nests: dict[Tensor, dict[Tensor, RowMap]] = {}
    for tensor, stage in reversed(schedule.stages.items()):
        own = [stage.variables[axis] for axis in plans[tensor].rows]
        nests[tensor] = {tensor: dict(zip(own, own, strict=True))}
        consumers = schedule.consumers(tensor)
        if (
            stage.definition.itself
            or not consumers
            or set(stage.tensor.family) & set(schedule.outputs)
        ):
            continue
        around = [
            h for h in nests[consumers[0].tensor] if all(h in nests[c.tensor] for c in consumers)
        ]
        maps = {h: _follow(stage, {c: nests[c.tensor][h] for c in consumers}) for h in around}
        for position, host in enumerate(around):
            shares_rows = 0 < len(set(maps[host].values())) == len(plans[host].rows)
            if (
                shares_rows
                and plans[host].takes_blocks_of_rows >= plans[tensor].takes_blocks_of_rows
            ):
                hosts[tensor] = host
                nests[tensor].update({outer: maps[outer] for outer in around[position:]})
                break
    return hosts


def _follow(stage: Stage, consumers: Mapping[Stage, RowMap]) -> RowMap:
    """The producer's axes that every read indexes with the same row variable."""
    reads = [
        (rows, x)
        for user, rows in consumers.items()
        for member in stage.tensor.family
        for x in loads_of(user.body, member)
    ]
    result: RowMap = {}
    for number, axis in enumerate(stage.definition.axes):
        first, *others = {rows.get(read.indices[number]) for rows, read in reads}
        if first and not others:
            result[axis] = first
    return result
