"""The primitives that say where a stage is computed and stored. A refusal changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, get_args

from tensmith.dtypes import BOOL, INDEX
from tensmith.errors import ScheduleError
from tensmith.loops.bounds import is_size
from tensmith.loops.expr import ZERO, Expr, Load, Scope
from tensmith.loops.prove import is_nonnegative
from tensmith.loops.walk import Rewriter, find, load_rewriter, loads_of, redirector, substitute
from tensmith.schedule import derived, following
from tensmith.schedule.axes import Axis
from tensmith.schedule.layout import Layout
from tensmith.schedule.looping import Loops
from tensmith.schedule.trace import of_primitives
from tensmith.te.language import as_index_of
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Computed, Tensor, expand_read
from tensmith.te.value import Value, ValueLike, as_value, convert

if TYPE_CHECKING:
    from tensmith.schedule.schedule import Schedule

IndexMap = Callable[..., Any]


@dataclass(frozen=True)
class Place:
    """Inside one loop of a stage."""

    host: Tensor
    axis: Axis


@of_primitives
class Stage(Loops):
    """How one tensor is computed: its loops, and their place among the others."""

    def __init__(self, schedule: Schedule, tensor: Computed, scope: Scope = "global") -> None:
        super().__init__(schedule, tensor)
        self.scope = scope
        self.layout = Layout.row_major(tensor.dims)
        # Before what reads it in that loop.
        self.attachment: Place | None = None
        # Where an attached stage's memory lives, if further out; see also `stored_at_root`.
        self.storage: Place | None = None
        self.stored_at_root = False
        # After that loop's own work, on the same elements.
        self.leader: Place | None = None
        self.specializations: list[tuple[Expr, Loops]] = []

    @property
    def variants(self) -> list[Loops]:
        return [*(loops for _, loops in self.specializations), self]

    def inline(self) -> None:
        """Computes each element where it is read.

        A reduction can go into a stage that has none and reads it in one place. That stage gains
        its reduction axes, and finishes each element while it is still in a register.
        """
        consumers = self.schedule.consumers(self.tensor)
        self._check_not_output("inlined")
        if self.definition.itself or len(self.tensor.family) > 1:
            self._refuse("a scan, a scatter or a stage of several tensors cannot be inlined")
        if self.schedule.guests(self.tensor):
            self._refuse("other stages are placed in its loops")
        for consumer in consumers if self.reduction else ():
            if consumer.reduction or isinstance(consumer.definition, Scattered):
                self._refuse(f"it reduces, and so does {consumer.tensor.name}, which reads it")
            if len(loads_of(consumer.body, self.tensor)) > 1:
                self._refuse(f"it reduces, and {consumer.tensor.name} reads it in several places")
        axes = self.definition.axes
        expand = load_rewriter({self.tensor}, lambda read: expand_read(read, axes, self.body))
        _redirect(self.tensor, consumers, expand)
        self.schedule.remove_stage(self)

    def compute_root(self) -> None:
        """Computes the whole tensor before its consumers start. This is the default."""
        self.attachment = self.storage = self.leader = None
        self.stored_at_root = False

    def compute_at(self, consumer: Tensor | Stage, axis: Axis) -> None:
        """Computes, in each step of a later stage's loop, just the part that the step reads."""
        self.attachment, self.leader = self._later_place(consumer, axis), None

    def store_at(self, consumer: Tensor | Stage, axis: Axis) -> None:
        """Keeps what `compute_at` made for the whole of this outer loop's step.

        Where the part that is read slides along, each step then computes only what is new.
        """
        self.storage, self.stored_at_root = self._later_place(consumer, axis), False

    def store_root(self) -> None:
        """As `store_at`, outside all loops."""
        self._check_not_output("stored in part")
        self.storage, self.stored_at_root = None, True

    def reverse_compute_at(self, producer: Tensor | Stage, axis: Axis) -> None:
        """Computes, after each step of the producer's loop, the part that the step allows."""
        host = self._stage(producer)
        if self not in self.schedule.consumers(host.tensor):
            self._refuse(f"it does not read {host.tensor.name}; use compute_with")
        self._follow(host, axis)

    def compute_with(self, sibling: Tensor | Stage, axis: Axis) -> None:
        """Shares the loops down to `axis` of a stage with the same leading sizes."""
        self._follow(self._stage(sibling), axis)

    def specialize(self, condition: ValueLike) -> Loops:
        """Loops for the calls whose sizes meet `condition`. They start as a copy of these."""
        test = as_value(condition).expr
        if test.dtype is not BOOL or not is_size(test):
            self._refuse(f"it can be specialised only on a test of sizes, not on {condition}")
        loops = Loops(self.schedule, self.tensor)
        current = vars(self.clone())
        vars(loops).update({name: current[name] for name in vars(loops)})
        self.specializations.append((test, loops))
        return loops

    def transform_layout(self, index_map: IndexMap, pad_value: ValueLike | None = None) -> None:
        """Stores the element at `indices` at `index_map(*indices)`; `pad_value` fills any gaps."""
        axes = self.layout.axes
        try:
            mapped = index_map(*map(Value, axes))
        except TypeError as error:
            self._refuse(f"the index map must take {len(axes)} indices: {error}")
        indices = tuple(map(as_index_of, mapped if isinstance(mapped, Sequence) else [mapped]))
        fill = None if pad_value is None else convert(as_value(pad_value), self.tensor.dtype)
        if fill and not (is_size(fill) and len(self.tensor.family) == 1):
            self._refuse("pad_value must be a number, for a stage of one tensor")
        for index in indices:
            own = is_size(substitute(index, dict.fromkeys(axes, ZERO)))
            if not (index.dtype is INDEX and own and is_nonnegative(index)):
                self._refuse(f"the index map's {index} is not an index that is never negative")
        layout = Layout(axes, indices, fill, self.layout.multiple)
        if not layout.is_one_to_one():
            self._refuse(f"the index map {list(indices)} may send two elements to one place")
        self.layout = layout

    def align_storage(self, multiple: int) -> None:
        """Starts each stored row at a multiple of so many elements."""
        self._check_not_output("given gaps between its rows")
        if not isinstance(multiple, Integral) or not 0 < multiple < 2**31:
            self._refuse(f"the multiple must be a positive integer, got {multiple!r}")
        self.layout = replace(self.layout, multiple=int(multiple))

    def cache_read(
        self, scope: Scope, readers: Sequence[Tensor | Stage], index_map: IndexMap | None = None
    ) -> Tensor:
        """Makes the readers read a copy, laid out by `index_map`, and returns it."""
        if len(self.tensor.family) > 1:
            self._refuse("it has several tensors; cache one through a ts.compute that copies it")
        names = [axis.name for axis in self.definition.axes]
        return _cache_read(self.schedule, self.tensor, names, scope, readers, index_map)

    def cache_write(self, scope: Scope) -> Tensor | tuple[Tensor, ...]:
        """Moves the computation to a new tensor, which it returns, and copies the result from it.

        The reduction's loops go with it. The other loops stay, to run the copy.
        """
        _check_scope(scope, self.tensor)
        self._check_can_move()
        caches = derived.write_caches(self)
        cache = Stage(self.schedule, caches[0], scope)
        cache.specializations = [
            (condition, Loops(self.schedule, cache.tensor)) for condition, _ in self.specializations
        ]
        for own, taken in zip(self.variants, cache.variants, strict=True):
            taken.take_over_work(own)
        moved = [axis for loops in self.variants for axis in loops.working_loops]
        self.schedule.move_guests(self.tensor, moved, host=cache.tensor)
        self._redefine(derived.copies(self, caches), cache)
        return caches if len(caches) > 1 else caches[0]

    def rfactor(self, axis: Axis) -> Tensor | tuple[Tensor, ...]:
        """Reduces in two steps. Returns the partial results, whose first axis stands for `axis`.

        That axis no longer reduces there, so it can be run in parallel or as a vector.
        """
        self.check_loops(axis)
        self._check_can_move()
        reducing = [other for other in self.loops if other.reduces]
        if not axis.reduces:
            self.refuse(axis, "it is not a reduction axis")
        if axis.ordered and axis is not reducing[0]:
            self.refuse(axis, f"the order of terms matters, so only {reducing[0]} can be factored")
        if self.definition.itself and not isinstance(self.definition, Scattered):
            self.refuse(axis, "the partial results would need the scan's last row")
        for other in (other for loops in self.variants for other in loops.working_loops):
            if self.schedule.guests(self.tensor, other):
                self.refuse(other, "other stages are placed in this loop, which rfactor replaces")
        partials, total = derived.factor(self, axis)
        self._redefine(total, Stage(self.schedule, partials[0]))
        return partials if len(partials) > 1 else partials[0]

    def _redefine(self, definition: Computed, source: Stage) -> None:
        """From now on this stage computes `definition`, which reads the new stage `source`."""
        for loops in self.variants:
            loops.redefine(definition)
        self.schedule.add_stage(source, before=[self])

    def _follow(self, host: Stage, axis: Axis) -> None:
        self.check_alive()
        host.check_scalar(axis)
        leader: Stage | None = host
        while leader and leader is not self:
            leader = self.schedule[leader.leader.host] if leader.leader else None
        if leader:
            host.refuse(axis, f"this stage already runs in the loops of {self.tensor.name}")
        following.shared_spans(self, host, *host.bound_at_root(), axis)
        self.compute_root()
        self.leader = self._place_in(host, axis)

    def _later_place(self, consumer: Tensor | Stage, axis: Axis) -> Place:
        host = self._stage(consumer)
        self._check_not_output("computed in part")
        next((loops for loops in host.variants if axis in loops.loops), host).check_scalar(axis)
        if self.schedule.rank(host) <= self.schedule.rank(self):
            host.refuse(axis, f"the stage does not come after {self.tensor.name}")
        return self._place_in(host, axis)

    def _place_in(self, host: Stage, axis: Axis) -> Place:
        self.schedule.link(self.tensor, [host.tensor])
        return Place(host.tensor, axis)

    def _stage(self, other: Tensor | Stage) -> Stage:
        return _stage_in(self.schedule, other)

    def _check_not_output(self, what: str) -> None:
        self.check_alive()
        if self.schedule.is_output(self.tensor):
            self._refuse(f"an output cannot be {what}")

    def _check_can_move(self) -> None:
        self.check_alive()
        if any(loops.packs for loops in self.variants):
            self._refuse("apply this primitive before pack")
        if any(loops.matrix_loops() for loops in self.variants):
            self._refuse("apply this primitive before tensorize")

    def _refuse(self, reason: str) -> NoReturn:
        raise ScheduleError(f"stage {self.tensor.name}: {reason}")


