"""Schedules a thin product along its reduction, so that the large operand is read where it lies.

A tile of results takes a register each, whose lanes are added up at the end. That suits a matrix
that is met by a few vectors, where packing it would cost as much as the arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses
from tensmith.autoschedule.plan import FOLD_CYCLES, MOST_OPERATIONS, Plan, fuse_all
from tensmith.autoschedule.tiles import choose_inner_tile
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import product
from tensmith.schedule import Axis

_LONGEST_SUM = 256


def plan_inner_products(accesses: Accesses) -> Iterator[Plan]:
    operands = [read for read in accesses.reads if read.in_reduction]
    is_plain = all(read.load and not read.load.can_fail for read in operands)
    role, stage = accesses.role, accesses.stage
    if len(operands) != 2 or len(accesses.reducing) != 1 or not is_plain:
        return
    if role.host or role.rows or stage.definition.itself or accesses.operations > MOST_OPERATIONS:
        return
    (term,) = accesses.reducing
    small, large = sorted(operands, key=accesses.elements_of)
    rows = [axis for axis in accesses.spatial if not small.varies_with(axis)]
    columns = [
        axis for axis in accesses.spatial if not large.varies_with(axis) and axis not in rows
    ]
    is_along = large.strides[term] is ONE and small.varies_with(term) and not term.ordered
    # The small operand is read again for each tile of rows.
    stays = 2 * steps([*columns, term]) * stage.tensor.dtype.bytes <= accesses.target.cache_bytes(2)
    # What is computed here is better made a block at a time, inside a tiled product.
    is_given = large.load and not stage.schedule.stage_of(large.load.buffer)
    if rows and is_along and stays and (is_given or not columns) and not large.is_constant:
        yield InnerProducts(accesses, rows, columns, large, small)


class InnerProducts(Plan):
    """`tiled` are the axes of the `large` operand alone, and `columns` those of the `small` one."""

    def __init__(
        self,
        accesses: Accesses,
        rows: list[Axis],
        columns: list[Axis],
        large: Access,
        small: Access,
    ) -> None:
        (self.term,) = accesses.reducing
        self.tiled, self.columns = accesses.by_distance(rows, [large]), columns
        self.large, self.small = large, small
        self.outer = [axis for axis in accesses.spatial if axis not in (*rows, *columns)]
        self.lanes = accesses.lanes(self.term)
        height, breadth = (product(axis.extent for axis in side) for side in (rows, columns))
        self.tile = choose_inner_tile(height, breadth, accesses.target)
        vectors = -(-steps([self.term]) // self.lanes)
        cycles = self.tile.cycles * accesses.operations * vectors * steps(self.outer)
        cycles += FOLD_CYCLES * steps(accesses.spatial) + accesses.elements_of(small)
        super().__init__(accesses, [self.term], [], cycles)

    def apply(self) -> Axis | None:
        stage, tiles, registers = self.stage, [], []
        for side, size in ((self.tiled, self.tile.rows), (self.columns, self.tile.vectors)):
            if side:
                each_tile, inside = stage.split(fuse_all(stage, side), size, tail="clamp")
                tiles.append(each_tile)
                registers.append(inside)
        self.sum_along_lanes([*self.outer, *tiles], self.term, self.lanes, registers, _LONGEST_SUM)
        if self.small.load and (self.columns or self.small.is_scattered_along(self.term)):
            stage.pack(self.small.load)
        if self.large.load and steps(self.columns) > self.tile.vectors:
            stage.prefetch(self.large.load, tiles[0])
        self.share([*self.outer, tiles[0]])
        return None
