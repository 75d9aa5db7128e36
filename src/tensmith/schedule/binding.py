"""Gives a stage's loops their variables, for one region of its tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import less
from tensmith.loops.expr import ONE, TRUE, ZERO, Expr, Var
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import MATRIX_SHAPE, LoopKind
from tensmith.schedule.axes import Axis, Binding, Relation, Span

# Loops of these kinds always run all their steps, and a test leaves out those that are not real.
_FIXED = ("vectorized", "unrolled", *MATRIX_SHAPE)


class OutOfOrderError(Exception):
    """A loop's extent depends on a loop that is not outside it."""


@dataclass(frozen=True)
class Loop:
    """A loop that runs once has no variable."""

    axis: Axis
    var: Var | None
    kind: LoopKind

    @property
    def value(self) -> Expr:
        return self.var or ZERO

    @property
    def is_rolled(self) -> bool:
        return self.kind not in _FIXED

    @property
    def is_threads(self) -> bool:
        return self.kind.startswith("threadIdx")

    @property
    def largest_extent(self) -> Expr:
        return upper_bound(self.var.extent) if self.var else ONE


def bind_loops(
    extents: Mapping[Axis, Expr],
    relations: Sequence[Relation],
    order: Sequence[Axis],
    kinds: Mapping[Axis, LoopKind],
) -> tuple[list[Loop], Binding]:
    """`extents` are those of the tensor's own axes; `order` is the loops', outermost first."""
    binding = Binding(dict(extents))
    made_by = {axis: relation for relation in relations for axis in relation.results}
    pending = list(reversed(relations))

    def extent_of(axis: Axis) -> Expr:
        if axis not in binding.extents:
            for source in made_by[axis].sources:
                extent_of(source)
            binding.extents[axis] = made_by[axis].pass_down(binding, axis)
        return binding.extents[axis]

    loops = []
    for axis in order:
        try:
            extent = extent_of(axis)
        except KeyError as missing:
            raise OutOfOrderError(f"{axis} must stay inside {missing}, which shortens it") from None
        kind = kinds.get(axis, "serial")
        fixed = kind in _FIXED
        steps = extent
        if kind in MATRIX_SHAPE:
            steps = axis.extent
        elif fixed:
            steps = as_index(max(min(upper_bound(extent).high, axis.extent.high), 1))
        loops.append(Loop(axis, None if steps is ONE else Var(axis.name, steps), kind))
        binding.values[axis] = loops[-1].value
        if fixed:
            binding.guards.append((axis, less(loops[-1].value, extent)))
        for relation in list(pending):
            if all(result in binding.values for result in relation.results):
                relation.pass_up(binding)
                pending.remove(relation)
    binding.guards = [(axis, guard) for axis, guard in binding.guards if guard is not TRUE]
    return loops, binding


def spans_within(
    loops: Sequence[Loop], binding: Binding, relations: Sequence[Relation], axis: Axis
) -> dict[Axis, Span] | None:
    """What each axis covers in one step of `axis`; None unless that is exactly a box."""
    depth = [each.axis for each in loops].index(axis)
    spans = {each.axis: Span(each.value, ONE, "one") for each in loops[: depth + 1]}
    spans.update({x.axis: Span(ZERO, binding.extents[x.axis], "all") for x in loops[depth + 1 :]})
    for relation in reversed(relations):
        above = relation.span_up(binding, *(spans[result] for result in relation.results))
        if above is None:
            return None
        spans.update(zip(relation.sources, above, strict=True))
    return spans
