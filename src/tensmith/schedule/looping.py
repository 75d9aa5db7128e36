"""The primitives that shape one stage's loops. A refusal leaves them as they were."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, NoReturn, Self, get_args

from tensmith.errors import ScheduleError
from tensmith.loops.expr import Expr, Load, Var
from tensmith.loops.index import ceildiv
from tensmith.loops.polynomial import as_index, mul
from tensmith.loops.stmt import GridAxis, LoopKind
from tensmith.loops.walk import loads_of
from tensmith.schedule.axes import Axis, Binding, Fuse, Relation, Split, Tail
from tensmith.schedule.binding import Loop, OutOfOrderError, bind_loops
from tensmith.te.intrinsics import DotIntrinsic
from tensmith.te.reduction import Reduce, reduction_in
from tensmith.te.scan import Scanned
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Bundle, Computed, Tensor

if TYPE_CHECKING:
    from tensmith.schedule.schedule import Schedule

# Compile time grows quadratically in the length of straight-line code.
MOST_UNROLLED = 1024
MOST_LANES = 256


@dataclass(frozen=True)
class Pack:
    read: Load
    at: Axis | None


@dataclass(frozen=True)
class PrefetchAhead:
    read: Load
    axis: Axis
    distance: int


class Loops:
    """The loop nest that computes `tensor` and its family, as `definition` and `body` now say."""

    def __init__(self, schedule: Schedule, tensor: Computed) -> None:
        self.schedule = schedule
        self.tensor = tensor
        self.start_from(tensor)

    def start_from(self, definition: Computed) -> None:
        """Plain loops, in the order of the definition's axes."""
        self.definition = definition
        self.reduction: Reduce | None = None
        self.variables: dict[Axis, Var] = {}
        self.loops: list[Axis] = []
        self.relations: list[Relation] = []
        self.kinds: dict[Axis, LoopKind] = {}
        self.partitioned: set[Axis] = set()
        self.accumulating: set[Axis] = set()
        self.tensorized: dict[Axis, DotIntrinsic] = {}
        self.packs: list[Pack] = []
        self.prefetches: list[PrefetchAhead] = []
        for var in definition.axes:
            if isinstance(definition, Scattered) and var not in definition.apart:
                self._add_axis(var, reduces=True, ordered=not definition.reducer.commutes)
            else:
                is_step = isinstance(definition, Scanned) and var is definition.axes[0]
                self._add_axis(var, reduces=False, ordered=is_step)
        self.take_body(body_of(definition))

    @property
    def bodies(self) -> tuple[Expr, ...]:
        """One for each tensor of the family."""
        return self.body.args if len(self.tensor.family) > 1 else (self.body,)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.variables if not axis.reduces)

    @property
    def reduce_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.variables if axis.reduces)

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
        with self._all_or_nothing():
            (io, ii), (jo, ji) = self.split(i, rows), self.split(j, columns)
            self.reorder(io, jo, ii, ji)
        return io, jo, ii, ji

    def reorder(self, *axes: Axis) -> None:
        """Puts these loops in this order, in the places that they hold between them."""
        self.check_loops(*axes)
        replacements = iter(axes)
        with self._all_or_nothing():
            self.loops = [next(replacements) if axis in axes else axis for axis in self.loops]
            self._check_order()

    def parallel(self, axis: Axis) -> None:
        """Shares the loop between threads. Parallel loops next to each other are shared as one."""
        self._check_independent(axis)
        self.kinds[axis] = "parallel"

    def bind(self, axis: Axis, to: GridAxis) -> None:
        """Maps the loop onto a grid. On a CPU, blocks are parallel and threads run in turn."""
        self._check_independent(axis)
        if to not in get_args(GridAxis):
            self.refuse(axis, f"it can be bound to one of {get_args(GridAxis)}, not to {to!r}")
        if to in self.kinds.values():
            self.refuse(axis, f"another loop is bound to {to}")
        self.kinds[axis] = to

    def unroll(self, axis: Axis) -> None:
        self.check_scalar(axis)
        with self._all_or_nothing():
            self.kinds[axis] = "unrolled"
            self._check_known_copies()

    def vectorize(self, axis: Axis, lanes: int | None = None) -> Axis:
        """Runs the loop's steps as the lanes of one vector, which makes it the innermost loop.

        With `lanes`, it splits first, and returns the loop over vectors; otherwise `axis`. A
        second vectorized axis makes a tile, which is transposed in registers where that helps.
        """
        with self._all_or_nothing():
            outer, inner = (axis, axis) if lanes is None else self.split(axis, lanes)
            self._check_bare(inner)
            if inner.ordered:
                self.refuse(axis, "its steps must run in order")
            if inner.reduces and isinstance(self.definition, Scattered):
                self.refuse(axis, "two lanes could update one element; rfactor it first")
            self.kinds[inner] = "vectorized"
            vectors = self._vector_loops()
            if len(vectors) > 2 or (len(vectors) == 2 and any(x.reduces for x in vectors)):
                self.refuse(axis, "only one loop, or two that do not reduce, can be vectorized")
            self._check_known_copies()
            self.reorder(*(other for other in self.loops if other is not inner), inner)
        return outer

    def tensorize(self, axis: Axis, intrinsic: DotIntrinsic) -> None:
        """Does all the steps of a reduction loop with one instruction, in each lane."""
        self._check_bare(axis)
        if not isinstance(intrinsic, DotIntrinsic):
            self.refuse(axis, f"{intrinsic!r} is not one of ts.intrinsics")
        if not axis.reduces or axis.extent is not as_index(intrinsic.length) or self.tensorized:
            self.refuse(
                axis, f"{intrinsic.name} takes one reduction loop of {intrinsic.length} steps"
            )
        if not (self.reduction and intrinsic.match(self.reduction)):
            factors = " by ".join(map(str, intrinsic.factors))
            self.refuse(
                axis, f"{intrinsic.name} sums products of {factors}, cast to {intrinsic.total}"
            )
        if axis in self._vector_loops():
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
        load, *others = self._reads(read)
        if others:
            problem = f"it reads {load.buffer.name} in several places; use cache_read"
            raise ScheduleError(f"stage {self.tensor.name}: {problem}")
        if any(pack.read is load for pack in self.packs):
            raise ScheduleError(f"stage {self.tensor.name}: {load} is already packed")
        if self.definition.itself in load.buffers:
            raise ScheduleError(f"stage {self.tensor.name}: {load} changes as the stage runs")
        self.packs.append(Pack(load, at))

    def prefetch(self, read: Tensor | Load, axis: Axis, distance: int = 1) -> None:
        """Fetches what `axis` reads `distance` steps later, bit by bit over the loops inside it."""
        self.check_scalar(axis)
        if not isinstance(distance, Integral):
            self.refuse(axis, f"the distance must be an integer, got {distance!r}")
        self.prefetches += [PrefetchAhead(load, axis, int(distance)) for load in self._reads(read)]

    # The rest is for the other files of this package.

    def clone(self) -> Self:
        twin = copy.copy(self)
        for name, part in vars(self).items():
            if isinstance(part, list | dict | set):
                setattr(twin, name, part.copy())
        return twin

    def take_body(self, body: Expr) -> None:
        """A body that brings a reduction with it adds that reduction's loops."""
        self.body = body
        had_reduction, self.reduction = self.reduction, reduction_in(body)
        if self.reduction and not had_reduction:
            for var in self.reduction.axes:
                self._add_axis(var, reduces=True, ordered=not self.reduction.reducer.commutes)

    def keep_only(self, *, reducing: bool) -> None:
        """Undoes every primitive on the other kind of axis."""
        self.relations = [r for r in self.relations if r.results[0].reduces == reducing]
        self.kinds = {x: kind for x, kind in self.kinds.items() if x.reduces == reducing}
        self.partitioned = {axis for axis in self.partitioned if axis.reduces == reducing}
        kept = [axis for axis in self.loops if axis.reduces == reducing]
        self.loops = [*self.axes, *kept] if reducing else kept
        if not reducing:
            self.variables = {axis: self.variables[axis] for axis in self.axes}
            self.reduction, self.accumulating, self.tensorized = None, set(), {}

    def bound_at_root(self) -> tuple[list[Loop], Binding]:
        return bind_loops(
            {axis: axis.extent for axis in self.variables}, self.relations, self.loops, {}
        )

    def check_alive(self) -> None:
        if self.tensor not in self.schedule.stages:
            raise ScheduleError(f"stage {self.tensor.name}: it has been inlined")

    def check_loops(self, *axes: Axis) -> None:
        self.check_alive()
        for position, axis in enumerate(axes):
            if not isinstance(axis, Axis) or axis not in self.loops:
                self.refuse(axis, f"it is not one of the stage's loops, {self.loops}")
            if axis in axes[:position]:
                self.refuse(axis, "it is named twice")

    def check_scalar(self, axis: Axis) -> None:
        self.check_loops(axis)
        if self.kinds.get(axis) == "vectorized" or axis in self.tensorized:
            self.refuse(axis, "it is vectorized or tensorized, so it is no longer a loop")

    def check_copies(self, extents: Mapping[Axis, Expr]) -> None:
        """Refuses these loops if they are vectorized or unrolled, and too long for it."""
        copies = 1
        for axis, extent in extents.items():
            kind = self.kinds.get(axis)
            if kind in ("vectorized", "unrolled") and extent.high >= 2**31:
                self.refuse(axis, f"its extent is not a constant, so it cannot be {kind}; split it")
            if kind == "vectorized" and extent.high > MOST_LANES:
                self.refuse(axis, f"a vector has at most {MOST_LANES} lanes; split it")
            copies *= extent.high if kind == "unrolled" else 1
            if copies > MOST_UNROLLED:
                self.refuse(axis, f"unrolling makes {copies} copies; the limit is {MOST_UNROLLED}")

    def refuse(self, axis: object, reason: str) -> NoReturn:
        raise ScheduleError(f"stage {self.tensor.name}, axis {axis}: {reason}")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = [(x, x.clone()) for x in (self, *self.schedule.guests(self.tensor))]
        try:
            yield
        except ScheduleError:
            for stage, saved in before:
                vars(stage).update(vars(saved))
            raise

    def _check_bare(self, axis: Axis) -> None:
        """Nothing can be placed between the steps that one instruction does."""
        self.check_loops(axis)
        named = [*self.accumulating, *self.tensorized, *(pack.at for pack in self.packs)]
        named += [ahead.axis for ahead in self.prefetches]
        if axis in named or self.schedule.guests(self.tensor, axis):
            self.refuse(axis, "other work is placed in this loop; split it, and use the inner part")

    def _check_known_copies(self) -> None:
        """Inside another stage's loop, the part to compute is known only when lowering."""
        stage = self.schedule[self.tensor]
        is_placed = stage.attachment or stage.leader
        self.check_copies({x: x.extent for x in self.loops if x.reduces or not is_placed})

    def _vector_loops(self) -> list[Axis]:
        return [axis for axis in self.loops if self.kinds.get(axis) == "vectorized"]

    def _add_axis(self, var: Var, *, reduces: bool, ordered: bool) -> None:
        axis = Axis(var.name, var.extent, reduces, ordered)
        self.variables[axis] = var
        self.loops.insert(len(self.loops) - len(self._vector_loops()), axis)

    def _relate(self, relation: Relation) -> None:
        with self._all_or_nothing():
            self.loops = _applied(relation, self.loops)
            self.relations.append(relation)
            self._hand_over(relation.sources, relation.results[0])
            self._inherit_kind(relation)
            self._check_order()

    def _hand_over(self, old: tuple[Axis, ...], heir: Axis) -> None:
        """What was placed in the loops that are gone now belongs to `heir`."""
        for axis in old:
            if axis in self.tensorized:
                self.refuse(axis, "it is tensorized, so it is no longer a loop")
            is_shared = self.schedule[self.tensor].specializations
            if is_shared and self.schedule.guests(self.tensor, axis):
                self.refuse(axis, "the specialisations share the stages that are placed in it")
        self.schedule.move_guests(self.tensor, old, axis=heir)
        self.partitioned = {heir if axis in old else axis for axis in self.partitioned}
        self.accumulating = {heir if axis in old else axis for axis in self.accumulating}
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

    def _reads(self, read: Tensor | Load) -> list[Load]:
        tensor = read.buffer if isinstance(read, Load) else read
        loads = [load for load in loads_of(self.body, tensor) if read in (load, tensor)]
        if not loads:
            name = getattr(tensor, "name", tensor)
            raise ScheduleError(f"stage {self.tensor.name}: it does not read {name}")
        return loads

    def _check_independent(self, axis: Axis) -> None:
        self.check_scalar(axis)
        if axis.reduces:
            self.refuse(axis, "threads would race on the reduction; rfactor it first")
        if axis.ordered:
            self.refuse(axis, "each step of a scan needs the one before")

    def _check_order(self) -> None:
        vectors = self._vector_loops()
        if vectors and vectors != self.loops[-len(vectors) :]:
            self.refuse(vectors[0], "a vectorized loop must stay innermost")
        for reduces in (False, True):
            wanted = [axis for axis in self.variables if axis.ordered and axis.reduces == reduces]
            for relation in self.relations:
                wanted = _applied(relation, wanted) if relation.sources[0] in wanted else wanted
            if wanted != [axis for axis in self.loops if axis in wanted]:
                self.refuse(wanted[0], f"the order of steps matters, so it must stay {wanted}")
        if isinstance(self.definition, Scanned):
            last = max(n for n, axis in enumerate(self.loops) if axis.ordered and not axis.reduces)
            for axis in self.loops[:last]:
                if axis.reduces or (self.definition.mixes and not axis.ordered):
                    self.refuse(axis, "it must stay inside the scan's steps")
        if any(isinstance(r, Split) and r.tail == "shorten" for r in self.relations):
            try:
                self.bound_at_root()
            except OutOfOrderError as error:
                raise ScheduleError(f"stage {self.tensor.name}: {error}") from None


def body_of(definition: Computed) -> Expr:
    bodies = tuple(member.body for member in definition.family)
    return Bundle(bodies) if len(bodies) > 1 else bodies[0]


def _applied(relation: Relation, axes: list[Axis]) -> list[Axis]:
    first = axes.index(relation.sources[0])
    return [*axes[:first], *relation.results, *axes[first + len(relation.sources) :]]
