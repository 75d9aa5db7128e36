"""Schedules a reduction that reuses what it reads, such as a matrix product or a convolution.

A tile of rows by columns stays in registers for the whole reduction, so each value that is loaded
is used many times.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses
from tensmith.autoschedule.needs import has_dots
from tensmith.autoschedule.panels import Panels
from tensmith.autoschedule.plan import (
    MOST_OPERATIONS,
    Plan,
    arrange,
    evenly,
    fuse_all,
    is_short,
    scattered_cycles,
    sum_in_blocks,
)
from tensmith.autoschedule.sides import Sides
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE, Const, Dim
from tensmith.loops.index import ceildiv
from tensmith.schedule import Axis

# Rows to a block when producers are computed block by block, and how many make that worthwhile.
_MOST_HOSTED_ROWS = 48
_FEWEST_HOSTED_ROWS = 24
_FEWEST_TO_HOST = 528
# The hosted rows that share one packing of the panels.
_GROUP_ROWS = 400
# The cycles to pack one element: in vectors, and by transposing in registers.
_COPY_CYCLES = 0.12
_TRANSPOSE_CYCLES = 0.4
# The cycles to write one element to memory, and read it back.
_STORED_CYCLES = 1.0


def plan_contraction(accesses: Accesses) -> Iterator[Plan]:
    """The last axes come first, so that they win ties."""
    itself = accesses.stage.definition.itself
    operands = [read for read in accesses.reads if read.in_reduction]
    is_light = accesses.reducing and (
        accesses.operations <= MOST_OPERATIONS or has_dots(accesses.stage)
    )
    for column in reversed(accesses.spatial if is_light else []):
        panels = [read for read in operands if read.varies_with(column)]
        rows = [x for x in accesses.spatial if not any(read.varies_with(x) for read in panels)]
        is_plain = all(
            read.load and not read.load.can_fail and itself not in read.load.buffers
            for read in panels
        )
        if 0 < len(panels) < len(operands) and is_plain:
            columns = accesses.adjoining(column, [x for x in accesses.spatial if x not in rows])
            yield Contraction(Sides(accesses, columns, rows, panels))


class Contraction(Plan):
    def __init__(self, sides: Sides) -> None:
        self.sides, accesses, rows = sides, sides.accesses, sides.tiled
        # A host packs its panels again for each group of blocks, and shares only the groups.
        many = steps(sides.outer + rows) >= _FEWEST_TO_HOST
        can_host = rows and many and not (sides.is_prepacked or accesses.stage.definition.itself)
        super().__init__(
            accesses, sides.columns, sides.outer + rows if can_host else [], _cycles(sides)
        )
        self.block = 1
        if rows:
            fits = accesses.target.cache_bytes(2) // (4 * sides.depth * sides.item)
            each = accesses.sure_steps(sides.outer + rows) // accesses.target.pieces
            most = max(min(min(fits, each) // 12 * 12, _MOST_HOSTED_ROWS), _FEWEST_HOSTED_ROWS)
            self.block = evenly(rows[-1].extent, most, 12)
            blocks = max(min(each, _GROUP_ROWS) // self.block, 1)
            self.group = evenly(ceildiv(rows[-1].extent, self.block), blocks)

        panel_bytes = steps(sides.terms) * accesses.steps(sides.outer + sides.columns) * sides.item
        is_small = panel_bytes <= accesses.target.cache_bytes(1) // 4
        self.stands_alone = sides.is_prepacked and not is_small
        self.starts_cheaply = is_small and len(rows) == 1 and isinstance(sides.breadth, Const)
        if len(rows) == 1 and isinstance(size := rows[0].extent, Dim) and not sides.is_prepacked:
            is_square = any(axis.extent is size for axis in (*sides.columns, *sides.terms))
            self.needs_many = [] if is_square else [size]

    def apply(self) -> Axis | None:
        stage, sides, role = self.stage, self.sides, self.accesses.role
        panels = Panels(sides)
        hosted, inside = self.open_rows()
        outer, columns, rows = (
            [inside.get(axis, axis) for axis in axes]
            for axes in (sides.outer, sides.columns, sides.tiled)
        )
        panel, across = stage.split(fuse_all(stage, columns), sides.width)
        registers = list(stage.split(across, sides.lanes))
        blocks, tiles = list[Axis](), []
        if rows:
            each_tile, row = stage.split(fuse_all(stage, rows), sides.tile.rows, tail="clamp")
            if not panels.is_inside:
                height = panels.block_height()
                per_block = evenly(each_tile.extent, max(height // sides.tile.rows, 1))
                *blocks, each_tile = stage.split(each_tile, per_block, tail="shorten")
            tiles, registers = [each_tile], [row, *registers]
        arrange(stage, [*hosted, *outer, *blocks, panel, *tiles, *sides.terms, *registers])
        terms, part = sum_in_blocks(stage, self._take_words(), panels.longest_sum, levels=1), panel
        if tiles and stage.accumulating and panels.goes_in_parts:
            cut = min(map(terms.index, stage.accumulating))
            stage.reorder(*terms[:cut], *tiles, *terms[cut:])
            part = terms[cut - 1]
        window = [x for x in terms[-2:] if is_short(x.extent) and x not in stage.accumulating]
        if len(terms) > 1 and window[-1:] == terms[-1:]:
            # Steps along the tile would share values, which would need registers of their own.
            stage.reorder(*reversed(window))
            terms[-len(window) :] = window[::-1]
            stage.unroll(terms[-1])

        packed_at = None if panels.packs_once else part if panels.in_strips else panel
        # Panels that change from one block of rows to the next may be what the guests make.
        is_shared = not any(x.varies_with(row) for x in sides.panels for row in role.rows[-1:])
        if is_shared and (role.group > 1 or role.is_grouped):
            packed_at = hosted[-2] if role.group > 1 else None
        panels.pack(packed_at)
        if not panels.is_inside:
            panels.prefetch(packed_at or part, terms[-1])
            for block in blocks:
                panels.stage_rows(block)

        for axis in registers[:-1]:
            stage.unroll(axis)
        stage.vectorize(registers[-1])
        shares_tiles = part is panel and (panels.packs_once or not panels.packed)
        within = [] if panels.writes_rows else [panel, *tiles * shares_tiles]
        self.share(hosted or [*outer, *blocks, *within])
        return hosted[-1] if hosted else None

    def _take_words(self) -> list[Axis]:
        """The reduction's loops, once a dot-product instruction has taken the innermost steps."""
        *others, last = self.sides.terms
        if dot := self.sides.dot:
            last, each_part = self.stage.split(last, dot.length)
            self.stage.tensorize(each_part, dot)
            self.stage.partition(last)
        return [*others, last]


