"""Schedules a scatter along the axes whose steps never meet in one element."""

from __future__ import annotations

from tensmith.autoschedule.accesses import Accesses
from tensmith.autoschedule.plan import Plan
from tensmith.loops.expr import Load
from tensmith.schedule import Axis


class Scatter(Plan):
    def __init__(self, accesses: Accesses) -> None:
        super().__init__(accesses, [], [], 0)

    def apply(self) -> Axis | None:
        stage, apart = self.stage, list(self.accesses.spatial)
        target = stage.body.args[0]
        last = target.indices[-1:] if isinstance(target, Load) else ()
        columns = [axis for axis in apart if stage.variables[axis] in last]
        shared = [axis for axis in apart if axis not in columns]
        stage.reorder(*shared, *(axis for axis in stage.loops if axis not in apart), *columns)
        for axis in shared:
            stage.parallel(axis)
        for axis in columns:
            stage.partition(stage.vectorize(axis, self.accesses.lanes(axis)))
        return None
