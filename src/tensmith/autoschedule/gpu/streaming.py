"""Schedules the stages that read each element about once. Neighbouring threads read neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.autoschedule.gpu.work import Work, count_of, is_fixed, power_of_two
from tensmith.autoschedule.plan import sum_in_blocks
from tensmith.gpus import MOST_THREADS, WARP
from tensmith.loops.expr import ONE, Const
from tensmith.schedule import Axis
from tensmith.te.scan import Scanned
from tensmith.te.scatter import Scattered

_THREADS = 256
_LEAST_THREADS = 128
# About so many threads keep one processor busy.
_BUSY_THREADS = 512
_MOST_UNROLLED = 16
# With this many elements each, a row's threads have enough loads under way.
_ELEMENTS_PER_THREAD = 16
_SHORTEST_ROW, _SHORTEST_REREAD_ROW = 4, 32
_LONGEST_RUN = 256
_SHORTEST_SHARED_COLUMN = 64


@dataclass(frozen=True)
class RowShape:
    """A block has so many `rows`, and a row so many `threads`, which each take vectors in turn."""

    rows: int
    threads: int
    width: int


def schedule_streaming(work: Work) -> None:
    definition = work.stage.definition
    if isinstance(definition, Scattered) or (
        isinstance(definition, Scanned) and not definition.mixes
    ):
        _one_thread_each(work)
    elif is_along_rows(work):
        shape = row_shape(work, work.spatial, work.reducing, work.width(work.reducing))
        along_row(work, open_rows(work, work.spatial, shape), work.reducing, shape)
    elif work.reducing:
        _across_columns(work)
    elif across := _turned_axis(work):
        _turning(work, across)
    elif work.spatial:
        vectors, lanes = work.in_vectors(work.spatial, _useful_width(work))
        work.arrange(_over_grid(work, vectors, _THREADS), lanes)


def _over_grid(work: Work, axis: Axis, threads: int) -> list[Axis]:
    block, thread = work.stage.split(axis, min(threads, max(axis.extent.high, 1)))
    work.stage.bind(block, "blockIdx.x")
    work.stage.bind(thread, "threadIdx.x")
    return [block, thread]


def _useful_width(work: Work) -> int:
    """A small tensor needs all the threads that it can get."""
    width = work.width(work.spatial)
    while (
        width > 1
        and is_fixed(work.spatial)
        and count_of(work.spatial) < width * WARP * work.processors
    ):
        width //= 2
    return width


def _one_thread_each(work: Work) -> None:
    """A thread takes all the steps, in order, that touch its elements."""
    if work.spatial:
        grid = _over_grid(work, work.fuse(work.spatial), _LEAST_THREADS)
        work.arrange([*grid, *(axis for axis in work.stage.loops if axis not in grid)])


def _turned_axis(work: Work) -> Axis | None:
    """The axis along which the largest operand is dense, if the result is dense along another."""
    for read in work.largest(work.accesses.reads) if len(work.spatial) > 1 else ():
        if read.is_scattered_along(work.spatial[-1]) and count_of(work.spatial[-1:]) >= 16:
            dense = (x for x in work.spatial if read.strides[x] is ONE and count_of([x]) >= 16)
            return next(dense, None)
    return None


def _turning(work: Work, across: Axis) -> None:
    """A warp covers 8 steps of `across` and 4 vectors, so it uses all of each 32-byte sector."""
    stage, last = work.stage, work.spatial[-1]
    others = [axis for axis in work.spatial if axis not in (across, last)]
    vectors, lanes = work.in_vectors([last], min(work.width([last]), 4))
    (column, x), (row, y) = stage.split(vectors, 4), stage.split(across, _THREADS // 4)
    block = work.fuse([*others, row, column])
    work.arrange([block, y, x], lanes)
    stage.bind(block, "blockIdx.x")
    stage.bind(y, "threadIdx.y")
    stage.bind(x, "threadIdx.x")


def is_along_rows(work: Work) -> bool:
    """Whether it is a reduction whose terms lie side by side, and those of two results do not."""
    if not work.stage.reduction or work.is_ordered or work.stage.definition.itself:
        return False
    reads = work.largest(work.terms)
    is_window = any(x.strides[axis] is ONE for x in reads for axis in work.spatial)
    is_dense = any(x.strides[work.reducing[-1]] is ONE for x in reads) or not work.spatial
    is_read_once = all(x.varies_with(axis) for x in reads for axis in work.spatial)
    shortest = _SHORTEST_ROW if is_read_once else _SHORTEST_REREAD_ROW
    return is_dense and not is_window and count_of(work.reducing) >= shortest


def row_shape(work: Work, rows: Sequence[Axis], columns: Sequence[Axis], width: int) -> RowShape:
    count = count_of(rows, 4096)
    if is_fixed(columns):
        vectors = -(-count_of(columns) // width)
        threads = power_of_two(max(count_of(columns) // _ELEMENTS_PER_THREAD, min(vectors, WARP)))
        while threads < vectors and count * threads < _BUSY_THREADS * work.processors // 8:
            threads *= 2
    else:
        threads = WARP if len(rows) > 1 and count >= 1024 else _THREADS
    threads = min(threads, MOST_THREADS)
    return RowShape(min(max(_LEAST_THREADS // threads, 1), count), threads, width)


def open_rows(work: Work, rows: Sequence[Axis], shape: RowShape) -> list[Axis]:
    """The loop over blocks, and that over a block's rows."""
    if not rows:
        return []
    block, row = work.stage.split(work.fuse(rows), shape.rows)
    work.stage.bind(block, "blockIdx.x")
    work.stage.bind(row, "threadIdx.y")
    return [block, row]