def _cycles(sides: Sides) -> float:
    accesses, depth = sides.accesses, steps(sides.terms)
    each = sides.tile.cycles * (1 / sides.dot.length if sides.dot else accesses.operations)
    # Most of a run of dot products is unpacking, which the rows of a tile share.
    each /= sides.tile.rows if has_dots(accesses.stage) else 1
    cycles = each * depth * accesses.steps(sides.outer)
    # A block was cut to suit tiles of rows, not vectors.
    cycles *= 1.5 if sides.column in accesses.role.lengths else 1
    # A width that only the call knows may turn out to fill few lanes.
    cycles *= 1 if isinstance(sides.breadth, Const) else 1.25
    packing = sum(_packing_cycles(sides, read) for read in sides.panels)
    cycles += depth * accesses.steps(sides.outer + sides.columns) * packing
    # What is computed here could be made block by block if it lay along the rows instead.
    cycles += _STORED_CYCLES * sum(
        map(accesses.elements_of, filter(sides.is_made_here, sides.panels))
    )
    for access in accesses.all:
        if not access.in_reduction and access.is_scattered_along(sides.column):
            each = scattered_cycles(access, sides.column, sides.lanes)
            is_turned = sides.is_turned and access.strides[sides.tiled[-1]] is ONE
            cycles += accesses.steps(accesses.spatial) * (_TRANSPOSE_CYCLES if is_turned else each)
    return cycles + depth * accesses.steps(sides.outer + sides.tiled) * len(sides.far_apart())


def _packing_cycles(sides: Sides, read: Access) -> float:
    if read.is_constant or not read.is_scattered_along(sides.column):
        return 0 if read.is_constant else _COPY_CYCLES
    along = [axis for axis in sides.terms if read.strides[axis] is ONE]
    if along and (len(sides.terms) == 1 or steps(along) >= sides.lanes):
        return _TRANSPOSE_CYCLES
    return scattered_cycles(read, sides.column, sides.lanes)
