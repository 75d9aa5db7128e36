"""Schedules a sum of products that reuses both its factors: a matrix product or a convolution.

A block keeps a tile of results in its threads' registers. It takes the terms a slice at a time,
through a ring of tiles in shared memory that are filled some steps ahead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from tensmith.autoschedule.accesses import Access
from tensmith.autoschedule.gpu.work import Work, count_of, is_fixed, power_of_two
from tensmith.gpus import WIDEST_ACCESS
from tensmith.loops.expr import ONE, Load
from tensmith.loops.halves import unwidened
from tensmith.loops.stmt import MATRIX_SHAPE, GridAxis
from tensmith.loops.walk import find
from tensmith.schedule import Axis, Stage
from tensmith.te.matrices import MatrixIntrinsic, mma_bf16, mma_f16
from tensmith.te.tensor import Tensor

_FEWEST_ROWS, _FEWEST_TERMS = 4, 8
_MOST_STAGES = 4
_VECTOR = 4


@dataclass(frozen=True)
class Sides:
    """One factor varies with the `rows`, the other with the `columns`; the rest is the `batch`."""

    batch: list[Axis]
    rows: list[Axis]
    columns: list[Axis]
    depth: list[Axis]
    # The largest read of the rows' factor, and of the columns'.
    reads: tuple[Access, Access]

    def turned(self) -> Sides:
        return replace(self, rows=self.columns, columns=self.rows, reads=self.reads[::-1])

    def order_after_weights(self) -> list[Axis]:
        """The next such stage will sum over the axes that these weights bring."""
        left, right = (read.is_constant for read in self.reads)
        sides = self.turned() if left else self
        return [*sides.batch, *sides.rows, *sides.columns] if left != right else []


@dataclass(frozen=True)
class Tile:
    """A block's results, and those of one thread, or of one warp if it uses tensor cores.

    `speed` is the share of a processor's peak that the shape allows, from its reads per product.
    """

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    speed: float

    def blocks(self, work: Work, sides: Sides) -> int:
        is_open = not (sides.batch or is_fixed(sides.rows) or is_fixed(sides.columns))
        rows, columns = (count_of(x, 2048 if is_open else 256) for x in (sides.rows, sides.columns))
        return count_of(sides.batch, 8) * -(-rows // self.rows) * -(-columns // self.columns)


ROW_TILE = Tile(32, 64, 4, 4, 0.5)
ROW_TILE_ON_CORES = Tile(32, 64, 16, 32, 0.3)
_TILES = (
    Tile(128, 128, 8, 8, 0.85),
    Tile(64, 64, 8, 4, 0.65),
    ROW_TILE,
    Tile(16, 64, 2, 4, 0.3),
    Tile(64, 16, 2, 4, 0.3),
)
_TILES_ON_CORES = (
    Tile(128, 256, 64, 64, 0.95),
    Tile(128, 128, 64, 64, 0.9),
    Tile(64, 128, 32, 64, 0.65),
    Tile(64, 64, 32, 32, 0.5),
    ROW_TILE_ON_CORES,
    Tile(16, 64, 16, 16, 0.2),
    Tile(64, 16, 16, 16, 0.2),
)


def sides_of(work: Work) -> Sides | None:
    """The result is dense along the columns, if it is along either side."""
    reduction, stage = work.stage.reduction, work.stage
    if not (reduction and reduction.is_sum_of_products) or stage.definition.itself:
        return None
    owners = {
        x: [stage.variables[x] in term.variables for term in reduction.terms] for x in work.spatial
    }
    rows, columns = (
        [x for x in owners if owners[x] == own] for own in ([True, False], [False, True])
    )
    loads = [find(term, Load) for term in reduction.terms]
    reads = [x for own in loads for x in work.largest([x for x in work.terms if x.load in own])]
    is_reused = min(count_of(rows), count_of(columns)) >= _FEWEST_ROWS and len(reads) == 2
    if not is_reused or count_of(work.reducing) < _FEWEST_TERMS:
        return None
    if any(stage.variables[axis] in reduction.condition.variables for axis in (*rows, *columns)):
        return None
    batch = [axis for axis in work.spatial if axis not in (*rows, *columns)]
    sides = Sides(batch, rows, columns, work.reducing, (reads[0], reads[1]))
    last = [axis for axis in work.spatial if axis not in batch][-1]
    return sides.turned() if last in rows else sides


def lay_out_weights(work: Work) -> None:
    """Weights that are dense neither along the terms nor along their side are reordered once."""
    sides, stage = sides_of(work), work.stage
    for read, side in zip(sides.reads, (sides.rows, sides.columns), strict=True) if sides else ():
        assert sides
        assert read.load
        is_dense = read.strides[side[-1]] is ONE or read.strides[sides.depth[-1]] is ONE
        if read.is_constant and not is_dense and isinstance(read.load.buffer, Tensor):
            ranks = {
                stage.variables[x]: n for n, x in enumerate((*sides.batch, *sides.depth, *side))
            }
            keys = [
                max((n for x, n in ranks.items() if x in i.variables), default=-1)
                for i in read.load.indices
            ]
            order = sorted(range(len(keys)), key=keys.__getitem__)
            source = stage.schedule[read.load.buffer]
            if not isinstance(source, Stage) or len(source.tensor.family) == 1:
                source.cache_read("global", [stage], lambda *i, order=order: [i[n] for n in order])


def intrinsic_for(work: Work) -> MatrixIntrinsic | None:
    reduction = work.stage.reduction
    return next((x for x in (mma_f16, mma_bf16) if reduction and x.matches(reduction)), None)


def best_tile(work: Work, sides: Sides) -> Tile:
    """The processors take the blocks in waves, and the last wave may leave many idle."""

    def time(tile: Tile) -> float:
        return (
            -(-tile.blocks(work, sides) // work.processors) * tile.rows * tile.columns / tile.speed
        )

    assert work.stage.reduction
    # Wider sums would not fit in a thread's registers.
    plain = _TILES[2:] if work.stage.reduction.dtype.bytes > 4 else _TILES
    return min(_TILES_ON_CORES if intrinsic_for(work) else plain, key=time)


def schedule_tiles(work: Work, sides: Sides, tile: Tile) -> None:
    block_rows, block_columns, inner = cut_tiles(work, sides, tile)
    batch = [work.fuse(sides.batch)] if sides.batch else []
    grid = [*batch, block_rows, block_columns]
    for axis, to in zip(reversed(grid), get_args(GridAxis), strict=False):
        work.stage.bind(axis, to)
    fill_tile(work, sides, tile, grid, inner, work.gpu.shared_bytes)


def cut_tiles(work: Work, sides: Sides, tile: Tile) -> tuple[Axis, Axis, tuple[Axis, Axis]]:
    """The loops over tiles, and those over one tile's rows and columns."""
    outer_rows, rows = work.stage.split(work.fuse(sides.rows), tile.rows)
    outer_columns, columns = work.stage.split(work.fuse(sides.columns), tile.columns)
    return outer_rows, outer_columns, (rows, columns)


