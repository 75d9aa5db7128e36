"""Keeps a contraction's operands near: its cache blocks, packed copies and prefetches."""

from __future__ import annotations

from tensmith.autoschedule.accesses import Access, assumed_length
from tensmith.autoschedule.sides import Sides
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE, Const
from tensmith.schedule import Axis
from tensmith.target import CACHE_LINE

_LONGEST_SUM = 512
# A chain of convolutions along one axis, as in a vocoder, can magnify rounding a hundredfold.
_LONGEST_WINDOW_SUM = 64
# A panel that comes from far away is worth fetching for this many rows, and for no fewer.
_BLOCK_ROWS = 264
_FEWEST_ROWS = 48
_FEWEST_PACKED_ROWS = 12
_OWN_ROWS = 66
# How many steps of the reduction ahead a panel is brought into the first cache.
_NEAR_STEPS = 8
# With this many columns to each term, writing the result takes longer than reading.
_SHALLOW = 8
# Rows are copied a scalar at a time, which only so many uses of each pay for.
_COLUMNS_TO_COPY_ROWS = 256


class Panels:
    """Panels are packed all at once, or else each by the thread that uses it, as it goes."""

    def __init__(self, sides: Sides) -> None:
        accesses = sides.accesses
        self.sides, self.stage, self.target = sides, accesses.stage, accesses.target
        self.is_inside = bool(accesses.role.rows or accesses.role.host)
        self.is_tall = steps(sides.tiled) > _BLOCK_ROWS
        self.rows_lead = not self.is_inside and self._rows_lead()
        # Then the result is what streams, and is best written a few whole rows at a time.
        self.writes_rows = self.rows_lead and self._is_shallow()
        is_reused = sides.is_prepacked or self.is_tall or self.rows_lead
        self.packs_once = bool(is_reused or self.stage.definition.itself) and not self.is_inside
        self.packed = [x for x in sides.panels if self.packs_once or self._is_worth_packing(x)]
        self.step_bytes = sides.width * sides.item
        # Strips of a matrix that lies far away are packed into the first cache, a few at a time.
        is_strips = not any(read.is_scattered_along(sides.column) for read in self.packed)
        self.in_strips = bool(self.packed) and is_strips and not (self.packs_once or self.is_inside)

    @property
    def longest_sum(self) -> int:
        fits = 2 * self.target.cache_bytes(1) // (3 * self.step_bytes)
        if self.in_strips:
            return min(max(fits, 1), _LONGEST_SUM)
        is_window = len(self.sides.terms) == 2 and not self.goes_in_parts
        return _LONGEST_WINDOW_SUM if is_window else _LONGEST_SUM

    @property
    def goes_in_parts(self) -> bool:
        """Whether each part of a panel meets all the tiles, since a whole one would leave cache."""
        return self.in_strips or 3 * self.sides.depth * self.step_bytes > self.target.cache_bytes(2)

    def block_height(self) -> int:
        """How many rows meet each panel before the next one is taken."""
        if self.writes_rows:
            return 1
        if self.rows_lead:
            return min(max(self._rows_in_half_of(1), _FEWEST_ROWS), _BLOCK_ROWS)
        return self._own_rows() or self._shared_rows()

    def pack(self, at: Axis | None) -> None:
        for read in self.packed:
            assert read.load
            self.stage.pack(read.load, at)

    def prefetch(self, ahead: Axis, term: Axis) -> None:
        """The panel that `ahead` comes to next, and what `term` needs in a few steps."""
        sides = self.sides
        is_read_once = sides.is_prepacked and sides.height.high <= sides.tile.rows
        is_long = sides.depth * self.step_bytes > self.target.cache_bytes(1)
        # With narrower vectors, the hints would take load slots that the tile needs.
        is_long &= self.target.vector_bytes >= CACHE_LINE
        # Reads of one tensor share a copy, and a step that has several is slow enough for the core
        # to fetch them by itself.
        firsts = {read.load.buffer: read for read in reversed(sides.panels) if read.load}
        is_long = is_long and len(firsts) == len(sides.panels)
        for read in reversed(firsts.values()):
            assert read.load
            is_one_span = self.packs_once or read.distance(sides.column) == steps(sides.terms)
            is_far = read in self.packed and not (self.rows_lead or is_read_once)
            if is_far and (is_one_span or self.in_strips):
                self.stage.prefetch(read.load, ahead)
            if is_long and not (self.in_strips or self.stage.kinds.get(term) == "unrolled"):
                self.stage.prefetch(read.load, term, _NEAR_STEPS)

    def stage_rows(self, block: Axis) -> None:
        sides = self.sides
        for read in sides.far_apart() if steps(sides.columns) >= _COLUMNS_TO_COPY_ROWS else ():
            assert read.load
            self.stage.pack(read.load)
        # Rows that lead come from memory just once.
        is_streamed = self.rows_lead and len(sides.terms) == 1 and not self.writes_rows
        for read in sides.accesses.reads if is_streamed else ():
            along = sides.terms[0] if read.in_reduction else sides.column
            is_even = sides.accesses.adjoining(sides.tiled[-1], sides.tiled, [read]) == sides.tiled
            is_span = is_even and read.strides[along] is ONE and read.varies_with(sides.tiled[-1])
            if read.load and is_span:
                self.stage.prefetch(read.load, block)

    def _rows_in_half_of(self, cache: int) -> int:
        return self.target.cache_bytes(cache) // (2 * self.sides.depth * self.sides.item)

    def _own_rows(self) -> int | None:
        """If all the panels stay near, each thread keeps to rows that it made and will read."""
        sides, tile = self.sides, self.sides.tile.rows
        if not (sides.is_prepacked and self._is_cheap_to_reread()) or self.goes_in_parts:
            return None
        if not isinstance(sides.height, Const):
            return _OWN_ROWS
        rows = sides.height.high
        threads = min(self.target.core_count, (rows + tile) // _OWN_ROWS)
        if threads < 2:
            return None
        blocks = threads * -(-rows // (threads * _BLOCK_ROWS))
        return -(-rows // blocks) + tile - 1

    def _shared_rows(self) -> int:
        """As many as pay for fetching a panel, but not so many that a thread is left idle."""
        sides, height, pieces = self.sides, _BLOCK_ROWS, self.target.pieces
        if self.packs_once:
            height = min(max(self._rows_in_half_of(2), _BLOCK_ROWS // 2), _BLOCK_ROWS)
        panels = -(-assumed_length(sides.breadth) // sides.width)
        others = sides.accesses.sure_steps(sides.outer) * panels
        if 2 * others >= pieces or (self.packs_once and not self.goes_in_parts):
            return height
        # The threads share only whole blocks, each of which packs or fetches the panels again.
        fewest = _FEWEST_PACKED_ROWS if self.packs_once else _FEWEST_ROWS
        return min(max(sides.accesses.sure_steps(sides.tiled) * others // pieces, fewest), height)

    def _is_worth_packing(self, read: Access) -> bool:
        """Not if its vectors can be read where they are, and a copy would be used only once."""
        sides = self.sides
        if read.is_scattered_along(sides.column) or sides.dot:
            return True
        is_whole = isinstance(sides.breadth, Const) and sides.breadth.high % sides.width == 0
        is_whole = is_whole and sides.accesses.role.lengths.keys().isdisjoint(sides.columns)
        if sides.height.high <= sides.tile.rows:
            return not (is_whole or self.target.has("avx512f"))
        # Only our own memory is sure to start on a cache line.
        is_ours = read.load and self.stage.schedule.stage_of(read.load.buffer)
        is_panel = read.distance(sides.terms[-1]) == sides.width and len(sides.terms) == 1
        return not (is_whole and is_ours and is_panel)

    def _is_cheap_to_reread(self) -> bool:
        """Whether the panels stay near. Narrow ones may be larger, since their rows cost more."""
        size = self.sides.depth * steps(self.sides.columns) * self.sides.item
        return size <= self.target.cache_bytes(2) * (4 if self.sides.dot else 0.5)

    def _is_shallow(self) -> bool:
        return _SHALLOW * self.sides.depth < assumed_length(self.sides.breadth)

    def _rows_lead(self) -> bool:
        """Whether all the panels stay in the second cache, while many rows stream past them."""
        sides = self.sides
        if not isinstance(sides.breadth, Const):
            return bool(sides.tiled) and not sides.outer and self._is_shallow()
        rows, columns, depth = steps(sides.tiled), sides.breadth.high, sides.depth
        size = depth * columns * sides.item
        if not isinstance(sides.height, Const) and size > self.target.cache_bytes(1):
            # The rows may turn out to be few, and then it is the panels that are waited for.
            return False
        stay = 2 * size <= self.target.cache_bytes(2)
        return stay and self.is_tall and rows * (depth + columns) > 2 * depth * columns
