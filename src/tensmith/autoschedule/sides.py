"""The part that each axis and operand plays in a contraction, and the register tile that suits.

The columns run along the lanes, and what varies with them is packed into panels. The axes that the
panels do not depend on are the rows, and the other operands are read a scalar at a time.
"""

from __future__ import annotations

from tensmith.autoschedule.accesses import Access, Accesses, assumed_length
from tensmith.autoschedule.dots import dot_for
from tensmith.autoschedule.needs import has_dots, needs_of
from tensmith.autoschedule.tiles import Tile, choose_tile
from tensmith.concurrency import cached_property
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, Const, Expr
from tensmith.loops.polynomial import as_index, mul, product
from tensmith.schedule import Axis
from tensmith.target import CACHE_LINE


class Sides:
    """`tiled` are the rows that a tile spans, and `outer` the axes that are left."""

    def __init__(
        self, accesses: Accesses, columns: list[Axis], rows: list[Axis], panels: list[Access]
    ) -> None:
        self.accesses, self.panels = accesses, panels
        self.columns, self.column = columns, columns[-1]
        self.scalars = [read for read in accesses.reads if read.in_reduction and read not in panels]
        self.tiled = accesses.by_distance(rows, self.scalars)
        # A result that runs along the rows is stored by turning each tile in registers.
        write = accesses.write
        self.is_turned = bool(write and rows and write.strides[self.tiled[-1]] is ONE)
        if write and self.is_turned:
            self.tiled = accesses.adjoining(self.tiled[-1], rows, [write])
        self.outer = [x for x in accesses.spatial if x not in columns and x not in self.tiled]
        self.terms = accesses.by_distance(accesses.reducing, self.scalars)
        self.height, self.breadth = (product(x.extent for x in y) for y in (self.tiled, columns))
        self.depth = assumed_length(product(axis.extent for axis in self.terms))
        self.is_prepacked = all(read.is_constant for read in panels)
        self.lanes = accesses.lanes(self.column)
        # One instruction can do several steps, if their terms lie together in each row.
        is_dense = all(read.strides[self.terms[-1]] is ONE for read in self.scalars)
        self.dot = dot_for(accesses.stage, accesses.target, self.lanes) if is_dense else None
        # The bytes of panel for each column and term.
        self.item = accesses.target.vector_bytes // self.lanes * len(panels)
        self.item //= self.dot.length if self.dot else 1

    @property
    def width(self) -> int:
        """The columns to a panel."""
        return self.tile.vectors * self.lanes

    @cached_property
    def tile(self) -> Tile:
        rows = self.tiled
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
        count, columns = (product(map(self._extent, axes)) for axes in (rows, self.columns))
        spaced = 1 if any(axis in self.accesses.role.lengths for axis in rows) else spaced
        needs = needs_of(self.accesses, self.panels, self.lanes)
        return choose_tile(count, columns, spaced, self.lanes, self.accesses.target, needs)

    def _extent(self, axis: Axis) -> Expr:
        is_cut = axis in self.accesses.role.lengths and isinstance(axis.extent, Const)
        return as_index(self.accesses.steps([axis])) if is_cut else axis.extent

    def is_made_here(self, read: Access) -> bool:
        """Whether another stage computes it, and it is larger than any operand of scalars."""
        accesses = self.accesses
        is_largest = all(accesses.elements_of(read) > accesses.elements_of(x) for x in self.scalars)
        source = read.load and accesses.stage.schedule.stage_of(read.load.buffer)
        return bool(source) and is_largest and not read.is_constant

    def far_apart(self) -> list[Access]:
        """The operands that would miss in cache at each step, unless they are copied first."""
        accesses = self.accesses
        if not self.tiled or has_dots(accesses.stage):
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
