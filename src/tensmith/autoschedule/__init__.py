"""Chooses a schedule from what the expressions access and what the processor has.

It applies only the primitives that a user has, and never asks which operator a stage came from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tensmith.autoschedule.accesses import Accesses, Role
from tensmith.autoschedule.contraction import plan_contraction
from tensmith.autoschedule.dots import gather_words
from tensmith.autoschedule.factoring import split_long_reductions
from tensmith.autoschedule.inlining import inline_stages
from tensmith.autoschedule.inner_products import plan_inner_products
from tensmith.autoschedule.nesting import nest_stages
from tensmith.autoschedule.phases import plan_phases
from tensmith.autoschedule.plan import Plan, keep_terms_inside
from tensmith.autoschedule.scatter import Scatter
from tensmith.autoschedule.short_rows import plan_short_rows
from tensmith.autoschedule.streaming import plan_streaming
from tensmith.autoschedule.windows import plan_windows
from tensmith.loops.expr import Expr
from tensmith.schedule import Schedule
from tensmith.target import Target, as_target
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Tensor, constant_tensors

_PLANNERS = (
    plan_contraction, plan_phases, plan_streaming, plan_short_rows, plan_windows,
    plan_inner_products,
)  # fmt: skip


def auto_schedule(outputs: Tensor | Iterable[Tensor], target: Target | str = "cpu") -> Schedule:
    """A schedule for `outputs`, to use or edit."""
    schedule = Schedule(outputs)
    choose_primitives(schedule, as_target(target))
    return schedule


def with_layouts_of(other: Schedule) -> Schedule:
    """Plain loops for the same outputs, which store them in the same order."""
    schedule = Schedule(other.outputs)
    for tensor in other.outputs:
        order = other[tensor].layout.order
        schedule[tensor].transform_layout(lambda *index, order=order: [index[n] for n in order])
    return schedule


def _options(accesses: Accesses) -> list[Plan]:
    return [plan for planner in _PLANNERS for plan in planner(accesses)]


def _cheapest(plans: Sequence[Plan]) -> Plan:
    return min(plans, key=lambda plan: plan.cycles)


def choose_primitives(
    schedule: Schedule,
    target: Target,
    *,
    free_layouts: bool = False,
    single: Expr | None = None,
    pick: Callable[[Sequence[Plan]], Plan] = _cheapest,
) -> set[Expr]:
    """With `free_layouts` it may permute the outputs' axes. It takes the size `single` to be 1.

    Returns the sizes that would want another schedule if they were 1.
    """
    constants = constant_tensors(schedule.tensors)
    if target.gpu:
        from tensmith.autoschedule.gpu import choose_for_gpu  # noqa: PLC0415 (seldom needed)

        return choose_for_gpu(schedule, target, constants, free_layouts=free_layouts, single=single)
    inline_stages(schedule, constants)
    chosen = gather_words(schedule, target, constants)
    split_long_reductions(schedule, target, constants)
    chosen |= {tensor for tensor, x in schedule.stages.items() if not x.layout.is_row_major}

    def plan_stages(roles: Mapping[Tensor, Role]) -> dict[Tensor, Plan]:
        """Producers go first, because their layouts decide which way their consumers should run."""
        plans: dict[Tensor, Plan] = {}
        for tensor, stage in schedule.stages.items():
            if isinstance(stage.definition, Scattered):
                plans[tensor] = Scatter(Accesses(stage, target, constants, free_layout=True))
                continue
            is_free = free_layouts or not schedule.is_output(stage.tensor)
            is_free = is_free and tensor not in chosen
            role = roles.get(tensor, Role())
            ones = {axis: 1 for axis in stage.axes if axis.extent is single}
            role = replace(role, lengths=role.lengths | ones)
            accesses = partial(Accesses, stage, target, constants, role)
            plans[tensor] = pick(_options(accesses(free_layout=is_free)))
            if is_free and plans[tensor].parts_merged_axes():
                plans[tensor] = pick(_options(accesses(free_layout=False)))
            elif is_free:
                plans[tensor].choose_layout()
        return plans

    plans = plan_stages({})
    if roles := nest_stages(schedule, plans, constants):
        # A block of rows may be best run another way than the whole.
        plans = plan_stages(roles)
    row_loops = {tensor: plan.apply() for tensor, plan in plans.items()}
    for tensor, role in roles.items():
        if role.host:
            row_loop = row_loops[role.host]
            assert row_loop is not None
            keep_terms_inside(schedule[role.host], row_loop)
            schedule[tensor].compute_at(role.host, row_loop)
            if roles[role.host].slides:
                loops = schedule[role.host].loops
                schedule[tensor].store_at(role.host, loops[loops.index(row_loop) - 1])
    return {size for plan in plans.values() for size in plan.needs_many}
