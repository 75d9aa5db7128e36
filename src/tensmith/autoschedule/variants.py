"""Lowers with an automatic schedule, and a second one where a single row wants other loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensmith.autoschedule import choose_primitives, with_layouts_of
from tensmith.autoschedule.wins import Choice
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, equal
from tensmith.loops.expr import ONE, Buffer, Expr
from tensmith.loops.passes.constants import is_constant_work
from tensmith.loops.stmt import (
    Function,
    Stmt,
    block,
    buffers_written,
    parts_of,
    replace_buffers,
    substitute_in,
    when,
)
from tensmith.schedule import Schedule
from tensmith.schedule.lower import lower_with_layouts
from tensmith.target import Target
from tensmith.te.tensor import Computed, Tensor, Weight
from tensmith.te.value import Value


def lower_automatically(
    arguments: Sequence[Tensor | Value], target: Target, name: str, *, free_layouts: bool = False
) -> tuple[Function, Schedule]:
    """The function, and the schedule that it runs for most sizes."""
    outputs = [tensor for tensor in arguments if isinstance(tensor, Computed)]
    schedule = Schedule(outputs)
    sizes = choose_primitives(schedule, target, free_layouts=free_layouts)
    schedule = _revised(Choice(schedule, arguments), target)
    general = lower_with_layouts(schedule, arguments, name)
    if not sizes:
        return general, schedule

    size = min(sizes, key=lambda size: size.order)
    second = with_layouts_of(schedule)
    choose_primitives(second, target, single=size)
    second = _revised(Choice(second, arguments, size), target)
    single = lower_with_layouts(second, arguments, name)
    body = replace_buffers(single.body, dict(zip(single.params, general.params, strict=True)))
    is_one = equal(size, ONE)
    parts = [
        *_only_when(is_one, replace(single, body=body), {size: ONE}),
        *_only_when(apply(ops.NOT, is_one), general, {}),
    ]
    temporaries = (*general.temporaries, *single.temporaries)
    assert general.notes
    notes = replace(general.notes, schedule=f"{schedule}\n\n# When {str(size)!r} is 1:\n{second}")
    return replace(general, body=block(parts), temporaries=temporaries, notes=notes), schedule


def _revised(choice: Choice, target: Target) -> Schedule:
    return target.reviser(choice) if target.reviser else choice.schedule


def _only_when(condition: Expr, variant: Function, sizes: Mapping[Expr, Expr]) -> Iterator[Stmt]:
    """Work on constants stays outside the choice, where it can be done just once."""
    known: set[Buffer] = {x for x in variant.params if isinstance(x, Weight)}
    known.update(variant.constants, variant.temporaries)
    for part in parts_of(variant.body):
        if is_constant_work(part, known):
            yield part
        else:
            known -= buffers_written(part)
            yield when(condition, substitute_in(part, sizes))
