"""Turns a schedule into a function, placing each stage's nest where the schedule says."""

from __future__ import annotations

from collections.abc import KeysView, Sequence

from tensmith.errors import ArgumentError, ScheduleError
from tensmith.loops.expr import Buffer
from tensmith.loops.passes.partition import partition_marked
from tensmith.loops.stmt import Function, block, free_buffers
from tensmith.ordering import post_order
from tensmith.schedule.placement import Placement, check_depth
from tensmith.schedule.schedule import Schedule
from tensmith.schedule.stage import Stage
from tensmith.schedule.work import notes_on
from tensmith.te.language import Scalar
from tensmith.te.tensor import Computed, Constant, Placeholder, Tensor, tensors_read
from tensmith.te.value import Value


def lower(
    schedule: Schedule, arguments: Sequence[Tensor | Value], name: str = "kernel"
) -> Function:
    """The loops for a schedule. Among the arguments, the computed tensors are the outputs."""
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"expected a ts.Schedule, got {type(schedule).__name__}")
    if not isinstance(arguments, Sequence):
        raise ArgumentError(f"expected a list of arguments, got {type(arguments).__name__}")
    for tensor in arguments:
        stage = schedule[tensor] if isinstance(tensor, Computed) else None
        if stage and not stage.layout.is_row_major:
            raise ScheduleError(f"stage {stage.tensor.name}: an argument keeps the caller's layout")
    return lower_with_layouts(schedule, arguments, name)


def lower_with_layouts(
    schedule: Schedule, arguments: Sequence[Tensor | Value], name: str
) -> Function:
    """As `lower`, but each output parameter has the layout that its stage chose."""
    tensors = _checked_arguments(schedule, arguments)
    placement = Placement(schedule, tensors)
    buffers: list[Buffer] = []
    statements = []
    for stage in _root_order(schedule):
        copies, statement = placement.at_root(stage)
        buffers += copies
        statements.append(statement)
    body = partition_marked(block(statements))
    for stray in free_buffers(body):
        if isinstance(stray, Placeholder) and stray not in tensors:
            raise ArgumentError(f"the input {stray.name} is read, but is not an argument")
        if (lost := schedule.stage_of(stray)) and (place := lost.attachment):
            where = f"axis {place.axis} of {place.host.name}"
            raise ScheduleError(
                f"stage {stray.name}: it is computed at {where}, but read outside it"
            )

    whole = {t: b for storage in placement.whole.values() for t, b in storage.buffers.items()}
    params = tuple(whole.get(tensor, tensor) for tensor in tensors)
    given = set(params)
    computed = [tensor for tensor in schedule.tensors if isinstance(tensor, Computed)]
    needs = (
        need for tensor in computed for member in tensor.family for need in member.requirements
    )
    return Function(
        name,
        params,
        frozenset(whole[tensor] for tensor in tensors if tensor in whole),
        body,
        tuple(buffer for buffer in (*buffers, *whole.values()) if buffer not in given),
        {tensor: tensor.data for tensor in schedule.tensors if isinstance(tensor, Constant)},
        tuple(dict.fromkeys(needs)),
        notes_on(schedule, tensors),
    )


def _checked_arguments(schedule: Schedule, arguments: Sequence[Tensor | Value]) -> KeysView[Tensor]:
    tensors: dict[Tensor, None] = {}
    for argument in arguments:
        tensor = argument.tensor if isinstance(argument, Scalar) else argument
        if not isinstance(tensor, Placeholder | Computed):
            kinds = "a placeholder, a scalar or a computed tensor"
            raise ArgumentError(f"an argument is {kinds}, got {tensor!r}")
        if tensor in tensors:
            raise ArgumentError(f"{tensor.name} is among the arguments twice")
        if isinstance(tensor, Computed) and schedule[tensor].attachment:
            raise ScheduleError(f"stage {tensor.name}: an argument cannot be computed in part")
        tensors[tensor] = None
    return tensors.keys()


def _root_order(schedule: Schedule) -> list[Stage]:
    """The stages that are in no other's loops, each after all that it and its guests read."""
    roots = {stage: _root_of(schedule, stage) for stage in schedule.stages.values()}
    needs: dict[Stage, list[Stage]] = {root: [] for stage, root in roots.items() if stage is root}
    for stage, root in roots.items():
        for source in filter(None, map(schedule.stage_of, tensors_read(stage.body))):
            is_leader = stage.leader is not None and stage.leader.host is source.tensor
            if roots[source] is not root:
                needs[root].append(roots[source])
            elif not (source.attachment or is_leader):
                problem = f"it would read {source.tensor.name} before that is complete"
                raise ScheduleError(f"stage {stage.tensor.name}: {problem}")
    order = post_order(needs, needs.__getitem__)
    rank = {root: number for number, root in enumerate(order)}
    for root in order:
        for source in needs[root]:
            if rank[source] > rank[root]:
                problem = (
                    f"its loops and those of {source.tensor.name} each need the other's results"
                )
                raise ScheduleError(f"stage {root.tensor.name}: {problem}")
    return order


def _root_of(schedule: Schedule, stage: Stage) -> Stage:
    chain = [stage]
    while place := chain[-1].attachment or chain[-1].leader:
        host = schedule[place.host]
        # An attached stage computes only what is read of it, which need not cover its follower.
        if host in chain or (chain[-1].leader and host.attachment):
            problem = f"it cannot run in the loops of {host.tensor.name}, which are inside others"
            raise ScheduleError(f"stage {chain[-1].tensor.name}: {problem}")
        chain.append(host)
        check_depth(stage, 3 * len(chain))
    return chain[-1]
