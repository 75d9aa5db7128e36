"""Schedules a stage that streams through data: one axis along the lanes, the rest on threads."""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses
from tensmith.autoschedule.fetching import fetch_ahead, fetch_next_block, fetch_result
from tensmith.autoschedule.plan import (
    FOLD_CYCLES,
    Plan,
    arrange,
    fuse_all,
    is_short,
    scattered_cycles,
    sum_in_blocks,
)
from tensmith.loops.estimates import steps
from tensmith.loops.expr import ONE, ZERO, Const, Var
from tensmith.loops.index import mod
from tensmith.loops.passes.vectorize import MOST_TRANSPOSED
from tensmith.loops.polynomial import product
from tensmith.schedule import Axis
from tensmith.te.scan import Scanned

# The cycles for one element to be transposed in registers, and for a vector to be loaded or stored.
_TRANSPOSE_CYCLES = 0.3
_MOVE_CYCLES = 0.5
_LONGEST_SUM = 16
# A longer row is shared between threads in pieces of this many elements.
_PIECE = 4096
# A reduction of no more steps than this, such as a pooling window, is written out.
_MOST_UNROLLED = 25
_SIDE_BY_SIDE = 4
# A transposition goes square by square, each this many register tiles across.
_TILES_PER_SQUARE = 4
# A tile repeats its arithmetic for each row. More than this compiles slowly, for little.
_MOST_TRANSPOSED_WORK = 96
# The bytes of a row that a scan takes through all its steps at a time.
_SCANNED_BYTES = 1024


def plan_streaming(accesses: Accesses) -> Iterator[Plan]:
    """The last axes come first, so that they win ties."""
    axes = [*reversed(accesses.spatial), *(x for x in reversed(accesses.reducing) if not x.ordered)]
    runs = [
        accesses.adjoining(axis, accesses.reducing if axis.reduces else accesses.spatial)
        for axis in axes
    ]
    for run in runs:
        yield Streaming(accesses, run)
    if not axes:
        yield AsWritten(accesses, [], [], 0)
    if accesses.stage.reduction or accesses.stage.definition.itself:
        return
    if accesses.operations > _MOST_TRANSPOSED_WORK:
        return
    for run in runs:
        lanes = min(accesses.lanes(run[-1]), MOST_TRANSPOSED)
        turned = [x for x in accesses.reads if x.is_scattered_along(run[-1])]
        for across in runs:
            is_full = lanes <= min(accesses.steps(run), accesses.steps(across))
            is_apart = set(run).isdisjoint(across)
            if is_full and is_apart and any(x.strides[across[-1]] is ONE for x in turned):
                yield Transposing(accesses, run, across)


def overlaps(accesses: Accesses, row: Axis, term: Axis) -> bool:
    """Whether a step along `row` comes to what a few steps along `term` do."""
    return any(
        0 < read.distance(row) < read.distance(term) * term.extent.high
        and read.distance(row) % read.distance(term) == 0
        for read in accesses.reads
    )


class AsWritten(Plan):
    """Leaves the loops as they are."""

    def apply(self) -> Axis | None:
        blocks, _ = self.open_rows()
        self.share(blocks)
        return blocks[-1] if blocks else None


