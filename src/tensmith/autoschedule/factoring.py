"""Gives the threads something to share in a long reduction that has few results."""

from __future__ import annotations

from tensmith.loops.bounds import estimate
from tensmith.loops.expr import ONE, Const
from tensmith.loops.polynomial import product
from tensmith.schedule import Schedule
from tensmith.te.scatter import Scattered

# Terms to a piece. It does not depend on the thread count, so neither does the rounding.
_PIECE = 1 << 16
# With more results than this, the threads share those. A scatter's are copied for each piece.
_MOST_RESULTS = 16
_MOST_BINS = 4096
# What is assumed of the inner sizes, where they are known only at the call.
_ASSUMED_ROW = 1024


def split_long_reductions(schedule: Schedule) -> None:
    for stage in list(schedule.stages.values()):
        axes = [axis for axis in stage.reduce_axes if axis.extent is not ONE]
        is_scatter = isinstance(stage.definition, Scattered)
        if not axes or (stage.definition.itself and not is_scatter) or any(x.ordered for x in axes):
            continue
        results, terms = product(stage.tensor.dims), product(axis.extent for axis in axes)
        if results.high > (_MOST_BINS if is_scatter else _MOST_RESULTS) or terms.high < 2 * _PIECE:
            continue
        if is_scatter and stage.axes:
            continue
        row = product(axis.extent for axis in axes[1:])
        length = row.high if isinstance(row, Const) else max(estimate(row), _ASSUMED_ROW)
        pieces, _ = stage.split(axes[0], max(_PIECE // max(length, 1), 1))
        stage.rfactor(pieces)
