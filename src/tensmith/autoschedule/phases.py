"""Schedules a stage that has a formula for each step of a short axis, as a transform of a tile has.

Those steps are written out side by side. The tests then fold away, and the formulas share their
loads and their common terms.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Accesses
from tensmith.autoschedule.plan import Plan, arrange, scattered_cycles
from tensmith.loops import operators as ops
from tensmith.loops.expr import ZERO, Apply, Const, Expr, Select
from tensmith.loops.walk import find
from tensmith.schedule import Axis

_LONGEST_PERIOD = 8
_MOST_COPIES = 64


def plan_phases(accesses: Accesses) -> Iterator[Plan]:
    stage = accesses.stage
    if stage.reduction or stage.definition.itself or accesses.role.rows or accesses.role.host:
        return
    periods = _periods(accesses)
    if len(periods) > 1 and max(periods.values()) ** len(periods) <= _MOST_COPIES:
        for axis in reversed(accesses.spatial):
            if axis not in periods:
                yield Phased(accesses, axis, periods)


def _periods(accesses: Accesses) -> dict[Axis, int]:
    """For each axis that picks among formulas, after how many steps they repeat."""
    axes: dict[Expr, Axis] = {accesses.stage.variables[axis]: axis for axis in accesses.spatial}
    found = {}
    for choice in find(accesses.stage.body, Select):
        match choice.args[0]:
            case Apply(ops.EQ, (Apply(ops.MOD, (var, Const(period))), Const())) if var in axes:
                found[axes[var]] = int(period)
            case Apply(ops.EQ, (var, Const())) if var in axes and all(
                read.strides[axes[var]] is ZERO for read in accesses.reads
            ):
                found[axes[var]] = axes[var].extent.high
    return {
        axis: found[axis] for axis in accesses.spatial if 1 < found.get(axis, 0) <= _LONGEST_PERIOD
    }


class Phased(Plan):
    def __init__(self, accesses: Accesses, vector: Axis, periods: dict[Axis, int]) -> None:
        self.periods = periods
        self.lanes = accesses.lanes(vector)
        length, copies = accesses.steps([vector]), max(periods.values()) ** len(periods)
        each = accesses.operations / 2 / copies
        for access in accesses.all:
            is_scattered = access.is_scattered_along(vector)
            cycles = (
                self.lanes * scattered_cycles(access, vector, self.lanes) if is_scattered else 1
            )
            each += cycles / (copies if access.load else 1)
        vectors = accesses.steps(accesses.spatial) / length * -(-length // self.lanes)
        super().__init__(accesses, [vector], [], vectors * each)

    def apply(self) -> Axis | None:
        stage, (vector,) = self.stage, self.vector
        outer, phases = [], []
        for axis in (x for x in self.accesses.spatial if x is not vector):
            if axis not in self.periods:
                outer.append(axis)
            elif axis.extent.high == self.periods[axis]:
                phases.append(axis)
            else:
                whole, phase = stage.split(axis, self.periods[axis])
                outer.append(whole)
                phases.append(phase)
        vectors, lanes = stage.split(vector, self.lanes)
        arrange(stage, [*outer, vectors, *phases, lanes])
        for phase in phases:
            stage.unroll(phase)
        stage.vectorize(lanes)
        self.share(outer or [vectors])
        return None