class Streaming(Plan):
    def __init__(self, accesses: Accesses, vector: list[Axis]) -> None:
        axis, length = vector[-1], accesses.steps(vector)
        self.lanes = accesses.lanes(axis)
        self.packed = [read for read in accesses.reads if self._is_worth_packing(read, axis)]
        outputs, terms = accesses.steps(accesses.spatial), accesses.steps(accesses.reducing)
        vectors_per_element = -(-length // self.lanes) / length
        each = vectors_per_element * max(accesses.operations / 2, 1)
        cycles = outputs * (terms * each + FOLD_CYCLES * axis.reduces)
        for access in accesses.all:
            count = outputs * (terms if access.in_reduction else 1)
            cycles += count * vectors_per_element * self._vector_cycles(access, axis)
        can_host = not accesses.stage.definition.itself
        rows = accesses.by_distance(accesses.spatial, accesses.all) if can_host else []
        super().__init__(accesses, vector, rows, cycles)

    def _vector_cycles(self, access: Access, axis: Axis) -> float:
        if access.is_scattered_along(axis) and access not in self.packed:
            return self.lanes * scattered_cycles(access, axis, self.lanes)
        return _MOVE_CYCLES

    @staticmethod
    def _is_worth_packing(read: Access, axis: Axis) -> bool:
        """A constant can be stored in whatever order suits, at no cost to a call."""
        assert read.load
        moving = [x for x in read.strides if read.varies_with(x)]
        is_fixed = not read.load.reduces and all(
            isinstance(v, Var) and isinstance(v.extent, Const) for v in read.load.variables
        )
        is_copy = steps(moving) <= 2 * product(read.load.buffer.dims).high
        return read.is_constant and is_fixed and is_copy and read.is_scattered_along(axis)

    def apply(self) -> Axis | None:
        stage, accesses, role = self.stage, self.accesses, self.accesses.role
        blocks, inside = self.open_rows()
        rows = [inside.get(axis, axis) for axis in self.other_axes(self.vector)]
        terms = accesses.by_distance(
            (x for x in accesses.reducing if x not in self.vector), accesses.reads
        )
        whole = [axis for axis in rows if axis in stage.axes and axis not in role.lengths]
        # Written out, the only rows of a reduction would leave the threads nothing to share.
        is_only = self.vector[-1].reduces and len(rows) == 1 and not role.host
        short = [] if is_only else [axis for axis in whole if is_short(axis.extent)][-1:]
        rows = [axis for axis in rows if axis not in short]
        is_window = not self.vector[-1].reduces
        is_window &= product(x.extent for x in terms).high <= _MOST_UNROLLED
        # If the threads have enough to share, the last rows' loop can split off its borders.
        has_enough = product(x.extent for x in rows[:-1]).low >= 4 * accesses.target.pieces
        splits_borders = is_window and bool(terms) and has_enough and not blocks
        if is_window and not short and rows[-1:] == whole[-1:] != []:
            rows[-1:], short = self._side_by_side(rows[-1], terms, any_count=splits_borders)
        axis = fuse_all(stage, [inside.get(axis, axis) for axis in self.vector])
        width = self.width(axis)
        vectors, lanes = stage.split(axis, width)
        shared, columns = (blocks, rows) if blocks else (rows, [])
        scanned = self._independent_steps()
        if axis.reduces:
            terms.append(vectors)
        elif blocks or role.host or (rows and axis.extent.high <= _PIECE and not scanned):
            columns = [*columns, vectors]
        else:
            piece = _SCANNED_BYTES // stage.tensor.dtype.bytes if scanned else _PIECE
            is_strided = any(x.is_scattered_along(self.vector[-1]) for x in accesses.all)
            per_piece = 1 if scanned and is_strided else max(piece // (width * steps(terms)), 1)
            pieces, vectors = stage.split(vectors, per_piece, tail="shorten")
            shared, columns = [*rows, pieces], [vectors]
        arrange(stage, [*shared, *scanned, *columns, *terms, *short, lanes])
        for each in short:
            stage.unroll(each)

        if is_window:
            for term in terms:
                if isinstance(term.extent, Const):
                    stage.unroll(term)
        else:
            terms = sum_in_blocks(stage, terms, _LONGEST_SUM)
        stage.vectorize(lanes)
        stage.partition(terms[-1] if axis.reduces else vectors)
        if splits_borders and rows:
            stage.partition(rows[-1])
            shared = shared[: len(rows) - 1]
        self.share(shared)
        innermost = terms[-1] if terms and not is_window else vectors
        if role.fetches_ahead:
            fetch_next_block(accesses, self.vector, innermost, width)
        elif not role.is_fetched:
            fetch_ahead(accesses, self.vector[-1], innermost, width)
        for read in [] if role.host else self.packed:
            assert read.load
            stage.pack(read.load)
        return blocks[-1] if blocks else None

    def _side_by_side(
        self, row: Axis, terms: list[Axis], *, any_count: bool
    ) -> tuple[list[Axis], list[Axis]]:
        """The loop over groups of overlapping windows, which share their loads, and within one."""
        share_loads = any(overlaps(self.accesses, row, term) for term in terms)
        most = _SIDE_BY_SIDE * self.accesses.target.vector_registers // 32
        counts = [n for n in range(most, 1, -1) if mod(row.extent, n) is ZERO]
        counts += [most] * (any_count and row.extent.low > 4 * most)
        if not (share_loads and counts and not self.accesses.role.rows):
            return [row], []
        outer, inner = self.stage.split(row, counts[0])
        return [outer], [inner]

    def other_axes(self, taken: list[Axis]) -> list[Axis]:
        """In the order of the result, except that the largest operand is read only once."""
        stage, accesses = self.stage, self.accesses
        others = [axis for axis in accesses.spatial if axis not in taken]
        others.sort(key=lambda axis: stage.layout.order.index(stage.axes.index(axis)))
        largest = max(accesses.reads, key=accesses.elements_of, default=None)
        if largest and accesses.elements_of(largest) > accesses.steps(accesses.spatial):
            others.sort(key=lambda axis: not largest.varies_with(axis))
        return others

    def _independent_steps(self) -> list[Axis]:
        """A scan's steps, if its columns can each go through them alone."""
        definition = self.stage.definition
        if not isinstance(definition, Scanned) or definition.mixes:
            return []
        return [self.stage.axes[definition.along]]

    def width(self, axis: Axis) -> int:
        """Several registers wide, to hide the latency of an accumulator or of long arithmetic."""
        accesses = self.accesses
        is_deep = self.stage.reduction or (
            accesses.is_heavy and accesses.target.vector_registers > 16
        )
        widest = min(self.lanes * (4 if is_deep else 2), 128)
        if any(x.is_scattered_along(self.vector[-1]) for x in accesses.all if x not in self.packed):
            # Lanes that are far apart would evict each other's cache lines.
            widest = self.lanes
        if any(
            not isinstance(x.extent, Const) and x not in accesses.role.lengths for x in self.vector
        ):
            return min(widest, 2 * self.lanes)
        length = accesses.steps(self.vector)
        if length <= self.lanes:
            return 1 << (length - 1).bit_length()
        while widest > self.lanes and -length % widest > length // 8:
            widest //= 2
        return widest


class Transposing(Streaming):
    """Takes square tiles, so that what is contiguous `across` the lanes is read in vectors too."""

    def __init__(self, accesses: Accesses, vector: list[Axis], across: list[Axis]) -> None:
        self.across = across
        super().__init__(accesses, vector)

    def _vector_cycles(self, access: Access, axis: Axis) -> float:
        if (
            access.load
            and access.is_scattered_along(axis)
            and access.strides[self.across[-1]] is ONE
        ):
            return self.lanes * _TRANSPOSE_CYCLES
        return super()._vector_cycles(access, axis)

    def apply(self) -> Axis | None:
        stage, side = self.stage, min(self.lanes, MOST_TRANSPOSED)
        blocks, inside = self.open_rows()
        rows = [inside.get(axis, axis) for axis in self.other_axes(self.vector + self.across)]
        loops = []
        for run in (self.across, self.vector):
            tile, lane = stage.split(fuse_all(stage, [inside.get(x, x) for x in run]), side)
            loops.append((*stage.split(tile, _TILES_PER_SQUARE, tail="shorten"), lane))
        squares, tiles, lanes = zip(*loops, strict=True)
        arrange(stage, [*blocks, *rows, *squares, *tiles, *lanes])
        for lane in lanes:
            stage.vectorize(lane)
        fetch_result(self.accesses, squares[-1], 1)
        self.share(blocks or [*rows, *squares])
        return blocks[-1] if blocks else None
