"""Gives the threads something to share in a long reduction that has few results."""

from __future__ import annotations

from collections.abc import Set

from tensmith.autoschedule.accesses import Accesses
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE, Const
from tensmith.loops.polynomial import product
from tensmith.schedule import Schedule
from tensmith.target import Target
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Tensor

# Terms to a piece. It does not depend on the thread count, so neither does the rounding.
_PIECE = 1 << 16
# With more results than this, the threads share those. A scatter's are copied for each piece.
_MOST_RESULTS = 16
_MOST_BINS = 4096
# How many results count as one when they lie along the lanes, and when they share operands too.
_COLUMNS = 64
_TILE = 1024
# What is assumed of the inner sizes, where they are known only at the call.
_ASSUMED_ROW = 1024


def split_long_reductions(schedule: Schedule, target: Target, constants: Set[Tensor]) -> None:
    for stage in list(schedule.stages.values()):
        axes = [axis for axis in stage.reduce_axes if axis.extent is not ONE]
        is_scatter = isinstance(stage.definition, Scattered)
        if not axes or (stage.definition.itself and not is_scatter) or any(x.ordered for x in axes):
            continue
        results, terms = product(stage.tensor.dims).high, product(x.extent for x in axes).high
        if is_scatter:
            together, most = 1, 0 if stage.axes else _MOST_BINS
        else:
            together = _results_together(Accesses(stage, target, constants, free_layout=True))
            most = _MOST_RESULTS * together
        piece = _PIECE // max(min(results, together, _COLUMNS), 1)
        # A tuple, such as a value and its position, takes longer over each term.
        piece //= 4 if stage.reduction and len(stage.reduction.components) > 1 else 1
        if results > most or terms < 4 * piece:
            continue
        row = product(axis.extent for axis in axes[1:])
        length = row.high if isinstance(row, Const) else max(steps(axes[1:]), _ASSUMED_ROW)
        pieces, _ = stage.split(axes[0], max(piece // max(length, 1), 1))
        stage.rfactor(pieces)


def _results_together(accesses: Accesses) -> int:
    """How many results one thread would rather work on at once."""
    operands = [read for read in accesses.reads if read.in_reduction]
    if any(read.is_constant for read in operands):
        return 1
    reused = [x for x in operands if not all(map(x.varies_with, accesses.spatial))]
    if len(reused) > 1:
        return _TILE
    along = any(read.strides[axis] is ONE for read in operands for axis in accesses.spatial)
    return _COLUMNS if along else 1