def fill_tile(
    work: Work, sides: Sides, tile: Tile, outer: Sequence[Axis], inner: tuple[Axis, Axis], room: int
) -> None:
    """Schedules the loops inside one tile, whose ring may take `room` bytes of shared memory."""
    stage, intrinsic = work.stage, intrinsic_for(work)
    assert stage.reduction
    item = max(unwidened(term).dtype.bytes for term in stage.reduction.terms)
    # Two blocks to a processor cover each other's barriers, unless one fills its registers.
    room //= 1 if tile.rows * tile.columns > 128 * 128 else 2

    def stages_for(depth: int) -> int:
        return room // ((tile.rows + tile.columns) * (depth * item + WIDEST_ACCESS))

    depth = (64 if stages_for(64) >= 3 else 32) if intrinsic else 16
    depth = min(depth, max(power_of_two(count_of(sides.depth)), 16 if intrinsic else _FEWEST_TERMS))
    slices, terms = stage.split(work.fuse(sides.depth), depth)
    if intrinsic:
        _on_tensor_cores(work, tile, [*outer, slices], inner, terms, intrinsic)
    else:
        _on_threads(work, sides, tile, [*outer, slices], inner, terms)
    stage.share_operands(slices)
    if (stages := min(stages_for(depth), _MOST_STAGES, slices.extent.high)) > 1:
        stage.pipeline(slices, stages)


def _on_tensor_cores(
    work: Work,
    tile: Tile,
    outer: Sequence[Axis],
    inner: tuple[Axis, Axis],
    terms: Axis,
    intrinsic: MatrixIntrinsic,
) -> None:
    stage = work.stage
    warp_row, rows = stage.split(inner[0], tile.own_rows)
    warp_column, columns = stage.split(inner[1], tile.own_columns)
    (down, m), (across, n), (along, k) = map(
        stage.split, (rows, columns, terms), MATRIX_SHAPE.values()
    )
    work.arrange([*outer, warp_row, warp_column, along, down, across, m, n, k])
    stage.bind(warp_row, "threadIdx.z")
    stage.bind(warp_column, "threadIdx.y")
    for axis in (along, down, across):
        stage.unroll(axis)
    stage.tensorize(m, intrinsic)


def _on_threads(
    work: Work,
    sides: Sides,
    tile: Tile,
    outer: Sequence[Axis],
    inner: tuple[Axis, Axis],
    terms: Axis,
) -> None:
    """Neighbouring threads read neighbouring vectors of the columns' tile, or neighbouring rows."""
    stage, read = work.stage, sides.reads[1]
    y, rows = stage.split(inner[0], tile.own_rows)
    vectors, lanes = inner[1], list[Axis]()
    if read.distance(sides.columns[-1]) <= read.distance(sides.depth[-1]):
        vectors, *lanes = stage.split(vectors, _VECTOR)
    columns, x = stage.split(vectors, tile.columns // tile.own_columns)
    groups, group = stage.split(terms, _VECTOR if tile.own_columns > _VECTOR else _FEWEST_TERMS)
    work.arrange([*outer, y, x, groups, group, rows, columns], lanes)
    stage.bind(y, "threadIdx.y")
    stage.bind(x, "threadIdx.x")
    for axis in (group, rows, columns):
        stage.unroll(axis)
