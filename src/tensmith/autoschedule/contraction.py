"""Schedules a reduction that reuses what it reads, such as a matrix product or a convolution.

One axis, the columns, runs along the lanes, and what varies with it is packed into panels. The
axes that the panels do not depend on are the rows. A tile of rows by columns stays in registers
for the whole reduction, so each value that is loaded is used many times.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses, steps
from tensmith.autoschedule.plan import SCATTERED_CYCLES, Plan, arrange, fuse_all, sum_in_blocks
from tensmith.autoschedule.tiles import Tile, choose_tile
from tensmith.loops.expr import Const
from tensmith.loops.polynomial import mul, product
from tensmith.schedule import Axis

_LONGEST_SUM = 512
# What cache blocking assumes of a depth that is known only at the call.
_ASSUMED_DEPTH = 1024
# Rows to a block when producers are computed block by block, and panels are packed for each.
_HOSTED_ROWS = 128
_FEWEST_BLOCKS = 4


def plan_contraction(accesses: Accesses) -> Iterator[Plan]:
    """The last axes come first, so that they win ties."""
    itself = accesses.stage.definition.itself
    operands = [read for read in accesses.reads if read.in_reduction]
    for column in reversed(accesses.spatial if accesses.reducing else []):
        panels = [read for read in operands if read.varies_with(column)]
        rows = [x for x in accesses.spatial if not any(read.varies_with(x) for read in panels)]
        is_plain = all(
            read.load and not read.load.can_fail and itself not in read.load.buffers
            for read in panels
        )
        if 0 < len(panels) < len(operands) and is_plain:
            yield Contraction(accesses, column, rows, panels)


class Contraction(Plan):
    takes_blocks_of_rows = True

    def __init__(
        self, accesses: Accesses, column: Axis, rows: list[Axis], panels: list[Access]
    ) -> None:
        self.accesses = accesses
        self.column = column
        self.panels = panels
        self.scalars = [read for read in accesses.reads if read.in_reduction and read not in panels]
        self.tiled = accesses.by_distance(rows, self.scalars)
        self.outer = [x for x in accesses.spatial if x is not column and x not in rows]
        self.is_prepacked = all(read.is_constant for read in panels)
        self.lanes = accesses.lanes(column)

        depth, width = steps(accesses.reducing), steps([*self.outer, column])
        cycles = self._tile(self.tiled).cycles * depth * steps(self.outer)
        for read in panels:
            if not read.is_constant:
                each = SCATTERED_CYCLES if read.is_scattered_along(column) else 2 / self.lanes
                cycles += depth * width * each
        for access in accesses.all:
            if not access.in_reduction and access.is_scattered_along(column):
                cycles += steps(accesses.spatial) * SCATTERED_CYCLES
        # A host packs its panels again for each block of rows, and shares only the blocks.
        can_host = (
            not self.is_prepacked and steps(self.outer + rows) >= _FEWEST_BLOCKS * _HOSTED_ROWS
        )
        super().__init__(accesses, [column], self.outer + rows if can_host else [], cycles)

    def _tile(self, rows: list[Axis]) -> Tile:
        # Rows that are evenly spaced in memory share one address register.
        spaced = 1
        for number, axis in reversed(list(enumerate(rows))):
            strides = [read.strides[axis] for read in self.scalars]
            if not all(isinstance(size, Const) for size in (axis.extent, *strides)):
                break
            if any(
                read.strides[axis] is not mul(read.strides[inner] or 0, inner.extent)
                for read in self.scalars
                for inner in rows[number + 1 : number + 2]
            ):
                break
            spaced *= axis.extent.high
        count = product(axis.extent for axis in rows)
        return choose_tile(count, self.column.extent, spaced, self.lanes, self.accesses.target)

    def apply(self, is_nested: bool, is_host: bool) -> Axis | None:
        stage, target = self.stage, self.accesses.target
        outer, tiled = list(self.outer), self.tiled
        if is_host:
            # Producers are computed a rectangle at a time, which a fused axis would not give.
            outer, tiled = outer + tiled[:-1], tiled[-1:]
        tile = self._tile(tiled)
        terms = self.accesses.by_distance(self.accesses.reducing, self.scalars)
        item = stage.tensor.dtype.bytes
        is_fixed = all(isinstance(axis.extent, Const) for axis in terms)
        depth = steps(terms) if is_fixed else max(steps(terms), _ASSUMED_DEPTH)

        panel, width = stage.split(self.column, tile.vectors * self.lanes)
        registers = list(stage.split(width, self.lanes))
        blocks: list[Axis] = []
        tiles = []
        if tiled:
            rows = fuse_all(stage, tiled)
            if is_host:
                *blocks, rows = stage.split(rows, _HOSTED_ROWS, tail="shorten")
            tile_index, row = stage.split(rows, tile.rows, tail="clamp")
            if not (is_host or is_nested):
                per_block = _evenly(
                    tile_index, max(self._block_height(depth, item) // tile.rows, 1)
                )
                *blocks, tile_index = stage.split(tile_index, per_block, tail="shorten")
            tiles, registers = [tile_index], [row, *registers]
        arrange(stage, [*outer, *blocks, panel, *tiles, *terms, *registers])
        terms = sum_in_blocks(stage, terms, _LONGEST_SUM, levels=1)

        shared = [*outer, *blocks, panel, *tiles]
        if (
            depth * tile.vectors * target.vector_bytes > target.cache_bytes(2)
            and stage.accumulating
        ):
            # A whole panel would not stay in cache, so each part of it meets all the tiles in turn.
            cut = min(map(terms.index, stage.accumulating))
            stage.reorder(*terms[:cut], *tiles, *terms[cut:])
            shared = [*outer, *blocks, panel]
        one_block = not blocks or blocks[0].extent.high <= 1
        packs_locally = (
            is_nested
            or is_host
            or (one_block and not (self.is_prepacked or stage.definition.itself))
        )
        if packs_locally:
            shared = [*outer, *blocks, *([] if is_host else [panel])]
        for read in self.panels:
            assert read.load
            stage.pack(read.load, at=panel if packs_locally else None)
            if not packs_locally:
                stage.prefetch(read.load, panel)
        for axis in registers[:-1]:
            stage.unroll(axis)
        stage.vectorize(registers[-1])
        for axis in [] if is_nested else shared:
            stage.parallel(axis)
        return shared[-1] if is_host else None

    def _block_height(self, depth: int, item: int) -> int:
        """How many rows meet each panel before the next one is taken."""
        target = self.accesses.target
        all_panels = depth * self.column.extent.high * item
        # If all the panels stay in the second cache, a block of rows can stay in the first.
        level = 1 if all_panels <= target.cache_bytes(2) // 2 else 2
        return target.cache_bytes(level) // 2 // (depth * item)


def _evenly(axis: Axis, most: int) -> int:
    """A split factor of at most `most` that leaves no short last piece."""
    if not isinstance(axis.extent, Const):
        return most
    length = max(axis.extent.high, 1)
    return -(-length // -(-length // most))
