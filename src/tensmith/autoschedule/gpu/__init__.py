"""Chooses a schedule for a GPU, from what the expressions access and what the device has."""

from __future__ import annotations

from collections.abc import Set
from functools import partial

from tensmith.autoschedule.factoring import split_long_reductions
from tensmith.autoschedule.gpu import contraction, streaming
from tensmith.autoschedule.gpu.nesting import nest_rows
from tensmith.autoschedule.gpu.work import Survey, Work, is_fixed
from tensmith.autoschedule.inlining import inline_stages
from tensmith.loops.expr import Dim, Expr, Load, Select
from tensmith.loops.halves import unwidened
from tensmith.loops.polynomial import product
from tensmith.schedule import Schedule, Stage
from tensmith.target import Target
from tensmith.te.tensor import Tensor

# A piece of a sum is worth blocks of its own, and a second kernel, from this many terms.
_SHORTEST_PIECE = 256


def choose_for_gpu(
    schedule: Schedule,
    target: Target,
    constants: Set[Tensor],
    *,
    free_layouts: bool,
    single: Expr | None,
) -> set[Expr]:
    """As `choose_primitives`."""
    survey: Survey = partial(Work, target=target, constants=constants, single=single)
    inline_stages(schedule, constants)
    for stage in reversed(list(schedule.stages.values())):
        if stage.tensor not in schedule.outputs and _only_copies(stage):
            stage.inline()
    split_long_reductions(schedule, target, constants)
    for stage in list(schedule.stages.values()):
        is_free = free_layouts or set(stage.tensor.family).isdisjoint(schedule.outputs)
        if is_free and stage.layout.indices == stage.layout.axes:
            _choose_layout(survey(stage))
        contraction.lay_out_weights(survey(stage))
    sides = (x for stage in schedule.stages.values() if (x := contraction.sides_of(survey(stage))))
    rows = {product(axis.extent for axis in each.rows) for each in sides}

    done = set()
    for stage in reversed(list(schedule.stages.values())):
        if stage not in done and stage.tensor in schedule.stages:
            members = nest_rows(survey(stage), survey)
            done.update(members)
            if not members:
                _schedule_alone(survey(stage), survey)
    return {size for size in rows if isinstance(size, Dim)}


def _only_copies(stage: Stage) -> bool:
    """A tile in shared memory is widened and padded as it is filled, at no cost."""
    match unwidened(stage.body):
        case Load():
            pass
        case Select((condition, Load(), fill)) if condition.is_pure and fill.is_pure:
            pass
        case _:
            return False
    return not (stage.definition.itself or stage.body.can_fail or len(stage.tensor.family) > 1)


def _choose_layout(work: Work) -> None:
    """A result lies as the largest operand does; after weights, with their axes innermost."""
    stage, order = work.stage, work.order_of_reads()
    if sides := contraction.sides_of(work):
        order = sides.order_after_weights()
    if order and not stage.definition.itself:
        ranks = {axis: rank for rank, axis in enumerate(order)}
        numbers = sorted(range(len(stage.axes)), key=lambda n: ranks.get(stage.axes[n], -1))
        stage.transform_layout(lambda *indices: [indices[number] for number in numbers])


def _schedule_alone(work: Work, survey: Survey) -> None:
    sides = contraction.sides_of(work)
    if sides:
        blocks = contraction.best_tile(work, sides).blocks(work, sides) * is_fixed(work.spatial)
    else:
        blocks = streaming.blocks_across_columns(work)
    pieces = (
        min(2 * work.processors // blocks, work.fixed_terms // _SHORTEST_PIECE) if blocks else 0
    )
    if pieces >= 4 and not (work.stage.definition.itself or work.is_ordered):
        terms = work.fuse(sides.depth if sides else work.reducing)
        length = -(-work.fixed_terms // (pieces * 64)) * 64
        partials = work.stage.rfactor(work.stage.split(terms, length)[0])
        first = partials[0] if isinstance(partials, tuple) else partials
        _choose_layout(survey(work.stage.schedule[first]))
        _plan(survey(work.stage.schedule[first]))
        work = survey(work.stage)
    _plan(work)


def _plan(work: Work) -> None:
    if sides := contraction.sides_of(work):
        contraction.schedule_tiles(work, sides, contraction.best_tile(work, sides))
    else:
        streaming.schedule_streaming(work)
