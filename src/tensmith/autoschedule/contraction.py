"""Schedules a reduction that reuses what it reads, such as a matrix product or a convolution.

One axis, the columns, runs along the lanes, and what varies with it is packed into panels. The
axes that the panels do not depend on are the rows. A tile of rows by columns stays in registers
for the whole reduction, so each value that is loaded is used many times.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses, steps
from tensmith.autoschedule.dots import dot_for
from tensmith.autoschedule.plan import Plan, arrange, fuse_all, scattered_cycles, sum_in_blocks
from tensmith.autoschedule.steps import has_dots, needs_of
from tensmith.autoschedule.tiles import Tile, choose_tile
from tensmith.loops.bounds import estimate
from tensmith.loops.expr import ONE, Const, Dim, Expr
from tensmith.loops.polynomial import as_index, mul, product
from tensmith.schedule import Axis
from tensmith.target import CACHE_LINE

_LONGEST_SUM = 512
# What cache blocking assumes of a depth that is known only at the call.
_ASSUMED_DEPTH = 1024
# Rows to a block when producers are computed block by block, and panels are packed for each.
_MOST_HOSTED_ROWS = 132
_FEWEST_BLOCKS = 4
# A panel that comes from far away is worth fetching for this many rows, and for no fewer.
_BLOCK_ROWS = 264
_FEWEST_ROWS = 48
_FEWEST_PIECES = 8
# The cycles to pack one element: in vectors, and by transposing in registers.
_COPY_CYCLES = 0.12
_TRANSPOSE_CYCLES = 0.4
# How many steps of the reduction ahead a panel is brought into the first cache.
_NEAR_STEPS = 8
_MOST_OPERATIONS = 8


def plan_contraction(accesses: Accesses) -> Iterator[Plan]:
    """The last axes come first, so that they win ties."""
    itself = accesses.stage.definition.itself
    operands = [read for read in accesses.reads if read.in_reduction]
    # With more arithmetic than this to a term, loads are not what it waits for.
    is_light = accesses.reducing and (
        accesses.operations <= _MOST_OPERATIONS or has_dots(accesses.stage)
    )
    for column in reversed(accesses.spatial if is_light else []):
        panels = [read for read in operands if read.varies_with(column)]
        rows = [x for x in accesses.spatial if not any(read.varies_with(x) for read in panels)]
        is_plain = all(
            read.load and not read.load.can_fail and itself not in read.load.buffers
            for read in panels
        )
        if 0 < len(panels) < len(operands) and is_plain:
            yield Contraction(accesses, column, rows, panels)


class Contraction(Plan):
    def __init__(
        self, accesses: Accesses, column: Axis, rows: list[Axis], panels: list[Access]
    ) -> None:
        self.accesses = accesses
        self.column = column
        self.panels = panels
        self.scalars = [read for read in accesses.reads if read.in_reduction and read not in panels]
        self.tiled = accesses.by_distance(rows, self.scalars)
        self.terms = accesses.by_distance(accesses.reducing, self.scalars)
        self.outer = [x for x in accesses.spatial if x is not column and x not in rows]
        self.is_prepacked = all(read.is_constant for read in panels)
        self.lanes = accesses.lanes(column)
        self.item = accesses.target.vector_bytes // self.lanes
        # One instruction can do several steps, if their terms lie together in each row.
        is_dense = all(read.strides[self.terms[-1]] is ONE for read in self.scalars)
        self.dot = dot_for(accesses.stage, accesses.target, self.lanes) if is_dense else None
        self.item = self.item * len(panels) // (self.dot.length if self.dot else 1)
        self.is_inside = bool(accesses.role.rows or accesses.role.host)
        is_fixed = all(isinstance(axis.extent, Const) for axis in self.terms)
        self.depth = steps(self.terms) if is_fixed else max(steps(self.terms), _ASSUMED_DEPTH)

        depth, width = steps(self.terms), accesses.steps([*self.outer, column])
        each = self._tile(self.tiled).cycles
        each *= 1 / self.dot.length if self.dot else accesses.operations
        cycles = each * depth * accesses.steps(self.outer)
        # A block was cut to suit tiles of rows, not vectors.
        cycles *= 1.5 if column in accesses.role.lengths else 1
        cycles += depth * width * sum(map(self._packing_cycles, panels))
        for access in accesses.all:
            if not access.in_reduction and access.is_scattered_along(column):
                each = scattered_cycles(access, column, self.lanes)
                cycles += accesses.steps(accesses.spatial) * each
        cycles += depth * accesses.steps(self.outer + rows) * len(self._far_apart())

        # A host packs its panels again for each block of rows, and shares only the blocks.
        many = steps(self.outer + rows) >= _FEWEST_BLOCKS * _MOST_HOSTED_ROWS
        can_host = rows and many and not (self.is_prepacked or accesses.stage.definition.itself)
        super().__init__(accesses, [column], self.outer + self.tiled if can_host else [], cycles)
        fits = accesses.target.cache_bytes(2) // (4 * depth * self.item)
        most = max(min(fits // 12 * 12, _MOST_HOSTED_ROWS), _FEWEST_ROWS)
        self.block = _evenly(self.tiled[-1].extent, most, 12) if rows else 1

        is_small = depth * width * self.item <= accesses.target.cache_bytes(1) // 4
        self.starts_cheaply = is_small and len(rows) == 1 and isinstance(column.extent, Const)
        if len(rows) == 1 and isinstance(size := rows[0].extent, Dim) and not self.is_prepacked:
            is_square = any(axis.extent is size for axis in (column, *self.terms))
            self.needs_many = [] if is_square else [size]

    def _packing_cycles(self, read: Access) -> float:
        if read.is_constant or not read.is_scattered_along(self.column):
            return 0 if read.is_constant else _COPY_CYCLES
        if any(read.strides[axis] is ONE for axis in self.terms):
            return _TRANSPOSE_CYCLES
        return scattered_cycles(read, self.column, self.lanes)

    def _far_apart(self) -> list[Access]:
        """The operands that would miss in cache at each step, unless they are copied first."""
        accesses = self.accesses
        if not self.tiled:
            return []
        return [
            read
            for read in self.scalars
            if read.load and not read.load.can_fail and read.varies_with(self.tiled[-1])
            if accesses.stage.definition.itself not in read.load.buffers
            if read.distance(self.terms[-1]) * self.item >= 4 * CACHE_LINE
            if accesses.elements_of(read) <= 2 * estimate(product(read.load.buffer.dims))
            if accesses.elements_of(read) * self.item > accesses.target.cache_bytes(1)
        ]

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
        count, columns = product(map(self._extent, rows)), self._extent(self.column)
        spaced = 1 if any(axis in self.accesses.role.lengths for axis in rows) else spaced
        needs = needs_of(self.accesses, self.panels, self.lanes)
        return choose_tile(count, columns, spaced, self.lanes, self.accesses.target, needs)

    def _extent(self, axis: Axis) -> Expr:
        is_cut = axis in self.accesses.role.lengths and isinstance(axis.extent, Const)
        return as_index(self.accesses.steps([axis])) if is_cut else axis.extent

    def apply(self) -> Axis | None:
        stage, target = self.stage, self.accesses.target
        hosted, inside = self.open_rows()
        outer, terms = [inside.get(x, x) for x in self.outer], self.terms
        tile = self._tile(self.tiled)
        width = tile.vectors * self.lanes
        panel, columns = stage.split(inside.get(self.column, self.column), width)
        registers = list(stage.split(columns, self.lanes))
        rows_lead = not self.is_inside and self._rows_lead()
        blocks, tiles = list[Axis](), []
        if self.tiled:
            rows = fuse_all(stage, [inside.get(axis, axis) for axis in self.tiled])
            each_tile, row = stage.split(rows, tile.rows, tail="clamp")
            if not self.is_inside:
                height = self._block_height(steps([*outer, panel]), rows_lead=rows_lead)
                per_block = _evenly(each_tile.extent, max(height // tile.rows, 1))
                *blocks, each_tile = stage.split(each_tile, per_block, tail="shorten")
            tiles, registers = [each_tile], [row, *registers]
        arrange(stage, [*hosted, *outer, *blocks, panel, *tiles, *terms, *registers])
        if self.dot:
            words, each_part = stage.split(terms[-1], self.dot.length)
            stage.tensorize(each_part, self.dot)
            stage.partition(words)
            terms = [*terms[:-1], words]

        terms, fetched = sum_in_blocks(stage, terms, _LONGEST_SUM, levels=1), panel
        is_long = 3 * self.depth * width * self.item > target.cache_bytes(2)
        if tiles and stage.accumulating and is_long:
            # A whole panel would not stay in cache, so each part of it meets all the tiles in turn.
            cut = min(map(terms.index, stage.accumulating))
            stage.reorder(*terms[:cut], *tiles, *terms[cut:])
            fetched = terms[cut - 1]
        packs_each = self._stage_panels(tile, panel, fetched, terms[-1], rows_lead=rows_lead)
        shared = [*outer, *blocks, panel, *([] if packs_each or fetched is not panel else tiles)]
        if not self.is_inside:
            self._stage_rows(blocks[0] if rows_lead else None)

        for axis in registers[:-1]:
            stage.unroll(axis)
        stage.vectorize(registers[-1])
        self.share(hosted or shared)
        return hosted[-1] if hosted else None

    def _stage_panels(
        self, tile: Tile, panel: Axis, fetched: Axis, term: Axis, *, rows_lead: bool
    ) -> bool:
        """Packs and prefetches. Returns whether each panel is packed by the thread that uses it."""
        stage, width = self.stage, tile.vectors * self.lanes
        is_reused = self.is_prepacked or self._is_tall() or stage.definition.itself
        packs_once, packs_each = is_reused and not self.is_inside, False
        is_long = self.depth * width * self.item > self.accesses.target.cache_bytes(1)
        for read in self.panels:
            assert read.load
            if packs_once or self._is_worth_packing(read, tile, width):
                stage.pack(read.load, at=None if packs_once else panel)
                packs_each = not packs_once
                is_one_span = packs_once or read.distance(self.column) == steps(self.terms)
                is_read_once = (
                    self.is_prepacked and product(x.extent for x in self.tiled).high <= tile.rows
                )
                if is_one_span and not (self.is_inside or rows_lead or is_read_once):
                    stage.prefetch(read.load, fetched if packs_once else panel)
            if is_long and not self.is_inside:
                stage.prefetch(read.load, term, _NEAR_STEPS)
        return packs_each

    def _stage_rows(self, streamed: Axis | None) -> None:
        """`streamed` is the loop over blocks of rows, if those come from memory just once."""
        for read in self._far_apart() if steps([self.column]) > 4 * self.lanes else ():
            assert read.load
            self.stage.pack(read.load)
        for read in self.accesses.reads if len(self.terms) == 1 else ():
            along = self.terms[0] if read.in_reduction else self.column
            if (
                streamed
                and read.load
                and read.strides[along] is ONE
                and read.varies_with(self.tiled[-1])
            ):
                self.stage.prefetch(read.load, streamed)

    def _is_worth_packing(self, read: Access, tile: Tile, width: int) -> bool:
        """Not if whole vectors can be read where they are, and a copy would be used only once."""
        columns = self.column.extent
        is_whole = isinstance(columns, Const) and columns.high % width == 0
        is_whole = is_whole and self.column not in self.accesses.role.lengths
        if read.is_scattered_along(self.column) or self.dot or not is_whole:
            return True
        is_panel = read.distance(self.terms[-1]) == width and len(self.terms) == 1
        return not is_panel and product(x.extent for x in self.tiled).high > tile.rows

    def _is_tall(self) -> bool:
        return steps(self.tiled) > _BLOCK_ROWS

    def _rows_lead(self) -> bool:
        """Whether all the panels stay in the second cache, while many rows stream past them."""
        rows, columns, depth = steps(self.tiled), steps([self.column]), self.depth
        stay = 2 * depth * columns * self.item <= self.accesses.target.cache_bytes(2)
        return stay and rows > _BLOCK_ROWS and rows * (depth + columns) > 2 * depth * columns

    def _block_height(self, others: int, *, rows_lead: bool) -> int:
        """How many rows meet each panel before the next one is taken."""
        target, row_bytes = self.accesses.target, self.depth * self.item
        if rows_lead:
            return min(target.cache_bytes(1) // (2 * row_bytes), _BLOCK_ROWS)
        if self.is_prepacked or self._is_tall():
            return min(max(target.cache_bytes(2) // (2 * row_bytes), _BLOCK_ROWS // 2), _BLOCK_ROWS)
        # Each block packs the panels again, which pays only if the threads have too few to share.
        enough_pieces = max(steps(self.tiled) * others // _FEWEST_PIECES, _FEWEST_ROWS)
        has_enough = 2 * others >= _FEWEST_PIECES or not isinstance(self.column.extent, Const)
        return _BLOCK_ROWS if has_enough else enough_pieces


def _evenly(length: Expr, most: int, multiple: int = 1) -> int:
    """A split factor of about `most`, or less, that leaves no short last piece."""
    if not isinstance(length, Const):
        return most
    total = max(length.high, 1)
    each = -(-total // -(-total // most))
    return min(-(-each // multiple) * multiple, total)
