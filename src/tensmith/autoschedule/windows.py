"""Schedules a reduction over a large sliding window, such as a depthwise convolution's.

Several neighbouring windows go side by side, and the taps along them are written out, so that each
value that is loaded serves many. The other taps stay loops.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Accesses
from tensmith.autoschedule.plan import arrange, evenly, fuse_all
from tensmith.autoschedule.streaming import Streaming, overlaps
from tensmith.loops.expr import Const
from tensmith.loops.polynomial import product
from tensmith.schedule import Axis

SMALL_WINDOW = 9
_MOST_TAPS_ALONG = 32
_MOST_TAPS = 1024
_MOST_SIDE_BY_SIDE = 8
# Of the time that the windows would take one by one. Taps along the lanes shift each vector off its
# cache line.
_ALIGNED_SHARE, _SHIFTED_SHARE = 0.56, 0.85


def plan_windows(accesses: Accesses) -> Iterator[Streaming]:
    taps, role = product(axis.extent for axis in accesses.reducing), accesses.role
    if not (isinstance(taps, Const) and SMALL_WINDOW < taps.high <= _MOST_TAPS):
        return
    if role.host or role.rows or accesses.stage.definition.itself or accesses.is_heavy:
        return
    if any(axis.ordered for axis in accesses.reducing):
        return
    for axis in reversed(accesses.spatial):
        plan = Windows(accesses, [axis])
        if plan.sliding:
            yield plan


class Windows(Streaming):
    """`sliding` is an axis along which the windows overlap, and the taps that lie along it."""

    stands_alone = True

    def __init__(self, accesses: Accesses, vector: list[Axis]) -> None:
        super().__init__(accesses, vector)
        self.others, self.rows = self.other_axes(vector), []
        pairs = (
            (row, tap)
            for row in reversed(self.others)
            for tap in accesses.reducing
            if tap.extent.high <= _MOST_TAPS_ALONG and overlaps(accesses, row, tap)
        )
        self.sliding = next(pairs, None)
        is_shifted = any(overlaps(accesses, vector[-1], tap) for tap in accesses.reducing)
        self.cycles *= _SHIFTED_SHARE if is_shifted else _ALIGNED_SHARE

    def apply(self) -> Axis | None:
        assert self.sliding
        stage, accesses, (row, along) = self.stage, self.accesses, self.sliding
        # The sums take a register each, and so do as many of the values that slide past them.
        most = min(_MOST_SIDE_BY_SIDE, accesses.target.vector_registers // 2 - 2)
        groups, inside = stage.split(row, evenly(row.extent, most), tail="clamp")
        axis = fuse_all(stage, self.vector)
        vectors, lanes = stage.split(axis, min(self.width(axis), self.lanes))
        outer = [axis for axis in self.others if axis is not row]
        across = [axis for axis in accesses.reducing if axis is not along]
        arrange(stage, [*outer, vectors, groups, *across, along, inside, lanes])
        stage.unroll(along)
        stage.unroll(inside)
        stage.vectorize(lanes)
        stage.partition(groups)
        self.share([*outer, vectors])
        for read in self.packed:
            assert read.load
            stage.pack(read.load)
        return None
