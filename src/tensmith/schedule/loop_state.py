"""One stage's loops as they now stand, and the checks that primitives make of them."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Self

from tensmith.errors import ScheduleError
from tensmith.loops.expr import Expr, Load, Var
from tensmith.loops.stmt import MATRIX_SHAPE, LoopKind
from tensmith.loops.walk import loads_of
from tensmith.schedule.axes import Axis, Binding, Relation, Split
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


class LoopState:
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
        self.sharing: set[Axis] = set()
        self.packs: list[Pack] = []
        self.prefetches: list[PrefetchAhead] = []
        for var in definition.axes:
            if isinstance(definition, Scattered) and var not in definition.apart:
                self._add_axis(var, reduces=True, ordered=not definition.reducer.commutes)
            else:
                is_step = (
                    isinstance(definition, Scanned) and var is definition.axes[definition.along]
                )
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

    def clone(self) -> Self:
        twin = copy.copy(self)
        for name, part in vars(self).items():
            if isinstance(part, list | dict | set):
                setattr(twin, name, part.copy())
        return twin

    def take_body(self, body: Expr) -> None:
        """A body that brings a reduction with it adds that reduction's loops."""
        self.body = body
        self.schedule.link(self.tensor, body.buffers)
        had_reduction, self.reduction = self.reduction, reduction_in(body)
        if self.reduction and not had_reduction:
            for var in self.reduction.axes:
                self._add_axis(var, reduces=True, ordered=not self.reduction.reducer.commutes)

    @property
    def working_loops(self) -> list[Axis]:
        """Those that a copy of the result has no use for."""
        return [axis for axis in self.loops if axis.reduces or self.definition.itself]

    def take_over_work(self, other: Self) -> None:
        """Takes another stage's working loops, with all that was applied to them."""
        kept = other.clone()
        if not other.definition.itself:
            kept.keep_only(reducing=True)
        self.variables, self.loops, self.relations = kept.variables, kept.loops, kept.relations
        self.kinds, self.partitioned = kept.kinds, kept.partitioned
        self.accumulating, self.tensorized = kept.accumulating, kept.tensorized
        self.sharing = kept.sharing
        self.prefetches = [ahead for ahead in other.prefetches if ahead.axis in kept.loops]

    def redefine(self, definition: Computed) -> None:
        """Gives up the working loops, and computes `definition` in the others."""
        if self.definition.itself:
            self.start_from(definition)
        else:
            self.keep_only(reducing=False)
            self.definition, self.prefetches = definition, []
            self.take_body(body_of(definition))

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
            self.sharing = set()

    def bound_at_root(self) -> tuple[list[Loop], Binding]:
        return bind_loops(
            {axis: axis.extent for axis in self.variables}, self.relations, self.loops, {}
        )

    def check_alive(self) -> None:
        if not self.schedule.stage_of(self.tensor):
            raise ScheduleError(f"stage {self.tensor.name}: it has been inlined")

    def check_loops(self, *axes: Axis) -> None:
        self.check_alive()
        for position, axis in enumerate(axes):
            if not isinstance(axis, Axis):
                self.refuse(axis, "name a loop by one of the stage's axes, reduce_axes or loops")
            if axis not in self.loops:
                self.refuse(axis, f"it is not one of the stage's loops, {self.loops}")
            if axis in axes[:position]:
                self.refuse(axis, "it is named twice")

    def check_scalar(self, axis: Axis) -> None:
        self.check_loops(axis)
        if self.kinds.get(axis) in ("vectorized", *MATRIX_SHAPE) or axis in self.tensorized:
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
    def all_or_nothing(self) -> Iterator[None]:
        before = [(x, x.clone()) for x in (self, *self.schedule.guests(self.tensor))]
        try:
            yield
        except ScheduleError:
            for stage, saved in before:
                vars(stage).update(vars(saved))
            raise

    def check_bare(self, axis: Axis) -> None:
        """Nothing can be placed between the steps that one instruction does."""
        self.check_loops(axis)
        named = [*self.accumulating, *self.tensorized, *(pack.at for pack in self.packs)]
        named += [*self.sharing, *self.matrix_loops(), *(x.axis for x in self.prefetches)]
        if axis in named or self.schedule.guests(self.tensor, axis):
            self.refuse(axis, "other work is placed in this loop; split it, and use the inner part")

    def check_known_copies(self) -> None:
        """Inside another stage's loop, the part to compute is known only when lowering."""
        stage = self.schedule[self.tensor]
        is_placed = stage.attachment or stage.leader
        self.check_copies({x: x.extent for x in self.loops if x.reduces or not is_placed})

    def vector_loops(self) -> list[Axis]:
        return [axis for axis in self.loops if self.kinds.get(axis) == "vectorized"]

    def matrix_loops(self) -> list[Axis]:
        return [axis for axis, kind in self.kinds.items() if kind in MATRIX_SHAPE]

    def _add_axis(self, var: Var, *, reduces: bool, ordered: bool) -> None:
        axis = Axis(var.name, var.extent, reduces, ordered)
        self.variables[axis] = var
        self.loops.insert(len(self.loops) - len(self.vector_loops()), axis)

    def reads_of(self, read: Tensor | Load) -> list[Load]:
        tensor = read.buffer if isinstance(read, Load) else read
        loads = [load for load in loads_of(self.body, tensor) if read in (load, tensor)]
        if not loads:
            name = getattr(tensor, "name", tensor)
            raise ScheduleError(f"stage {self.tensor.name}: it does not read {name}")
        return loads

    def check_independent(self, axis: Axis) -> None:
        self.check_scalar(axis)
        if axis.reduces:
            self.refuse(axis, "threads would race on the reduction; rfactor it first")
        if axis.ordered:
            self.refuse(axis, "each step of a scan needs the one before")

    def check_order(self) -> None:
        vectors = self.vector_loops()
        if vectors and vectors != self.loops[-len(vectors) :]:
            self.refuse(vectors[0], "a vectorized loop must stay innermost")
        if (matrix := self.matrix_loops()) and matrix != self.loops[-len(matrix) :]:
            self.refuse(matrix[0], f"the tensorized loops must stay innermost, as {matrix}")
        for reduces in (False, True):
            wanted = [axis for axis in self.variables if axis.ordered and axis.reduces == reduces]
            for relation in self.relations:
                wanted = applied(relation, wanted) if relation.sources[0] in wanted else wanted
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


def applied(relation: Relation, axes: list[Axis]) -> list[Axis]:
    first = axes.index(relation.sources[0])
    return [*axes[:first], *relation.results, *axes[first + len(relation.sources) :]]
