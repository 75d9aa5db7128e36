"""Random neighbours of a schedule, made by editing its steps, whoever chose them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, get_args

from tensmith.errors import ScheduleError
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import Expr, Load
from tensmith.loops.polynomial import product
from tensmith.loops.walk import find, substitute
from tensmith.schedule import Axis, Schedule
from tensmith.schedule.axes import Tail
from tensmith.schedule.looping import Loops
from tensmith.schedule.replay import replay
from tensmith.schedule.trace import Step
from tensmith.target import Target

# Nothing else depends on these. `accumulate` is not among them, because it is there for accuracy.
_OPTIONAL = ("pack", "prefetch", "partition", "parallel")
_RATIOS = (1 / 4, 1 / 2, 1 / 2, 2 / 3, 3 / 4, 4 / 3, 3 / 2, 2, 2, 4)


def mutated(
    schedule: Schedule, target: Target, sizes: Mapping[Expr, Expr], random: Random
) -> Schedule:
    """One to three changes away. It may be the same, or be refused when it is lowered."""
    for _ in range(random.choice((1, 1, 1, 2, 2, 3))):
        (change,) = random.choices(list(_CHANGES), list(_CHANGES.values()))
        editor = _Editor(schedule.copy(), target, sizes, random)
        # A change may find nothing to choose from.
        with contextlib.suppress(ScheduleError, IndexError):
            could_fit = editor.fits_in_registers()
            change(editor)
            if editor.fits_in_registers() or not could_fit:
                schedule = editor.schedule
    return schedule


class _Editor:
    def __init__(
        self, schedule: Schedule, target: Target, sizes: Mapping[Expr, Expr], random: Random
    ) -> None:
        self.schedule, self.target, self.sizes, self.random = schedule, target, sizes, random
        self.choice = random.choice
        # One stage is changed at a time, and most often the one with the most to do.
        stages = [loops for stage in schedule.stages.values() for loops in stage.variants]
        work = [self.length(*stage.variables) ** 0.5 for stage in stages]
        self.stage: Loops = random.choices(stages, work)[0]

    def length(self, *axes: Axis) -> int:
        return max(estimate(substitute(product(x.extent for x in axes), self.sizes)), 1)

    def fits_in_registers(self) -> bool:
        """Sums that are kept in memory take several times as long, and are not worth a trial."""
        stage, target = self.schedule[self.stage.tensor], self.target
        terms = [n for n, x in enumerate(stage.loops) if x.reduces and x not in stage.kinds]
        if not (stage.reduction and terms):
            return True
        inside = [x for x in stage.loops[terms[-1] + 1 :] if not x.reduces and self.length(x) > 1]
        vectors = -(-self.length(*stage.vector_loops()) // target.lanes(stage.reduction.dtype))
        copies = [axis for axis in inside if axis not in stage.vector_loops()]
        is_written_out = all(stage.kinds.get(axis) == "unrolled" for axis in copies)
        return is_written_out and self.length(*copies) * vectors < target.vector_registers

    def steps(self, *actions: str) -> list[tuple[int, Step]]:
        """The stage's steps of these kinds, with their places."""
        found = [(n, x) for n, x in enumerate(self.schedule.trace.steps) if x.action in actions]
        return [(n, step) for n, step in found if self._tensor_of(step) is self.stage.tensor]

    def rewrite(self, changes: Mapping[int, Step | None]) -> None:
        steps = (changes.get(n, step) for n, step in enumerate(self.schedule.trace.steps))
        self.schedule = replay(filter(None, steps), self.schedule.outputs, leniently=True)

    def rolled(self) -> list[Axis]:
        """The loops that are still loops, outermost first."""
        kinds = self.stage.kinds
        is_loop = (x for x in self.stage.loops if kinds.get(x, "parallel") == "parallel")
        return [axis for axis in is_loop if self.length(axis) > 1]

    def move(self, axis: Axis, place: int) -> None:
        loops = [other for other in self.stage.loops if other is not axis]
        self.stage.reorder(*loops[: max(place, 0)], axis, *loops[max(place, 0) :])

    def factor_near(self, split: Step, ratio: float) -> Step:
        """The split, by about `ratio` times as much, in whole vectors and often in even pieces."""
        factor, whole = split.arguments[1], self.length(self.axis_of(split))
        inner = self.inner_of(split)
        if inner in self.stage.vector_loops():
            wanted = factor * 2 if ratio > 1 else factor // 2
        else:
            grain = self.grain_of(inner)
            options = range(grain, min(4 * factor, whole + grain - 1) + 1, grain)
            even = [x for x in options if -whole % x < max(whole // 32, 1) and x != factor]
            pool = even if even and self.random.random() < 0.7 else options or [factor]
            wanted = min(pool, key=lambda x: (x == factor, abs(x - factor * ratio)))
        return _by(split, wanted)

    def axis_of(self, split: Step) -> Any:
        return self.schedule.trace.results[split.arguments[0][1]]

    def inner_of(self, split: Step) -> Any:
        axis = self.axis_of(split)
        return next((x.results[-1] for x in self.stage.relations if axis in x.sources), None)

    def grain_of(self, axis: Axis) -> int:
        """What it is split by in its turn."""
        return next((getattr(x, "factor", 1) for x in self.stage.relations if axis in x.sources), 1)

    def _tensor_of(self, step: Step) -> object:
        kind, number = step.stage[1] if step.stage[0] == "stage" else step.stage
        found: Any = self.schedule.tensors if kind == "tensor" else self.schedule.trace.results
        # A specialisation is known by its tensor and its place.
        return found[number][0] if isinstance(found[number], tuple) else found[number]


def _resize(e: _Editor) -> None:
    place, split = e.choice(e.steps("split"))
    e.rewrite({place: e.factor_near(split, e.choice(_RATIOS))})


def _reshape(e: _Editor) -> None:
    """One factor grows as another shrinks, so that a tile keeps its area."""
    splits, ratio = e.steps("split"), e.choice(_RATIOS)
    e.random.shuffle(splits)
    (first, a), (second, b) = splits[0], splits[1]
    e.rewrite({first: e.factor_near(a, ratio), second: e.factor_near(b, 1 / ratio)})


def _retile(e: _Editor) -> None:
    """Another shape of register tile, which still fills the registers."""
    splits = [(n, step, e.inner_of(step)) for n, step in e.steps("split")]
    lanes = e.length(*e.stage.vector_loops())
    wide, columns, _ = e.choice([x for x in splits if e.grain_of(x[2]) == lanes > 1])
    tall, rows, _ = e.choice([x for x in splits if e.stage.kinds.get(x[2]) == "unrolled"])
    vectors = e.choice(range(1, 7))
    count = max((e.target.vector_registers - 1) // vectors - e.choice((1, 1, 2, 3)), 1)
    e.rewrite({wide: _by(columns, vectors * lanes), tall: _by(rows, min(count, 16))})


def _by(split: Step, factor: int) -> Step:
    return split._replace(arguments=[split.arguments[0], factor])


def _change_tail(e: _Editor) -> None:
    place, split = e.choice(e.steps("split"))
    e.rewrite({place: split._replace(keywords={"tail": e.choice(get_args(Tail))})})


def _change_distance(e: _Editor) -> None:
    place, step = e.choice(e.steps("prefetch"))
    distance = max(round(step.keywords.get("distance", 1) * e.choice(_RATIOS)), 1)
    e.rewrite({place: step._replace(keywords={"distance": distance})})


def _drop(e: _Editor) -> None:
    e.rewrite({e.choice(e.steps(*_OPTIONAL))[0]: None})


def _drop_staging(e: _Editor) -> None:
    e.rewrite({e.choice(e.steps("pack", "prefetch"))[0]: None})


def _interchange(e: _Editor) -> None:
    loops = e.rolled()
    number = e.choice(range(1, len(loops)))
    e.move(loops[number], e.stage.loops.index(loops[number - 1]))


def _block(e: _Editor) -> None:
    """Cuts a loop in two, and moves the outer part out past a neighbour."""
    axis = e.choice([x for x in e.rolled()[1:] if e.length(x) > 3])
    factor = max(-(-e.length(axis) // e.choice((2, 3, 4, 8))), 2)
    outer, _ = e.stage.split(axis, factor, "shorten")
    e.move(outer, e.stage.loops.index(outer) - e.choice((1, 1, 2)))


def _unroll_innermost(e: _Editor) -> None:
    axis = e.rolled()[-1]
    outer, inner = e.stage.split(axis, min(e.choice((2, 2, 3, 4, 8)), e.length(axis)))
    e.stage.unroll(inner)
    e.stage.partition(outer)


def _unroll_and_jam(e: _Editor) -> None:
    """Several steps of an outer loop share the inner ones, and what those load."""
    axis = e.choice([x for x in e.rolled()[:-1] if not x.reduces])
    _, inner = e.stage.split(axis, min(e.choice((2, 2, 3, 4)), e.length(axis)), "clamp")
    e.move(inner, e.stage.loops.index(e.rolled()[-1]))
    e.stage.unroll(inner)


def _pack(e: _Editor) -> None:
    read, places = e.choice(find(e.stage.body, Load)), [None, *e.rolled()[:-1]]
    e.stage.pack(read, e.choice(places))


def _move_pack(e: _Editor) -> None:
    read, tensor = e.choice(e.stage.packs).read, e.stage.tensor
    e.rewrite({e.choice(e.steps("pack"))[0]: None})
    e.stage = e.schedule[tensor]
    e.stage.pack(read, e.choice([None, *e.rolled()[:-1]]))


def _prefetch(e: _Editor) -> None:
    axis = e.choice(e.rolled()[-3:])
    distances: Sequence[int] = (2, 4, 8, 16, 32) if axis is e.rolled()[-1] else (1, 1, 2)
    e.stage.prefetch(e.choice(find(e.stage.body, Load)), axis, e.choice(distances))


def _share_more(e: _Editor) -> None:
    e.stage.parallel(e.choice([x for x in e.rolled() if x not in e.stage.kinds][:1]))


def _partition(e: _Editor) -> None:
    e.stage.partition(e.choice(e.rolled()))


def _move_guest(e: _Editor) -> None:
    guest = e.choice([x for x in e.schedule.stages.values() if x.attachment])
    assert guest.attachment
    host = e.schedule[guest.attachment.host]
    place = host.loops.index(guest.attachment.axis) + e.choice((-1, 1))
    guest.compute_at(host, host.loops[max(place, 0)])


_CHANGES: Mapping[Callable[[_Editor], None], int] = {
    _resize: 10, _reshape: 3, _retile: 4, _change_tail: 1, _change_distance: 1, _drop: 1,
    _drop_staging: 3, _interchange: 3, _block: 2, _unroll_innermost: 3, _unroll_and_jam: 2,
    _pack: 1, _move_pack: 1, _prefetch: 3, _share_more: 1, _partition: 1, _move_guest: 1,
}  # fmt: skip
