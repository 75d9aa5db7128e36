"""Schedules a stage that streams through data: one axis along the lanes, the rest on threads."""

from __future__ import annotations

from collections.abc import Iterator

from tensmith.autoschedule.accesses import Access, Accesses, steps
from tensmith.autoschedule.plan import SCATTERED_CYCLES, Plan, arrange, fuse_all, sum_in_blocks
from tensmith.loops.expr import Const, Var
from tensmith.loops.polynomial import mul, product
from tensmith.schedule import Axis

# The cycles to combine a vector's lanes into one value.
_FOLD_CYCLES = 15
_LONGEST_SUM = 16
# A longer row is shared between threads in pieces of this many elements.
_PIECE = 4096
# A reduction of no more steps than this, such as a pooling window, is written out.
_MOST_UNROLLED = 9


def plan_streaming(accesses: Accesses) -> Iterator[Plan]:
    """The last axes come first, so that they win ties."""
    axes = [*reversed(accesses.spatial), *(x for x in reversed(accesses.reducing) if not x.ordered)]
    for axis in axes:
        yield Streaming(accesses, _adjoining(accesses, axis))
    if not axes:
        yield AsWritten(accesses, [], [], 0)


def _adjoining(accesses: Accesses, axis: Axis) -> list[Axis]:
    """`axis`, after the axes that carry on where it ends in every access, outermost first."""
    tested = accesses.used_as_values()
    variables = accesses.stage.variables
    run = [axis]

    def continues(other: Axis) -> bool:
        return all(
            (stride := access.strides[run[0]])
            and access.strides[other] is mul(stride, run[0].extent)
            for access in accesses.all
        )

    while variables[axis] not in tested:
        others = reversed(accesses.reducing if axis.reduces else accesses.spatial)
        free = [x for x in others if x not in run and variables[x] not in tested and continues(x)]
        if not free:
            break
        run.insert(0, free[0])
    return run


class AsWritten(Plan):
    """Leaves the loops as they are."""

    def apply(self, is_nested: bool, is_host: bool) -> Axis | None:
        return None


class Streaming(Plan):
    def __init__(self, accesses: Accesses, vector: list[Axis]) -> None:
        axis, length = vector[-1], steps(vector)
        self.lanes = accesses.lanes(axis)
        self.packed = [read for read in accesses.reads if self._is_worth_packing(read, axis)]
        outputs, terms = steps(accesses.spatial), steps(accesses.reducing)
        vectors_per_element = -(-length // self.lanes) / length
        cycles = outputs * (terms * vectors_per_element + _FOLD_CYCLES * axis.reduces)
        for access in accesses.all:
            scattered = access.is_scattered_along(axis) and access not in self.packed
            count = outputs * (terms if access.in_reduction else 1)
            cycles += (
                count * vectors_per_element * (self.lanes * SCATTERED_CYCLES if scattered else 0.5)
            )
        super().__init__(accesses, vector, [x for x in accesses.spatial if x not in vector], cycles)

    @staticmethod
    def _is_worth_packing(read: Access, axis: Axis) -> bool:
        """A constant can be stored in whatever order suits, at no cost to a call."""
        assert read.load
        moving = [x for x in read.strides if read.varies_with(x)]
        is_fixed = all(
            isinstance(v, Var) and isinstance(v.extent, Const) for v in read.load.variables
        )
        is_copy = steps(moving) <= 2 * product(read.load.buffer.dims).high
        return read.is_constant and is_fixed and is_copy and read.is_scattered_along(axis)

    def apply(self, is_nested: bool, is_host: bool) -> Axis | None:
        stage, accesses = self.stage, self.accesses
        rows = sorted(self.rows, key=lambda axis: stage.layout.order.index(stage.axes.index(axis)))
        terms = accesses.by_distance(
            (x for x in accesses.reducing if x not in self.vector), accesses.reads
        )
        axis = fuse_all(stage, self.vector)
        width = self._width(axis)
        vectors, lanes = stage.split(axis, width)

        shared, columns = list(rows), []
        if axis.reduces:
            terms.append(vectors)
        elif is_host or is_nested or (rows and axis.extent.high <= _PIECE):
            columns = [vectors]
        else:
            per_piece = max(_PIECE // (width * steps(terms)), 1)
            pieces, vectors = stage.split(vectors, per_piece, tail="shorten")
            shared, columns = [*rows, pieces], [vectors]
        arrange(stage, [*shared, *columns, *terms, lanes])
        if not axis.reduces and product(x.extent for x in terms).high <= _MOST_UNROLLED:
            for term in terms:
                if isinstance(term.extent, Const):
                    stage.unroll(term)
        else:
            terms = sum_in_blocks(stage, terms, _LONGEST_SUM)
        stage.vectorize(lanes)
        stage.partition(terms[-1] if axis.reduces else vectors)
        if not is_nested:
            for loop in shared:
                stage.parallel(loop)
            for read in self.packed:
                assert read.load
                stage.pack(read.load)
        return rows[-1] if rows else None

    def _width(self, axis: Axis) -> int:
        """Several registers wide, to hide the latency of an accumulator or of long arithmetic."""
        widest = min(self.lanes * (4 if self.stage.reduction else 2), 128)
        if not isinstance(axis.extent, Const):
            return min(widest, 2 * self.lanes)
        length = max(axis.extent.high, 1)
        if length <= self.lanes:
            return 1 << (length - 1).bit_length()
        while widest > self.lanes and -length % widest > length // 8:
            widest //= 2
        return widest
