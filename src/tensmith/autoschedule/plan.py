"""What the ways of scheduling one stage have in common."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensmith.autoschedule.accesses import LONGEST_MERGED_ROW, Access, Accesses
from tensmith.loops.expr import Apply, Const, Expr
from tensmith.loops.operators import MOD
from tensmith.loops.walk import loads_of
from tensmith.schedule import Axis, Stage
from tensmith.te.reduction import SUM

# The cycles to combine a vector's lanes into one value.
FOLD_CYCLES = 8
# With more arithmetic than this to a term, loads are not what a reduction waits for.
MOST_OPERATIONS = 8
# With 16 terms to a level and 32 lanes, the outermost sum starts to grow at two million terms.
_MOST_LEVELS = 4
_SHORT = 4


class Plan:
    """One way to run a stage, with an estimate of its `cycles`.

    `vector` are the axes that run along the lanes, outermost first. `rows` are the axes at which
    the stage's producers may be computed. A plan that needs many rows at once has a `block`.
    """

    block = 0
    group = 1
    # Whether it has so little to prepare that it can do so again for each block.
    starts_cheaply = True
    # Whether it has many weights, which are packed just once only if it is no one's guest.
    stands_alone = False
    # The sizes whose being large it counts on, to pay for its preparations.
    needs_many: Sequence[Expr] = ()

    def __init__(
        self, accesses: Accesses, vector: list[Axis], rows: list[Axis], cycles: float
    ) -> None:
        self.accesses = accesses
        self.stage = accesses.stage
        self.vector = vector
        self.rows = rows
        self.cycles = cycles * (accesses.lanes(vector[0]) if accesses.is_batch(vector) else 1)

    def parts_merged_axes(self) -> bool:
        """Whether its layout would take one axis out of several that a reader walks as one."""
        stage, schedule = self.stage, self.stage.schedule
        last = {stage.axes.index(axis) for axis in self.vector if not axis.reduces}
        users = schedule.consumers(stage.tensor)
        return any(
            isinstance(inner, Apply)
            and inner.op is MOD
            and number not in last
            and not inner.variables.isdisjoint(read.indices[number - 1].variables)
            for read in (x for user in users for x in loads_of(user.body, stage.tensor))
            for number, inner in enumerate(read.indices)
            if number - 1 in last
        )

    def choose_layout(self) -> None:
        """Stores the vector axes innermost."""
        axes = self.stage.axes
        last = [axes.index(axis) for axis in self.vector if not axis.reduces]
        order = [*(number for number in range(len(axes)) if number not in last), *last]
        self.stage.transform_layout(lambda *indices: [indices[number] for number in order])
        role, row = self.accesses.role, [axes[number] for number in order[-1:]]
        # A long row is never merged with the next, so a gap between them costs nothing.
        is_alone = role.host and len(self.vector) == 1 and row and row[0] not in role.lengths
        if is_alone and row[0].extent.high > LONGEST_MERGED_ROW and self._has_only_rows(row[0]):
            self.stage.align_storage(self.accesses.target.lanes(self.stage.tensor.dtype))

    def _has_only_rows(self, row: Axis) -> bool:
        return all(x is row or x in self.accesses.role.lengths for x in self.accesses.spatial)

    def apply(self) -> Axis | None:
        """Schedules the stage. If it is host to producers, returns the loop to compute them at."""
        raise NotImplementedError

    def open_rows(self) -> tuple[list[Axis], dict[Axis, Axis]]:
        """A host's loops over blocks, and the loop inside a block for the axis that they cut."""
        role = self.accesses.role
        loops, inside = list(role.rows), {}
        if role.slides:
            loops[-1:] = self.stage.split(loops[-1], role.block, "shorten")
        elif role.block > 1 and role.rows[-1] in self.accesses.spatial:
            loops[-1], inside[role.rows[-1]] = self.stage.split(loops[-1], role.block, "shorten")
            if role.group > 1:
                loops[-1:] = self.stage.split(loops[-1], role.group, "shorten")
        self.stage.reorder(*loops, *(x for x in self.stage.loops if x not in loops))
        return loops, inside

    def sum_along_lanes(
        self, outer: Sequence[Axis], term: Axis, width: int, rows: Sequence[Axis], longest: int
    ) -> None:
        """Inside `outer`, each step of `rows` has a register, which takes `width` terms at once."""
        stage = self.stage
        vectors, lanes = stage.split(term, width)
        arrange(stage, [*outer, vectors, *rows, lanes])
        terms = sum_in_blocks(stage, [vectors], longest, levels=2)
        for axis in rows:
            stage.unroll(axis)
        stage.vectorize(lanes)
        stage.partition(terms[-1])

    def share(self, loops: Sequence[Axis]) -> None:
        role = self.accesses.role
        for loop in [] if role.host else loops[: len(loops) - (role.slides or role.group > 1)]:
            self.stage.parallel(loop)


def is_short(extent: Expr) -> bool:
    """A short axis, such as one over x, y and z, is written out inside all the others."""
    return isinstance(extent, Const) and 0 < extent.high <= _SHORT


def scattered_cycles(access: Access, axis: Axis, lanes: int) -> float:
    """What one element costs when a vector's lanes are not side by side in memory."""
    stride = access.distance(axis)
    is_shuffled = access.load and isinstance(access.strides[axis], Const) and stride <= lanes // 2
    return stride / lanes if is_shuffled else 1.0 if access.load else 1.5


def arrange(stage: Stage, loops: Sequence[Axis]) -> None:
    """Orders these loops, inside those that are left out, which are steps of a scan or run once."""
    # Axes whose order matters cannot be pulled apart, so one of those stays with its fellows.
    ordered = [axis for axis in stage.loops if axis.ordered and axis.reduces]
    inner = [x for axis in loops for x in (ordered if axis in ordered else [axis])]
    stage.reorder(*(axis for axis in stage.loops if axis not in inner), *dict.fromkeys(inner))


def keep_terms_inside(stage: Stage, row_loop: Axis) -> None:
    """A reduction loop of one step, left outside, would part the rest from the stage's guests."""
    outside = stage.loops[: stage.loops.index(row_loop) + 1]
    stage.reorder(*sorted(outside, key=lambda axis: axis.reduces))


def fuse_all(stage: Stage, axes: Sequence[Axis]) -> Axis:
    arrange(stage, axes)
    return reduce(stage.fuse, axes)


def sum_in_blocks(
    stage: Stage, loops: Sequence[Axis], longest: int, levels: int = _MOST_LEVELS
) -> list[Axis]:
    """Keeps a long float sum accurate, by adding only about `longest` terms into any accumulator.

    Returns the reduction loops that stand for `loops` afterwards.
    """
    reduction = stage.reduction
    if not (reduction and reduction.reducer is SUM and reduction.dtype.is_float):
        return list(loops)
    outer, inner, run = list(loops), list[Axis](), 1
    while outer and levels:
        axis = outer.pop()
        if isinstance(axis.extent, Const) and run * axis.extent.high <= 2 * longest:
            inner.insert(0, axis)
            run *= max(axis.extent.high, 1)
            continue
        if longest // run > 1:
            axis, part = stage.split(axis, longest // run, tail="shorten")
            inner.insert(0, part)
        stage.accumulate(inner[0])
        outer.append(axis)
        run, levels = 1, levels - 1
    return outer + inner


def evenly(length: Expr, most: int, multiple: int = 1) -> int:
    """A split factor of about `most`, or less, that leaves no short last piece."""
    if not isinstance(length, Const):
        return most
    total = max(length.high, 1)
    each = -(-total // -(-total // most))
    return min(-(-each // multiple) * multiple, total)
