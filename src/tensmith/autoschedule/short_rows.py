"""Schedules a reduction along short rows, where folding a vector's lanes is most of the work.

Several rows go side by side, so that they are folded together and finished as one vector.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Accesses
from tensmith.autoschedule.fetching import fetch_ahead
from tensmith.autoschedule.plan import fuse_all
from tensmith.autoschedule.streaming import Streaming
from tensmith.loops.expr import Const
from tensmith.loops.passes.vectorize import MOST_TRANSPOSED
from tensmith.loops.polynomial import product
from tensmith.schedule import Axis

_ROWS = 8
_MOST_VECTORS = 16
_LONGEST_SUM = 32
# Of the cycles to fold one row.
_SAVED_CYCLES = 4


def plan_short_rows(accesses: Accesses) -> Iterator[Streaming]:
    stage, role = accesses.stage, accesses.role
    if not accesses.reducing or stage.definition.itself or accesses.is_heavy or role.rows:
        return
    run = accesses.adjoining(accesses.reducing[-1], accesses.reducing)
    length = product(axis.extent for axis in run)
    if len(run) < len(accesses.reducing) or run[-1].ordered or len(stage.tensor.family) > 1:
        return
    # A guest's rows are short if many of them make a block.
    is_short = length.high <= _MOST_VECTORS * accesses.lanes(run[-1])
    if is_short or (role.host and not isinstance(length, Const)):
        plan = ShortRows(accesses, run)
        is_dense = not any(x.in_reduction and x.is_scattered_along(run[-1]) for x in accesses.reads)
        if is_dense and plan.others and accesses.steps(plan.others[-1:]) >= 2 * _ROWS:
            yield plan


class ShortRows(Streaming):
    def __init__(self, accesses: Accesses, vector: list[Axis]) -> None:
        super().__init__(accesses, vector)
        self.others = self.other_axes(vector)
        self.cycles -= _SAVED_CYCLES * accesses.steps(accesses.spatial)

    def apply(self) -> Axis | None:
        stage, accesses = self.stage, self.accesses
        *outer, row = self.others
        axis, length = fuse_all(stage, self.vector), accesses.steps(self.vector)
        width = min(self.lanes, MOST_TRANSPOSED)
        if isinstance(axis.extent, Const):
            width = min(width, 1 << (length - 1).bit_length())
        groups, row = stage.split(row, _ROWS, tail="clamp")
        self.sum_along_lanes([*outer, groups], axis, width, [row], _LONGEST_SUM)
        self.share([*outer, groups])
        if not accesses.role.is_fetched:
            fetch_ahead(accesses, self.vector[-1], groups, _ROWS * length)
        return None
