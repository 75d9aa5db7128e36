"""Decides which stages need no memory of their own."""

from __future__ import annotations

import math

from tensmith.loops.bounds import estimate
from tensmith.loops.expr import ONE, TRUE, Expr, Load, Select, Var
from tensmith.loops.walk import find, loads_of, post_order
from tensmith.schedule import Schedule, Stage
from tensmith.te.reduction import reduction_in

# A longer chain is cut, which keeps compile time linear and costs little beside its arithmetic.
_MOST_NODES = 400


def inline_stages(schedule: Schedule) -> None:
    """Consumers go first, so that two reads that end up in one place are seen to be one."""
    for tensor, stage in reversed(list(schedule.stages.items())):
        consumers = schedule.consumers(tensor)
        is_plain = not stage.definition.itself and len(stage.tensor.family) == 1
        if is_plain and tensor not in schedule.outputs and _should_inline(stage, consumers):
            stage.inline()


def _should_inline(stage: Stage, consumers: list[Stage]) -> bool:
    sites = [(user, read) for user in consumers for read in loads_of(user.body, stage.tensor)]
    if not sites or _is_view(stage.body):
        return True
    if _is_padded_view(stage.body):
        # Its tests are cheap, except in the inner loop of a contraction.
        return not any(user.reduction and len(find(user.reduction, Load)) > 1 for user in consumers)
    if len(sites) > 1:
        return False
    ((user, read),) = sites
    if stage.reduction:
        return not (user.reduction or user.definition.itself) and _is_one_to_one(user, read)
    size = sum(1 for body in (stage.body, user.body) for _ in post_order(body))
    return size <= _MOST_NODES and not _is_reread(user, read)


def _is_view(body: Expr) -> bool:
    return not body.can_fail and (isinstance(body, Load) or not (body.buffers or _reduces(body)))


def _reduces(body: Expr) -> bool:
    return reduction_in(body) is not None


def _is_padded_view(body: Expr) -> bool:
    match body:
        case Select((condition, Load(), fill)) if not _reduces(body):
            return condition.is_pure and fill.is_pure
    return False


def _is_one_to_one(user: Stage, read: Load) -> bool:
    """Whether each of the user's elements reads one element of its own, by plain indices."""
    indices = [
        index for index, size in zip(read.indices, read.buffer.dims, strict=True) if size is not ONE
    ]
    axes = [axis for axis in user.tensor.axes if axis.extent is not ONE]
    return read.predicate is TRUE and len(indices) == len(axes) and set(indices) == set(axes)


def _is_reread(user: Stage, read: Load) -> bool:
    loops: list[Var] = list(user.tensor.axes)
    if user.reduction and read in find(user.reduction, Load):
        loops += user.reduction.axes
    if any(loop.extent is not ONE and loop not in read.variables for loop in loops):
        return True
    reads = math.prod(estimate(loop.extent) for loop in loops)
    # The margin lets a padded copy count as reading each element once.
    return reads > 2 * math.prod(map(estimate, read.buffer.dims))