def along_row(work: Work, outer: Sequence[Axis], columns: Sequence[Axis], shape: RowShape) -> None:
    """Deals a row's elements, or its terms, out to its threads."""
    if not columns:
        work.arrange(outer)
        return
    stage = work.stage
    vectors, lanes = work.in_vectors(columns, 1 if stage.body.can_fail else shape.width)
    turn, thread = stage.split(vectors, shape.threads)
    work.arrange([*outer, thread, turn], lanes)
    stage.bind(thread, "threadIdx.x")
    if isinstance(turn.extent, Const) and turn.extent.high <= _MOST_UNROLLED:
        stage.unroll(turn)
    else:
        sum_in_blocks(stage, [turn], _LONGEST_RUN, levels=1)


def _column_shape(work: Work) -> tuple[int, int, int]:
    """A vector's lanes, the threads across the results, and those that share each one's terms."""
    results, terms = count_of(work.spatial, 4096), count_of(work.reducing)
    busy = _BUSY_THREADS * work.processors
    if work.is_ordered or terms < _SHORTEST_SHARED_COLUMN or results >= busy:
        return work.width(work.spatial) if results >= busy else 1, _LEAST_THREADS, 1
    width = work.width(work.spatial)
    across = min(power_of_two(-(-results // width)), WARP // 2)
    return width, across, min(_THREADS // across, WARP, power_of_two(terms // 8))


def blocks_across_columns(work: Work) -> int:
    """For such a reduction, if that does not depend on a size; otherwise 0."""
    if not (work.stage.reduction and is_fixed(work.spatial)) or is_along_rows(work):
        return 0
    width, across, _ = _column_shape(work)
    return -(-count_of(work.spatial) // (width * across))


def _across_columns(work: Work) -> None:
    stage, (width, across, down) = work.stage, _column_shape(work)
    grid, lanes, terms, shared = list[Axis](), list[Axis](), work.reducing, list[Axis]()
    if work.spatial:
        vectors, lanes = work.in_vectors(work.spatial, width)
        grid = _over_grid(work, vectors, across)
    if down > 1:
        turn, thread = stage.split(work.fuse(terms), down)
        terms, shared = [turn], [thread]
        stage.bind(thread, "threadIdx.y")
    work.arrange([*grid, *shared, *terms], lanes)
    if is_fixed(terms) and count_of(terms) <= _MOST_UNROLLED:
        for axis in terms:
            stage.unroll(axis)
    elif not work.is_ordered:
        sum_in_blocks(stage, terms, _LONGEST_RUN, levels=1)
