"""Chooses a schedule from what the expressions access and what the processor has.

It applies only the primitives that a user has, and never asks which operator a stage came from.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensmith.autoschedule.accesses import Accesses
from tensmith.autoschedule.contraction import plan_contraction
from tensmith.autoschedule.factoring import split_long_reductions
from tensmith.autoschedule.inlining import inline_stages
from tensmith.autoschedule.nesting import nest_stages
from tensmith.autoschedule.plan import Plan
from tensmith.autoschedule.scatter import Scatter
from tensmith.autoschedule.streaming import plan_streaming
from tensmith.schedule import Schedule
from tensmith.target import Target, as_target
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Computed, Constant, Tensor, Weight


def auto_schedule(
    outputs: Tensor | Iterable[Tensor], target: Target | str = "cpu", *, free_layouts: bool = False
) -> Schedule:
    """A schedule for `outputs`, to use or edit. With `free_layouts` it may permute their axes."""
    target = as_target(target)
    schedule = Schedule(outputs)
    constants = _constant_tensors(schedule)
    inline_stages(schedule)
    split_long_reductions(schedule)

    # Producers go first, because their layouts decide which way their consumers should run.
    plans: dict[Tensor, Plan] = {}
    for tensor, stage in schedule.stages.items():
        is_free = free_layouts or set(stage.tensor.family).isdisjoint(schedule.outputs)
        if isinstance(stage.definition, Scattered):
            plans[tensor] = Scatter(Accesses(stage, target, constants, free_layout=True))
            continue
        accesses = Accesses(stage, target, constants, free_layout=is_free)
        options = [*plan_contraction(accesses), *plan_streaming(accesses)]
        plans[tensor] = min(options, key=lambda plan: plan.cycles)
        if is_free:
            plans[tensor].choose_layout()

    hosts = nest_stages(schedule, plans)
    hosting = set(hosts.values())
    row_loops = {t: plan.apply(t in hosts, t in hosting) for t, plan in plans.items()}
    for tensor, host in hosts.items():
        row_loop = row_loops[host]
        assert row_loop is not None
        schedule[tensor].compute_at(host, row_loop)
    return schedule


def _constant_tensors(schedule: Schedule) -> set[Tensor]:
    known: set[Tensor] = set()
    for tensor in schedule.tensors:
        is_derived = isinstance(tensor, Computed) and tensor.body.buffers <= known
        is_static = not any(size.variables for size in tensor.dims)
        if isinstance(tensor, Constant | Weight) or (is_derived and is_static):
            known.add(tensor)
    return known