@of_primitives
class Source:
    """What `schedule[tensor]` gives for a placeholder or a constant, which has no loops."""

    def __init__(self, schedule: Schedule, tensor: Tensor) -> None:
        self.schedule = schedule
        self.tensor = tensor

    def cache_read(
        self, scope: Scope, readers: Sequence[Tensor | Stage], index_map: IndexMap | None = None
    ) -> Tensor:
        """Makes the readers read a copy, laid out by `index_map`, and returns it."""
        return _cache_read(self.schedule, self.tensor, [], scope, readers, index_map)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ScheduleError(
            f"{self.tensor.name} is not computed, so it has no {name}; cache_read it"
        )


def _stage_in(schedule: Schedule, given: Tensor | Stage) -> Stage:
    stage = schedule[given.tensor if isinstance(given, Loops | Source) else given]
    if not isinstance(stage, Stage):
        raise ScheduleError(f"{stage.tensor.name} is not computed, so it has no loops")
    return stage


def _check_scope(scope: Scope, tensor: Tensor) -> None:
    if scope not in get_args(Scope):
        raise ScheduleError(
            f"stage {tensor.name}: the scope is one of {get_args(Scope)}, not {scope!r}"
        )


def _cache_read(
    schedule: Schedule,
    tensor: Tensor,
    names: Sequence[str],
    scope: Scope,
    readers: Sequence[Tensor | Stage],
    index_map: IndexMap | None,
) -> Tensor:
    _check_scope(scope, tensor)
    stages = [
        _stage_in(schedule, x) for x in (readers if isinstance(readers, Sequence) else [readers])
    ]
    if not stages or any(tensor not in stage.body.buffers for stage in stages):
        names = [x.tensor.name for x in schedule.stages.values() if tensor in x.body.buffers]
        raise ScheduleError(f"stage {tensor.name}: cache_read takes some of its readers, {names}")
    cache = Stage(schedule, derived.read_cache(tensor, names), scope)
    if index_map:
        cache.transform_layout(index_map)
    _redirect(tensor, stages, redirector({tensor: cache.tensor}))
    schedule.add_stage(cache, before=stages)
    return cache.tensor


def _redirect(tensor: Tensor, readers: Sequence[Stage], rewrite: Rewriter) -> None:
    """Rewrites how these stages read `tensor`."""
    variants = [loops for reader in readers for loops in reader.variants]
    for loops in variants:
        if any(tensor in pack.read.buffers for pack in loops.packs):
            raise ScheduleError(f"stage {tensor.name}: {loops.tensor.name} packs it")
    for loops in variants:
        loops.take_body(rewrite(loops.body))
        loops.prefetches = [
            replace(x, read=read) for x in loops.prefetches for read in find(rewrite(x.read), Load)
        ]
