"""Finds the dot-product instruction for a stage, and puts the terms that it takes side by side."""

from __future__ import annotations

from collections.abc import Set

from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, ZERO, Expr, Load, Var
from tensmith.loops.index import mod, ravel
from tensmith.loops.polynomial import stride_of
from tensmith.schedule import Schedule, Stage
from tensmith.target import Target
from tensmith.te.intrinsics import DOTS, DotIntrinsic
from tensmith.te.tensor import Tensor


def dot_for(stage: Stage, target: Target, lanes: int | None = None) -> DotIntrinsic | None:
    matching = (dot for dot in DOTS if stage.reduction and dot.match(stage.reduction))
    return next((dot for dot in matching if dot.is_fast_on(target, lanes)), None)


def gather_words(schedule: Schedule, target: Target, constants: Set[Tensor]) -> set[Tensor]:
    """Stores the rows of each such product with their terms last, by a copy if need be.

    Returns the tensors whose layouts must now stay as they are.
    """
    settled: set[Tensor] = set()
    for stage in list(schedule.stages.values()):
        if not (stage.reduction and (dot := dot_for(stage, target))):
            continue
        loads = [x for x in dot.match(stage.reduction) or () if isinstance(x, Load)]
        read = next((x for x in loads if x.buffer not in constants), None)
        if not (read and isinstance(rows := read.buffer, Tensor)) or rows in settled:
            continue
        places = [
            (_merit(axis, index, dot), number)
            for number, index in enumerate(read.indices)
            for axis in stage.reduction.axes
            if stride_of(index, axis) is ONE
        ]
        if not places:
            continue
        last = max(places)[1]

        def moved(*indices: object, last: int = last) -> tuple[object, ...]:
            return (*indices[:last], *indices[last + 1 :], indices[last])

        position = ravel(read.indices, rows.dims)
        source = schedule.stage_of(rows)
        if source and rows is source.tensor and not schedule.is_output(source.tensor):
            schedule[rows].transform_layout(moved)
            settled.add(rows)
        elif not any(_fills_words(x, position, dot) for x in stage.reduction.axes):
            settled.add(schedule[rows].cache_read("global", [stage], moved))
    return settled


def _merit(axis: Var, index: Expr, dot: DotIntrinsic) -> tuple[bool, bool, int]:
    return mod(axis.extent, dot.length) is ZERO, index is axis, estimate(axis.extent)


def _fills_words(axis: Var, position: Expr, dot: DotIntrinsic) -> bool:
    is_whole = mod(axis.extent, dot.length) is ZERO or estimate(axis.extent) >= 4 * dot.length
    return is_whole and stride_of(position, axis) is ONE
