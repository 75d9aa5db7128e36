"""Lowers with an automatic schedule, and a second one where a single row wants other loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensmith.autoschedule import choose_primitives
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, equal, load
from tensmith.loops.expr import ONE, Buffer, Expr
from tensmith.loops.stmt import (
    Function,
    Prefetch,
    Stmt,
    Store,
    block,
    free_symbols,
    map_children,
    map_expressions,
    parts_of,
    substitute_in,
    when,
)
from tensmith.loops.walk import load_rewriter
from tensmith.schedule import Schedule
from tensmith.schedule.lower import lower_with_layouts
from tensmith.target import Target
from tensmith.te.tensor import Computed, Tensor
from tensmith.te.value import Value


def lower_automatically(
    arguments: Sequence[Tensor | Value], target: Target, name: str, *, free_layouts: bool = False
) -> tuple[Function, Schedule]:
    """The function, and the schedule that it runs for most sizes."""
    outputs = [tensor for tensor in arguments if isinstance(tensor, Computed)]
    schedule = Schedule(outputs)
    sizes = choose_primitives(schedule, target, free_layouts=free_layouts)
    general = lower_with_layouts(schedule, arguments, name)
    if not sizes:
        return general, schedule

    size = min(sizes, key=lambda size: size.order)
    second = Schedule(outputs)
    for tensor in outputs:
        second[tensor].layout = schedule[tensor].layout
    choose_primitives(second, target, single=size)
    single = lower_with_layouts(second, arguments, name)
    body = _renamed(single.body, dict(zip(single.params, general.params, strict=True)))
    is_one = equal(size, ONE)
    parts = [
        *_only_when(is_one, body, {size: ONE}),
        *_only_when(apply(ops.NOT, is_one), general.body, {}),
    ]
    temporaries = (*general.temporaries, *single.temporaries)
    return replace(general, body=block(parts), temporaries=temporaries), schedule


def _only_when(condition: Expr, body: Stmt, known: Mapping[Expr, Expr]) -> list[Stmt]:
    """Work on constants stays outside the choice, where it can be done just once."""
    return [
        when(condition, substitute_in(part, known)) if free_symbols(part) else part
        for part in parts_of(body)
    ]


def _renamed(body: Stmt, buffers: Mapping[Buffer, Buffer]) -> Stmt:
    def rename(part: Stmt) -> Stmt:
        if isinstance(part, Store | Prefetch):
            return replace(part, buffer=buffers.get(part.buffer, part.buffer))
        return map_children(part, rename)

    reread = load_rewriter(buffers, lambda x: load(buffers[x.buffer], x.indices, x.predicate))
    return map_expressions(rename(body), reread)
