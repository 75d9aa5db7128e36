"""The primitives that shape one stage's loops. A refusal leaves them as they were."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import get_args

from tensmith.errors import ScheduleError
from tensmith.gpus import MOST_THREADS
from tensmith.loops.expr import TRUE, Load
from tensmith.loops.index import ceildiv
from tensmith.loops.polynomial import as_index, mul
from tensmith.loops.stmt import MATRIX_SHAPE, GridAxis, Pipelined
from tensmith.schedule.axes import Axis, Fuse, Relation, Split, Tail
from tensmith.schedule.loop_state import LoopState, Pack, PrefetchAhead, applied
from tensmith.schedule.trace import of_primitives
from tensmith.te.intrinsics import DotIntrinsic
from tensmith.te.matrices import MatrixIntrinsic
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Tensor


@of_primitives
class Loops(LoopState):
    """A stage's loops, or one specialisation's."""

    def split(self, axis: Axis, factor: int, tail: Tail = "guard") -> tuple[Axis, Axis]:
        """Returns `(outer, inner)`, where inner runs `factor` steps. `Split` lists the tails."""
        self.check_loops(axis)
        if not isinstance(factor, Integral) or not 0 < factor < 2**31:
            self.refuse(axis, f"the factor must be a positive integer, got {factor!r}")
        if tail not in get_args(Tail):
            self.refuse(axis, f"the tail must be one of {get_args(Tail)}, got {tail!r}")
        if tail == "clamp" and (axis.reduces or isinstance(self.definition, Scattered)):
            self.refuse(axis, "a clamped tail would count the last term again")
        outer = axis.part("outer", ceildiv(axis.extent, int(factor)))
        inner = axis.part("inner", as_index(factor))
        self._relate(Split(axis, outer, inner, int(factor), tail))
        return outer, inner

    def fuse(self, outer: Axis, inner: Axis) -> Axis:
        """Makes one loop of `outer` and the loop just inside it."""
        self.check_loops(outer, inner)
        if self.loops.index(inner) != self.loops.index(outer) + 1:
            self.refuse(outer, f"{inner} is not the next loop inside it")
        if (outer.reduces, outer.ordered) != (inner.reduces, inner.ordered):
            self.refuse(outer, f"only one of it and {inner} belongs to a reduction or a scan")
        fused = outer.part(inner.name, mul(outer.extent, inner.extent))
        self._relate(Fuse(outer, inner, fused))
        return fused

    def tile(self, i: Axis, j: Axis, rows: int, columns: int) -> tuple[Axis, Axis, Axis, Axis]:
        """Splits both axes, and returns the loops in their new order, `(io, jo, ii, ji)`."""
        with self.all_or_nothing():
            (io, ii), (jo, ji) = self.split(i, rows), self.split(j, columns)
            self.reorder(io, jo, ii, ji)
        return io, jo, ii, ji

    def reorder(self, *axes: Axis) -> None:
        """Puts these loops in this order, in the places that they hold between them."""
        self.check_loops(*axes)
        replacements = iter(axes)
        with self.all_or_nothing():
            self.loops = [next(replacements) if axis in axes else axis for axis in self.loops]
            self.check_order()

    def parallel(self, axis: Axis) -> None:
        """Shares the loop between threads. Parallel loops next to each other are shared as one."""
        self.check_independent(axis)
        self.kinds[axis] = "parallel"

    def bind(self, axis: Axis, to: GridAxis) -> None:
        """Maps the loop onto a grid. On a CPU, blocks are parallel and threads run in turn.

        One loop of a reduction can be bound to threads, whose results are combined as it ends.
        """
        self.check_scalar(axis)
        if axis.reduces and self.reduction and str(to).startswith("threadIdx"):
            self._check_threads_can_reduce(axis)
        else:
            self.check_independent(axis)
        if to not in get_args(GridAxis):
            self.refuse(axis, f"it can be bound to one of {get_args(GridAxis)}, not to {to!r}")
        if to in self.kinds.values():
            self.refuse(axis, f"another loop is bound to {to}")
        self.kinds[axis] = to

    def unroll(self, axis: Axis) -> None:
        self.check_scalar(axis)
        with self.all_or_nothing():
            self.kinds[axis] = "unrolled"
            self.check_known_copies()

    def vectorize(self, axis: Axis, lanes: int | None = None) -> Axis:
        """Runs the loop's steps as the lanes of one vector, which makes it the innermost loop.

        With `lanes`, it splits first, and returns the loop over vectors; otherwise `axis`. A
        second vectorized axis makes a tile, which is transposed in registers where that helps.
        """
        with self.all_or_nothing():
            outer, inner = (axis, axis) if lanes is None else self.split(axis, lanes)
            self.check_bare(inner)
            if inner.ordered:
                self.refuse(axis, "its steps must run in order")
            if inner.reduces and isinstance(self.definition, Scattered):
                self.refuse(axis, "two lanes could update one element; rfactor it first")
            self.kinds[inner] = "vectorized"
            vectors = self.vector_loops()
            if len(vectors) > 2 or (len(vectors) == 2 and any(x.reduces for x in vectors)):
                self.refuse(axis, "only one loop, or two that do not reduce, can be vectorized")
            self.check_known_copies()
            self.reorder(*(other for other in self.loops if other is not inner), inner)
        return outer

    def tensorize(self, axis: Axis, intrinsic: DotIntrinsic | MatrixIntrinsic) -> None:
        """Does all the steps of a reduction loop with one instruction, in each lane.

        For a matrix instruction, `axis` is the first of the three innermost loops.
        """
        if self.matrix_loops():
            self.refuse(axis, "the stage is tensorized already")
        self.check_bare(axis)
        if isinstance(intrinsic, MatrixIntrinsic):
            self._tensorize_matrices(axis, intrinsic)
            return
        if not isinstance(intrinsic, DotIntrinsic):
            self.refuse(axis, f"{intrinsic!r} is not one of ts.intrinsics")
        if not axis.reduces or axis.extent is not as_index(intrinsic.length) or self.tensorized:
            self.refuse(
                axis, f"{intrinsic.name} takes one reduction loop of {intrinsic.length} steps"
            )
        if not (self.reduction and intrinsic.match(self.reduction)):
            factors = " by ".join(map(str, intrinsic.factors))
            self.refuse(
                axis, f"{intrinsic.name} sums products of {factors}, each as `widen` gives it"
            )
        if axis in self.vector_loops():
            self.refuse(axis, "it is vectorized")
        self.tensorized[axis] = intrinsic
        self.kinds[axis] = "unrolled"

    def partition(self, axis: Axis) -> None:
        """Runs the steps that pass all their border and tail tests in a loop without the tests."""
        self.check_loops(axis)
        self.partitioned.add(axis)

    def accumulate(self, axis: Axis) -> None:
        """Gives this reduction loop a fresh accumulator, merged into the one outside when it ends.

        An accumulator has an element for each step of the other loops inside it, so this keeps a
        register tile inside a cache block, and makes a long sum a more accurate sum of sums.
        """
        self.check_scalar(axis)
        if not (axis.reduces and self.reduction):
            self.refuse(axis, "it is not the axis of a reduction")
        self.accumulating.add(axis)

    def pack(self, read: Tensor | Load, at: Axis | None = None) -> None:
        """Copies what the loops inside `at` read, in the order that they read it, padded with 0.

        By default the copy comes before all the stage's loops, and a constant's is made only once.
        """
        if at is not None:
            self.check_scalar(at)
        load, *others = self.reads_of(read)
        if others:
            problem = f"it reads {load.buffer.name} in several places; use cache_read"
            raise ScheduleError(f"stage {self.tensor.name}: {problem}")
        if self.sharing:
            raise ScheduleError(f"stage {self.tensor.name}: it already shares its operands")
        if any(pack.read is load for pack in self.packs):
            raise ScheduleError(f"stage {self.tensor.name}: {load} is already packed")
        if self.definition.itself in load.buffers:
            raise ScheduleError(f"stage {self.tensor.name}: {load} changes as the stage runs")
        if load.reduces:
            problem = f"where it reads {load.buffer.name} depends on the stage's reduction"
            raise ScheduleError(f"stage {self.tensor.name}: {problem}")
        self.packs.append(Pack(load, at))

    def prefetch(self, read: Tensor | Load, axis: Axis, distance: int = 1) -> None:
        """Fetches what `axis` reads `distance` steps later, bit by bit over the loops inside it.

        An output of this stage's shape can be fetched too, ready to be written.
        """
        self.check_scalar(axis)
        if not isinstance(distance, Integral):
            self.refuse(axis, f"the distance must be an integer, got {distance!r}")
        is_written = read in self.schedule.outputs and read not in self.body.buffers
        # A scatter's axes count its updates, and say nothing of where they go.
        is_alike = isinstance(read, Tensor) and read.dims == self.tensor.dims
        if is_written and is_alike and not isinstance(self.definition, Scattered):
            loads = [Load(read, tuple(self.variables[x] for x in self.axes), TRUE)]
        else:
            loads = self.reads_of(read)
        self.prefetches += [PrefetchAhead(load, axis, int(distance)) for load in loads]

    def share_operands(self, axis: Axis) -> None:
        """At each step of a reduction loop, copies the terms that it needs to shared memory.

        Each term, or each factor of a product, gets a tile that the block's threads fill together.
        """
        self.check_scalar(axis)
        if not (axis.reduces and self.reduction):
            self.refuse(axis, "it is not the axis of a reduction")
        if self.packs or self.sharing - {axis}:
            self.refuse(axis, "the stage already packs or shares its operands")
        self.sharing.add(axis)

    def pipeline(self, axis: Axis, stages: int) -> None:
        """On a GPU, starts the loop's copies to shared memory `stages - 1` steps ahead."""
        self.check_scalar(axis)
        kinds = {int(kind.rpartition(".")[2]): kind for kind in get_args(Pipelined)}
        if stages not in list(kinds):
            self.refuse(axis, f"the count of stages is one of {list(kinds)}, not {stages!r}")
        self.kinds[axis] = kinds[stages]

    def _check_threads_can_reduce(self, axis: Axis) -> None:
        if axis.ordered:
            self.refuse(axis, "its steps must run in order")
        if axis.extent.high > MOST_THREADS:
            self.refuse(axis, f"at most {MOST_THREADS} threads share a reduction; split it")
        for other, kind in self.kinds.items():
            if other.reduces and other is not axis and kind.startswith("threadIdx"):
                self.refuse(axis, f"threads share {other} already; fuse the two")

    def _tensorize_matrices(self, axis: Axis, intrinsic: MatrixIntrinsic) -> None:
        loops = self.loops[self.loops.index(axis) :]
        wanted = [(as_index(size), kind == "mma.k") for kind, size in MATRIX_SHAPE.items()]
        if [(each.extent, each.reduces) for each in loops] != wanted or self.tensorized:
            shape = "16 rows, 8 columns and 16 terms"
            self.refuse(axis, f"{intrinsic.name} takes the three innermost loops, over {shape}")
        if not (self.reduction and intrinsic.matches(self.reduction)):
            self.refuse(axis, f"{intrinsic.name} sums products of {intrinsic.factor} in float32")
        for each in loops:
            self.check_bare(each)
            if each in self.kinds or each.ordered:
                self.refuse(each, f"it is {self.kinds.get(each, 'a step of a scan')}")
        self.kinds.update(zip(loops, MATRIX_SHAPE, strict=True))

    def _relate(self, relation: Relation) -> None:
        with self.all_or_nothing():
            self.loops = applied(relation, self.loops)
            self.relations.append(relation)
            self._hand_over(relation.sources, relation.results[0])
            self._inherit_kind(relation)
            self.check_order()

    def _hand_over(self, old: tuple[Axis, ...], heir: Axis) -> None:
        """What was placed in the loops that are gone now belongs to `heir`."""
        for axis in old:
            if axis in self.tensorized or axis in self.matrix_loops():
                self.refuse(axis, "it is tensorized, so it is no longer a loop")
            is_shared = self.schedule[self.tensor].specializations
            if is_shared and self.schedule.guests(self.tensor, axis):
                self.refuse(axis, "the specialisations share the stages that are placed in it")
        self.schedule.move_guests(self.tensor, old, axis=heir)
        self.partitioned = {heir if axis in old else axis for axis in self.partitioned}
        self.accumulating = {heir if axis in old else axis for axis in self.accumulating}
        self.sharing = {heir if axis in old else axis for axis in self.sharing}
        self.packs = [replace(x, at=heir) if x.at in old else x for x in self.packs]
        self.prefetches = [replace(x, axis=heir) if x.axis in old else x for x in self.prefetches]

    def _inherit_kind(self, relation: Relation) -> None:
        kinds = {self.kinds.pop(axis) for axis in relation.sources if axis in self.kinds}
        if len(kinds) > 1:
            self.refuse(relation.sources[0], f"one loop cannot be {' and '.join(sorted(kinds))}")
        if kinds == {"vectorized"}:
            self.vectorize(relation.results[-1])
        elif kinds == {"unrolled"}:
            for axis in relation.results:
                self.unroll(axis)
        elif kinds:
            self.kinds[relation.results[0]] = kinds.pop()
