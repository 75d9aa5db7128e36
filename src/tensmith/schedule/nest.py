"""Builds one stage's loop nest, over one box of its tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import all_of, conjuncts, less, slack_of
from tensmith.loops.expr import Buffer, Expr, Load
from tensmith.loops.passes.partition import partition, trim
from tensmith.loops.polynomial import add
from tensmith.loops.stmt import Allocate, For, Stmt, Store, block, loop, when
from tensmith.loops.walk import Rewriter, load_rewriter, replacer, substituter
from tensmith.schedule import staging
from tensmith.schedule.axes import Axis, Binding, Split
from tensmith.schedule.binding import Loop, bind_loops
from tensmith.schedule.looping import Loops
from tensmith.schedule.storage import Box, Storage, fill
from tensmith.schedule.tiling import shared_tiles
from tensmith.te.scatter import Scattered

# Takes the body of one of the nest's loops, and adds the stages that are computed there.
Host = Callable[["Nest", Loop, Stmt], Stmt]


class Nest:
    """The loops and their tests. `accumulation` fills in a reduction's statements."""

    # Where results go. It can depend on the loops, so it is set once they are bound.
    storage: Storage

    def __init__(self, stage: Loops, box: Box, resolve: Rewriter, host: Host) -> None:
        """`resolve` turns reads of tensors that are stored whole into reads of their buffers."""
        self.stage = stage
        self.box = box
        self.resolve = resolve
        self.host = host
        extents = {axis: axis.extent for axis in stage.variables}
        self._starts: dict[Axis, Expr] = {}
        if not isinstance(stage.definition, Scattered):
            extents.update(zip(stage.axes, box.extents, strict=True))
            self._starts.update(zip(stage.axes, box.origin, strict=True))
        loops, self.binding = bind_loops(extents, stage.relations, stage.loops, stage.kinds)
        stage.check_copies({x.axis: x.largest_extent for x in loops if not x.is_rolled})
        # A tensorized loop's steps are the innermost thing of all: they lie within a lane.
        self.loops = sorted(loops, key=lambda each: each.axis in stage.tensorized)
        self._locate(self.binding)
        # Each test, and whether it leaves out a term of the reduction rather than an element.
        self.guards = {test: axis.reduces for axis, test in self.binding.guards}
        self.guards.update(dict.fromkeys(self._term_tests(), True))
        self.branches = self._place_guards()
        # Storage that lives across the steps of a loop.
        self.outside: dict[Axis, list[Storage]] = {}
        self.copies: list[tuple[Axis | None, staging.Copy]] = []
        self.prefetches: dict[Axis, list[Stmt]] = {}

    def _locate(self, binding: Binding) -> None:
        variables = self.stage.variables
        values = {axis: add(self._starts.get(axis, 0), binding.values[axis]) for axis in variables}
        self.position = tuple(values[axis] for axis in self.stage.axes)
        self.in_loops = substituter({var: values[axis] for axis, var in variables.items()})

    def without_repeats(self, axis: Axis) -> Nest:
        """The same nest, but it skips the steps of this loop that a clamped tail would repeat."""
        binding = Binding(self.binding.extents, {each.axis: each.value for each in self.loops})
        for relation in reversed(self.stage.relations):
            if isinstance(relation, Split) and (relation.inner, relation.tail) == (axis, "clamp"):
                relation = replace(relation, tail="guard")
            relation.pass_up(binding)
        twin = shallow_copy(self)
        twin._locate(binding)
        twin.guards = {test: x.reduces for x, test in binding.guards} | self.guards
        return twin

    def stage_operands(self) -> list[staging.Copy]:
        """Plans the packs and prefetches. Returns the copies to be made before the nest."""
        reads: dict[tuple[Axis | None, Buffer], list[Load]] = {}
        for pack in self.stage.packs:
            if isinstance(read := self._translate(pack.read), Load):
                reads.setdefault((pack.at, read.buffer), []).append(read)
        for (at, _), loads in reads.items():
            parallel = at is None and "parallel" in self.stage.kinds.values()
            copies = staging.pack_all(loads, self.inside(at), list(self.guards), parallel)
            self.copies += [(at, copy) for copy in copies]
        for axis in (each.axis for each in self.loops if each.axis in self.stage.sharing):
            self.copies += [(axis, copy) for copy in shared_tiles(self, axis)]
        for ahead in self.stage.prefetches:
            inner = self.inside(ahead.axis)
            # Where a copy is yet to be made, it is the original that is needed.
            later = [self.loops[-len(inner) - 1], *inner]
            read = self.operand(ahead.read, later)
            if isinstance(read, Load) and not self.stage.schedule.stage_of(read.buffer):
                rolled = [ahead.axis, *(each.axis for each in inner if each.is_rolled)]
                hint = staging.prefetch(read, later[0], ahead.distance, inner)
                self.prefetches.setdefault(rolled[-1], []).append(hint)
        return [copy for at, copy in self.copies if at is None]

    def elementwise(self) -> Stmt:
        """The whole nest, for a stage with no reduction."""
        definition = self.stage.definition
        if not isinstance(definition, Scattered):
            return self.around(self.loops, self.finish(self.stage.bodies))
        (buffer,) = self.storage.buffers.values()
        old, value = map(self.operand, self.stage.body.args)
        update = block(())
        if isinstance(old, Load):
            (new,) = definition.reducer.combine([old], [value])
            tests = [*self.tests(reduces=False), *self.tests(reduces=True), old.predicate]
            update = when(all_of(tests), Store(buffer, old.indices, new))
        start = [fill(buffer, definition.initial)] if definition.initial else []
        return block((*start, self.around(self.loops, update)))

    def finish(self, bodies: Sequence[Expr], ended: Sequence[Loop] = ()) -> Stmt:
        """Stores one element of each tensor."""
        slot = self.storage.slot(self.position)
        pairs = zip(self.storage.buffers.values(), bodies, strict=True)
        stores = [Store(buffer, slot, self.operand(body, ended)) for buffer, body in pairs]
        return when(all_of(self.tests(reduces=False)), block(stores))

    def operand(self, expr: Expr, ended: Sequence[Loop] = ()) -> Expr:
        """`expr` in terms of this nest's loops, and of the copies that outlive the `ended` ones."""
        gone = {each.axis for each in ended}
        copies = [copy for at, copy in self.copies if at not in gone]
        live = dict(pair for x in copies for pair in ((x.original, x.packed), *x.others))
        return replacer(live)(self._translate(expr))

    def tests(self, *, reduces: bool) -> list[Expr]:
        """The guards that are left for the innermost statement."""
        return [x for x, kind in self.guards.items() if kind == reduces and x not in self.branches]

    def inside(self, axis: Axis | None) -> list[Loop]:
        return self.loops[[x.axis for x in self.loops].index(axis) + 1 :] if axis else self.loops

    def around(self, loops: Sequence[Loop], body: Stmt) -> Stmt:
        """Wraps `body` in `loops`, with all that the schedule places in each."""
        for each in reversed(loops):
            body = block((*self.prefetches.get(each.axis, ()), body))
            for at, copy in self.copies:
                if at is each.axis:
                    body = Allocate(copy.packed.buffer, block((copy.fill, body)))
            runs = all_of(test for test, at in self.branches.items() if at is each.axis)
            body = plain([each], when(runs, self.host(self, each, body)))
            if isinstance(body, For) and body.var is each.var and each.is_rolled:
                short, is_split = trim(body), each.axis in self.stage.partitioned
                if is_split and short.kind != "serial":
                    body = partition(short)
                else:
                    # It waits until the producers are placed, whose boxes it would complicate.
                    body = loop(short.var, short.body, "partitioned" if is_split else short.kind)
            for storage in self.outside.get(each.axis, ()):
                body = storage.allocate(body)
        return body

    def _translate(self, expr: Expr) -> Expr:
        expr = self.resolve(expr)
        if itself := self.stage.definition.itself:
            own = self.stage.tensor
            reread = load_rewriter(
                {itself}, lambda x: self.storage.read(Load(own, x.indices, x.predicate))
            )
            expr = reread(expr)
        return self.in_loops(expr)

    def _term_tests(self) -> list[Expr]:
        """The reduction's own tests; and for each that differs by lane, that some lane passes."""
        if self.stage.reduction is None:
            return []
        tests = conjuncts(self.in_loops(self.stage.reduction.condition))
        lanes = {each.var for each in self.loops if each.kind == "vectorized"}
        slacks = [slack for slack in map(slack_of, tests) if slack and slack.variables & lanes]
        return [
            *tests,
            *conjuncts(all_of(less(-1, upper_bound(x, lanes.__contains__)) for x in slacks)),
        ]

    def _place_guards(self) -> dict[Expr, Axis]:
        """The guards that can skip whole inner loops, each with the loop that decides it."""
        placed = {}
        for test, reduces in self.guards.items():
            deciding = [n for n, each in enumerate(self.loops) if each.var in test.variables]
            outside = self.loops[: max(deciding, default=0) + 1]
            last = outside[-1]
            is_loop = last.kind != "vectorized" and last.axis not in self.stage.tensorized
            # Otherwise it would skip either an element's start and finish, or its place in a tile.
            if is_loop and reduces == any(each.axis.reduces for each in outside):
                placed[test] = last.axis
        return placed


def plain(loops: Sequence[Loop], body: Stmt) -> Stmt:
    for each in reversed(loops):
        body = loop(each.var, body, each.kind) if each.var else body
    return body
