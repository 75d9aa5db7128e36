"""The schedule primitives. Each checks before it acts, so a refusal changes nothing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn, get_args

from tensmith.errors import ArgumentError, ScheduleError
from tensmith.loops.expr import Const, Expr, Load, Var
from tensmith.loops.index import ceildiv
from tensmith.loops.polynomial import as_index, mul
from tensmith.loops.stmt import LoopKind
from tensmith.loops.walk import load_rewriter, loads_of
from tensmith.schedule.axes import Axis, Fuse, Relation, Split, Tail
from tensmith.schedule.binding import OutOfOrderError, bind_loops
from tensmith.te.reduction import Reduce, reduction_in
from tensmith.te.tensor import Computed, Tensor, expand_read, reachable
from tensmith.te.value import Value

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


class Schedule:
    """How to compute some tensors. `schedule[tensor]` is that tensor's stage."""

    def __init__(self, outputs: Tensor | Iterable[Tensor]) -> None:
        self.outputs = (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
        for output in self.outputs:
            if not isinstance(output, Computed):
                raise ArgumentError(f"a schedule's outputs come from ts.compute, got {output!r}")
        self.tensors = reachable(self.outputs)
        # Producers come before their consumers. An inlined tensor has no stage.
        self.stages: dict[Tensor, Stage] = {
            tensor: Stage(self, tensor) for tensor in self.tensors if isinstance(tensor, Computed)
        }

    def __getitem__(self, tensor: Tensor) -> Stage:
        if tensor not in self.stages:
            name = getattr(tensor, "name", tensor)
            raise ScheduleError(f"{name} has no stage: it is an input, inlined, or never reached")
        return self.stages[tensor]

    def copy(self) -> Schedule:
        """An independent schedule. Axes taken from this one name the same loops in the copy."""
        twin = copy.copy(self)
        twin.stages = {}
        for tensor, stage in self.stages.items():
            twin.stages[tensor] = clone = copy.copy(stage)
            for name, part in vars(stage).items():
                if isinstance(part, list | dict | set):
                    setattr(clone, name, part.copy())
            clone.schedule = twin
        return twin

    def consumers(self, tensor: Tensor) -> list[Stage]:
        return [stage for stage in self.stages.values() if tensor in stage.body.buffers]


class Stage:
    """The loop nest that computes one tensor."""

    def __init__(self, schedule: Schedule, tensor: Computed) -> None:
        self.schedule = schedule
        self.tensor = tensor
        self.body = tensor.body
        self.reduction: Reduce | None = None
        self.variables: dict[Axis, Var] = {}
        self.loops: list[Axis] = []
        self.relations: list[Relation] = []
        self.kinds: dict[Axis, LoopKind] = {}
        self.partitioned: set[Axis] = set()
        self.accumulating: set[Axis] = set()
        self.packs: list[Pack] = []
        self.prefetches: list[PrefetchAhead] = []
        self.attachment: tuple[Tensor, Axis] | None = None
        # The tensor's axes in the order that memory holds them.
        self.layout = tuple(range(tensor.ndim))
        self._add_axes(tensor.axes, reduces=False)
        self._take_body(tensor.body)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.variables if not axis.reduces)

    @property
    def reduce_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.variables if axis.reduces)

    def split(self, axis: Axis, factor: int, tail: Tail = "guard") -> tuple[Axis, Axis]:
        """Returns `(outer, inner)`, where inner runs `factor` steps. `Split` lists the tails."""
        self._check_plain(axis)
        if not isinstance(factor, int) or not 0 < factor < 2**31:
            self._refuse(axis, f"the factor must be a positive integer, got {factor!r}")
        if tail not in get_args(Tail):
            self._refuse(axis, f"the tail must be one of {get_args(Tail)}, got {tail!r}")
        if tail == "clamp" and axis.reduces:
            self._refuse(axis, "a clamped tail would count the last term of the reduction again")
        outer = Axis(f"{axis.name}_outer", ceildiv(axis.extent, factor), axis.reduces)
        inner = Axis(f"{axis.name}_inner", as_index(factor), axis.reduces)
        self._relate(Split(axis, outer, inner, factor, tail))
        return outer, inner

    def fuse(self, outer: Axis, inner: Axis) -> Axis:
        """Makes one loop of `outer` and the loop just inside it."""
        self._check_plain(outer, inner)
        if self.loops.index(inner) != self.loops.index(outer) + 1:
            self._refuse(outer, f"{inner} is not the next loop inside it")
        if outer.reduces != inner.reduces:
            self._refuse(outer, f"only one of it and {inner} is a reduction axis")
        fused = Axis(f"{outer.name}_{inner.name}", mul(outer.extent, inner.extent), outer.reduces)
        self._relate(Fuse(outer, inner, fused))
        return fused

    def tile(self, i: Axis, j: Axis, rows: int, columns: int) -> tuple[Axis, Axis, Axis, Axis]:
        """Splits both axes, and returns the loops in their new order, `(io, jo, ii, ji)`."""
        trial = self.schedule.copy()[self.tensor]
        (io, ii), (jo, ji) = trial.split(i, rows), trial.split(j, columns)
        trial.reorder(io, jo, ii, ji)
        self.loops, self.relations = trial.loops, trial.relations
        return io, jo, ii, ji

    def reorder(self, *axes: Axis) -> None:
        """Puts these loops in this order, in the places that they hold between them."""
        self._check_loops(*axes)
        replacements = iter(axes)
        loops = [next(replacements) if axis in axes else axis for axis in self.loops]
        self._check_order(loops, self.relations)
        self.loops = loops

    def parallel(self, axis: Axis) -> None:
        """Shares the loop between threads. Parallel loops next to each other are shared as one."""
        self._check_loops(axis)
        if axis.reduces:
            self._refuse(axis, "threads would race on the reduction's accumulator")
        self.kinds[axis] = "parallel"

    def unroll(self, axis: Axis) -> None:
        self._check_loops(axis)
        copies = self._constant_extent(axis)
        for other, kind in self.kinds.items():
            copies *= other.extent.high if kind == "unrolled" and other is not axis else 1
        if copies > MOST_UNROLLED:
            self._refuse(axis, f"unrolling makes {copies} copies; the limit is {MOST_UNROLLED}")
        self.kinds[axis] = "unrolled"

    def vectorize(self, axis: Axis, lanes: int | None = None) -> Axis:
        """Runs the loop's steps as the lanes of one vector, which makes it the innermost loop.

        With `lanes`, it splits first. Returns the loop over vectors if it did, otherwise `axis`.
        """
        trial = self.schedule.copy()[self.tensor]
        outer, inner = (axis, axis) if lanes is None else trial.split(axis, lanes)
        trial._check_plain(inner)
        if "vectorized" in self.kinds.values():
            self._refuse(axis, "the stage already has a vectorized loop")
        if trial._constant_extent(inner) > MOST_LANES:
            self._refuse(axis, f"a vector has at most {MOST_LANES} lanes")
        trial.kinds[inner] = "vectorized"
        trial.reorder(*(other for other in trial.loops if other is not inner), inner)
        self.loops, self.relations, self.kinds = trial.loops, trial.relations, trial.kinds
        return outer

    def partition(self, axis: Axis) -> None:
        """Runs the steps that pass all their border and tail tests in a loop without the tests."""
        self._check_loops(axis)
        self.partitioned.add(axis)

    def accumulate(self, axis: Axis) -> None:
        """Gives this reduction loop a fresh accumulator, merged into the one outside when it ends.

        An accumulator has an element for each step of the other loops inside it, so this keeps a
        register tile inside a cache block, and makes a long sum a more accurate sum of sums.
        """
        self._check_loops(axis)
        if not axis.reduces:
            self._refuse(axis, "it is not a reduction axis")
        self.accumulating.add(axis)

    def pack(self, read: Tensor | Load, at: Axis | None = None) -> None:
        """Copies what the loops inside `at` read, in the order that they read it, padded with 0.

        By default the copy comes before all the stage's loops, and a constant's is made only once.
        """
        if at is not None:
            self._check_scalar(at)
        load = self._single_read(read)
        if any(pack.read is load for pack in self.packs):
            raise ScheduleError(f"stage {self.tensor.name}: {load} is already packed")
        self.packs.append(Pack(load, at))

    def prefetch(self, read: Tensor | Load, axis: Axis, distance: int = 1) -> None:
        """Fetches what `axis` reads `distance` steps later, bit by bit over the loops inside it."""
        self._check_scalar(axis)
        self.prefetches.append(PrefetchAhead(self._single_read(read), axis, distance))

    def inline(self) -> None:
        """Computes each element where it is read.

        A reduction can go into a stage that has none and reads it in one place. That stage gains
        its reduction axes, and finishes each element while it is still in a register.
        """
        name, consumers = self.tensor.name, self.schedule.consumers(self.tensor)
        if self.tensor in self.schedule.outputs:
            raise ScheduleError(f"stage {name}: an output cannot be inlined")
        if any(self._holds(axis) for axis in self.loops):
            raise ScheduleError(f"stage {name}: other work is placed in its loops")
        for consumer in consumers:
            where = f"stage {name}: cannot inline into {consumer.tensor.name}"
            if self.reduction and consumer.reduction:
                raise ScheduleError(f"{where}, which has a reduction of its own")
            if self.reduction and len(loads_of(consumer.body, self.tensor)) > 1:
                raise ScheduleError(f"{where}, which reads the reduction in several places")
            copied = [x.read for x in consumer.packs] + [x.read for x in consumer.prefetches]
            if any(self.tensor in read.buffers for read in copied):
                raise ScheduleError(f"{where}, which packs or prefetches it")
        expand = load_rewriter({self.tensor}, lambda x: expand_read(x, self.tensor.axes, self.body))
        for consumer in consumers:
            consumer._take_body(expand(consumer.body))
        del self.schedule.stages[self.tensor]

    def compute_at(self, consumer: Tensor | Stage, axis: Axis) -> None:
        """Computes, in each step of a later stage's loop, just the part that the step reads."""
        host = self.schedule[consumer.tensor if isinstance(consumer, Stage) else consumer]
        host._check_scalar(axis)
        stages = list(self.schedule.stages.values())
        if self.tensor in self.schedule.outputs:
            raise ScheduleError(f"stage {self.tensor.name}: an output is computed whole, at root")
        if stages.index(host) <= stages.index(self):
            host._refuse(axis, f"the stage does not come after {self.tensor.name}")
        self.attachment = (host.tensor, axis)

    def compute_root(self) -> None:
        """Computes the whole tensor before its consumers start. This is the default."""
        self.attachment = None

    def transform_layout(self, index_map: Callable[..., Sequence[Value]]) -> None:
        """Stores the element at `indices` at `index_map(*indices)`, which permutes them."""
        axes = self.tensor.axes
        mapped = [getattr(index, "expr", None) for index in index_map(*map(Value, axes))]
        if len(mapped) != len(axes) or set(mapped) != set(axes):
            raise ScheduleError(f"stage {self.tensor.name}: the index map must permute its indices")
        self.layout = tuple(axes.index(index) for index in mapped)

    def _add_axes(self, variables: Iterable[Var], *, reduces: bool) -> None:
        added = {Axis(var.name, var.extent, reduces): var for var in variables}
        self.variables.update(added)
        vector = [axis for axis in self.loops[-1:] if self.kinds.get(axis) == "vectorized"]
        self.loops = [*(axis for axis in self.loops if axis not in vector), *added, *vector]

    def _take_body(self, body: Expr) -> None:
        self.body = body
        had_reduction, self.reduction = self.reduction, reduction_in(body)
        if self.reduction and not had_reduction:
            self._add_axes(self.reduction.axes, reduces=True)

    def _relate(self, relation: Relation) -> None:
        first = self.loops.index(relation.sources[0])
        loops = [
            *self.loops[:first],
            *relation.results,
            *self.loops[first + len(relation.sources) :],
        ]
        self._check_order(loops, [*self.relations, relation])
        self.loops = loops
        self.relations.append(relation)

    def _single_read(self, read: Tensor | Load) -> Load:
        tensor = read.buffer if isinstance(read, Load) else read
        loads = [load for load in loads_of(self.body, tensor) if read in (load, tensor)]
        if len(loads) != 1:
            where = f"stage {self.tensor.name}: it reads {tensor.name}"
            raise ScheduleError(f"{where} in {len(loads)} places, and this primitive needs one")
        return loads[0]

    def _constant_extent(self, axis: Axis) -> int:
        if not isinstance(axis.extent, Const):
            self._refuse(axis, f"its extent {axis.extent} is not a constant; split it first")
        return axis.extent.high

    def _holds(self, axis: Axis) -> bool:
        stages = self.schedule.stages.values()
        return any(stage.attachment == (self.tensor, axis) for stage in stages)

    def _check_loops(self, *axes: Axis) -> None:
        for position, axis in enumerate(axes):
            if not isinstance(axis, Axis) or axis not in self.loops:
                self._refuse(axis, f"it is not one of the stage's loops, {self.loops}")
            if axis in axes[:position]:
                self._refuse(axis, "it is named twice")

    def _check_scalar(self, axis: Axis) -> None:
        self._check_loops(axis)
        if self.kinds.get(axis) == "vectorized":
            self._refuse(axis, "nothing can be placed inside a vectorized loop")

    def _check_plain(self, *axes: Axis) -> None:
        """A loop that other primitives refer to cannot be replaced."""
        self._check_loops(*axes)
        named: set[Axis | None] = {*self.kinds, *self.partitioned, *self.accumulating}
        named |= {*(pack.at for pack in self.packs), *(ahead.axis for ahead in self.prefetches)}
        for axis in axes:
            if axis in named or self._holds(axis):
                self._refuse(axis, "another primitive has already been applied to it")

    def _check_order(self, loops: list[Axis], relations: list[Relation]) -> None:
        for axis in loops[:-1]:
            if self.kinds.get(axis) == "vectorized":
                self._refuse(axis, "a vectorized loop must stay innermost")
        if any(
            isinstance(relation, Split) and relation.tail == "shorten" for relation in relations
        ):
            try:
                bind_loops({axis: axis.extent for axis in self.variables}, relations, loops, {})
            except OutOfOrderError as error:
                raise ScheduleError(f"stage {self.tensor.name}: {error}") from None

    def _refuse(self, axis: object, reason: str) -> NoReturn:
        raise ScheduleError(f"stage {self.tensor.name}, axis {axis}: {reason}")
