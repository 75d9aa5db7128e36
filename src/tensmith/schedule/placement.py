"""Puts stages inside each other's loops: producers before a step's work, followers after it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Set
from functools import partial
from itertools import takewhile

from tensmith.errors import ScheduleError
from tensmith.limits import DEEPEST_STATEMENT
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, less
from tensmith.loops.expr import TRUE, ZERO, Apply, Buffer, Const, Dim, Expr, Var
from tensmith.loops.passes.unroll import most_copies
from tensmith.loops.polynomial import add
from tensmith.loops.stmt import (
    Allocate,
    Stmt,
    block,
    depth_of,
    free_symbols,
    map_expressions,
    substitute_in,
    when,
)
from tensmith.loops.walk import load_rewriter
from tensmith.ordering import post_order
from tensmith.schedule.accumulation import reduction_nest
from tensmith.schedule.binding import Loop
from tensmith.schedule.following import shared_spans
from tensmith.schedule.loop_state import MOST_UNROLLED
from tensmith.schedule.looping import Loops
from tensmith.schedule.nest import Nest
from tensmith.schedule.regions import box_read_by, slide
from tensmith.schedule.schedule import Schedule
from tensmith.schedule.stage import Place, Stage
from tensmith.schedule.staging import Copy
from tensmith.schedule.storage import Box, Storage
from tensmith.te.tensor import Tensor

_MOST_NESTED_COPIES = 4 * MOST_UNROLLED

# Says whether a stage further out will make this copy.
Lift = Callable[[Copy], bool]


class Placement:
    def __init__(self, schedule: Schedule, arguments: Set[Tensor]) -> None:
        self.schedule = schedule
        # The loops over a block's threads that are round the stage being placed.
        self.threads: list[Var] = []
        self.producers: dict[Place, list[Stage]] = defaultdict(list)
        self.followers: dict[Tensor, list[tuple[Place, Stage]]] = defaultdict(list)
        for stage in schedule.stages.values():
            if stage.attachment:
                self.producers[stage.attachment].append(stage)
            elif stage.leader:
                self.followers[stage.leader.host].append((stage.leader, stage))
            if stage.storage and not stage.attachment:
                raise ScheduleError(f"stage {stage.tensor.name}: store_at needs compute_at as well")
        self.whole = {
            stage: Storage(stage, Box.whole(stage.tensor.dims))
            for stage in schedule.stages.values()
            if not (stage.attachment or self._is_used_up_by_followers(stage, arguments))
        }
        homes = {tensor: storage for storage in self.whole.values() for tensor in storage.buffers}
        self.resolve = load_rewriter(homes, lambda read: homes[read.buffer].read(read))

    def at_root(self, stage: Stage) -> tuple[list[Buffer], Stmt]:
        """A root stage with all its guests, and the packed copies that need a home."""
        copies, statement = self._compute(
            stage, Box.whole(stage.tensor.dims), self.whole.get(stage)
        )
        if (count := most_copies(statement)) > _MOST_NESTED_COPIES:
            problem = f"with the stages inside it, unrolling makes {count} copies of one statement"
            raise ScheduleError(f"stage {stage.tensor.name}: {problem}")
        padding = [self.whole[x].padding() for x in self._with_followers(stage) if x in self.whole]
        return copies, block((*padding, statement))

    def _with_followers(self, stage: Stage) -> list[Stage]:
        return post_order([stage], lambda x: [follower for _, follower in self.followers[x.tensor]])

    def _is_used_up_by_followers(self, stage: Stage, arguments: Set[Tensor]) -> bool:
        """If so, it needs memory only for one step of the loop that they are all in."""
        followers = self.followers[stage.tensor]
        is_private = not (
            stage.definition.itself or any(x in arguments for x in stage.tensor.family)
        )
        in_one_place = len({place for place, _ in followers}) == 1
        readers = set(self.schedule.consumers(stage.tensor))
        return is_private and in_one_place and readers <= {follower for _, follower in followers}

    def _compute(
        self, stage: Stage, box: Box, storage: Storage | None, lift: Lift | None = None
    ) -> tuple[list[Buffer], Stmt]:
        """Chooses between the stage's specialisations. With no `storage`, followers decide it."""
        buffers, statements = [], []
        unmet: Expr = TRUE
        for condition, loops in (*stage.specializations, (TRUE, stage)):
            if stage.scope == "shared" and self._is_among_threads(stage):
                loops = _cooperative(loops)
            nest = Nest(loops, box, self.resolve, partial(self._host, stage))
            followers = self.followers[stage.tensor]
            for place, _ in followers:
                loops.check_scalar(place.axis)
            nest.storage = storage or Storage(stage, self._finished_box(nest, followers[0][1])[0])
            copies = nest.stage_operands()
            body = reduction_nest(nest, loops.reduction) if loops.reduction else nest.elementwise()
            if lift and not stage.specializations:
                copies = [copy for copy in copies if not lift(copy)]
            buffers += [copy.packed.buffer for copy in copies]
            # A copy that needs no size stays outside the choice, where it can be made just once.
            fixed = [copy.fill for copy in copies if not free_symbols(copy.fill)]
            body = block((*(copy.fill for copy in copies if copy.fill not in fixed), body))
            statements += [*fixed, when(all_of((unmet, condition)), _assuming(condition, body))]
            unmet = all_of((unmet, apply(ops.NOT, condition)))
        return buffers, block(statements)

    def _is_among_threads(self, stage: Stage) -> bool:
        place = stage.attachment
        kinds = self.schedule[place.host].kinds.values() if place else ()
        return bool(self.threads) or any(kind.startswith(("threadIdx", "mma")) for kind in kinds)

    def _lift(self, host: Nest, loop: Loop, copy: Copy) -> bool:
        """Has a guest's copy made outside the host's serial loops that it does not depend on."""
        if copy.original.can_fail or any(map(self.schedule.stage_of, copy.original.buffers)):
            return False
        needed = free_symbols(copy.fill)
        position = start = host.loops.index(loop)
        while position and (each := host.loops[position]).kind == "serial":
            if each.var in needed or each.axis.reduces:
                break
            position -= 1
        if position < start:
            host.copies.append((host.loops[position].axis, copy))
        return position < start

    def _nested(
        self, stage: Stage, box: Box, storage: Storage | None, lift: Lift | None = None
    ) -> Stmt:
        copies, statement = self._compute(stage, box, storage, lift)
        for copy in copies:
            statement = Allocate(copy, statement)
        return statement

    def _host(self, stage: Stage, nest: Nest, loop: Loop, body: Stmt) -> Stmt:
        place, outside = Place(stage.tensor, loop.axis), self.threads
        around = nest.loops[: nest.loops.index(loop) + 1]
        self.threads = [*outside, *(each.var for each in around if each.is_threads and each.var)]
        if followers := [x for at, x in self.followers[stage.tensor] if at == place]:
            body = self._add_followers(stage, nest, followers, body)
        # Consumers go in first, because what they read decides what their producers compute.
        for producer in reversed(self.producers[place]):
            body = self._add_producer(producer, nest, loop, body)
            check_depth(producer, len(around) + depth_of(body))
        self.threads = outside
        return body

    def _finished_box(self, nest: Nest, follower: Stage) -> tuple[Box, Box]:
        """What one step of the follower's loop finishes: of its host, and so of the follower."""
        assert follower.leader
        spans, matched = shared_spans(
            follower, nest.stage, nest.loops, nest.binding, follower.leader.axis
        )
        starts = tuple(map(add, nest.box.origin, (span.start for span in spans)))
        finished = Box(starts, tuple(span.extent for span in spans))
        origin, extents = [ZERO] * follower.tensor.ndim, list(follower.tensor.dims)
        for own, hosts in matched.items():
            origin[own], extents[own] = finished.origin[hosts], finished.extents[hosts]
        return finished, Box(tuple(origin), tuple(extents))

    def _add_followers(self, stage: Stage, nest: Nest, followers: list[Stage], body: Stmt) -> Stmt:
        for follower in followers:
            finished, box = self._finished_box(nest, follower)
            body = block((body, self._nested(follower, box, self.whole.get(follower))))
            check_depth(follower, depth_of(body))
        if stage in self.whole:
            return body
        body = map_expressions(body, load_rewriter(nest.storage.buffers, nest.storage.read))
        # A step wholly past a clamped tail would repeat an element that lies outside its box.
        cut = [
            x for x, whole in zip(finished.extents, nest.box.extents, strict=True) if x is not whole
        ]
        return when(all_of(less(0, extent) for extent in cut), nest.storage.allocate(body))

    def _add_producer(self, stage: Stage, nest: Nest, loop: Loop, consumers: Stmt) -> Stmt:
        is_common = stage.scope == "shared" and not (stage.storage or stage.stored_at_root)
        box = box_read_by(consumers, stage, self.threads if is_common else ())
        if box is None:
            return consumers
        spanned = self._loops_spanned(stage, nest, loop)
        guards = [test for test, at in nest.branches.items() if at in {x.axis for x in spanned}]
        window = None
        # If the box does not slide simply with all those loops, it may with the inner ones.
        while spanned and not (
            window := slide(box, stage.tensor.dims, [x.var for x in spanned if x.var], guards)
        ):
            spanned = spanned[1:]
        storage = Storage(stage, window.stored, window.folded) if window else Storage(stage, box)
        consumers = map_expressions(consumers, load_rewriter(storage.buffers, storage.read))
        if window is None:
            producer = self._nested(stage, box, storage, partial(self._lift, nest, loop))
            return storage.allocate(block((producer, consumers)))
        nest.outside.setdefault(spanned[0].axis, []).append(storage)
        return block((when(window.runs, self._nested(stage, window.fresh, storage)), consumers))

    def _loops_spanned(self, stage: Stage, nest: Nest, loop: Loop) -> list[Loop]:
        """The host's serial loops, down to `loop`, across which the stage's storage lives."""
        if not (stage.storage or stage.stored_at_root):
            return []
        loops = nest.loops[: nest.loops.index(loop) + 1]
        if stage.storage and stage.storage.host is nest.stage.tensor:
            if stage.storage.axis not in [each.axis for each in loops]:
                problem = f"{stage.tensor.name} is stored here, but computed further out"
                nest.stage.refuse(stage.storage.axis, problem)
            loops = loops[[each.axis for each in loops].index(stage.storage.axis) + 1 :]
        # Each thread gets storage of its own, so only the loops inside the last parallel one count.
        for number, each in reversed(list(enumerate(loops))):
            if each.kind not in ("serial", "unrolled"):
                loops = loops[number + 1 :]
                break
        return [] if stage.definition.itself else loops


def check_depth(stage: Stage, depth: int) -> None:
    """The passes over statements recurse, and Python's stack is short."""
    if depth > DEEPEST_STATEMENT:
        problem = f"placed so, it makes statements nest more than {DEEPEST_STATEMENT} deep"
        raise ScheduleError(f"stage {stage.tensor.name}: {problem}; compute fewer in one nest")


def _cooperative(loops: Loops) -> Loops:
    """Unless it says how its steps are shared out, all of a block's threads take some."""
    if loops.definition.itself or set(loops.kinds.values()) - {"vectorized", "unrolled"}:
        return loops
    spread = loops.clone()
    for axis in takewhile(lambda axis: not axis.reduces, loops.loops):
        spread.kinds.setdefault(axis, "parallel")
    return spread


def _assuming(condition: Expr, body: Stmt) -> Stmt:
    match condition:
        case Apply(ops.EQ, (Dim() as size, Const() as value) | (Const() as value, Dim() as size)):
            return substitute_in(body, {size: value})
    return body
