"""A schedule: one stage for each computed tensor that its outputs reach."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from tensmith.errors import ArgumentError, ScheduleError
from tensmith.loops.expr import Buffer
from tensmith.schedule.axes import Axis
from tensmith.schedule.script import format_schedule
from tensmith.schedule.stage import Source, Stage
from tensmith.schedule.trace import Trace
from tensmith.te.tensor import Computed, Tensor, reachable


class Schedule:
    """How to compute some tensors. `schedule[tensor]` is that tensor's stage.

    It prints as the Python calls that rebuild it.
    """

    def __init__(self, outputs: Tensor | Iterable[Tensor]) -> None:
        self.outputs = (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)
        for output in self.outputs:
            if not isinstance(output, Computed):
                raise ArgumentError(f"a schedule's outputs come from ts.compute, got {output!r}")
        self.tensors = reachable(self.outputs)
        self.trace = Trace()
        # By the first tensor of each family, producers first. An inlined tensor has no stage.
        self.stages: dict[Tensor, Stage] = {
            tensor: Stage(self, tensor)
            for tensor in self.tensors
            if isinstance(tensor, Computed) and tensor is tensor.family[0]
        }

    def __getitem__(self, tensor: Tensor) -> Stage:
        if stage := self.stage_of(tensor):
            return stage
        if isinstance(tensor, Tensor) and not isinstance(tensor, Computed):
            return cast(Stage, Source(self, tensor))
        if not isinstance(tensor, Tensor):
            raise ScheduleError(f"a stage is named by one tensor, got {tensor!r}")
        problem = "it is inlined, or the outputs do not need it"
        raise ScheduleError(f"{tensor.name} has no stage: {problem}")

    def __repr__(self) -> str:
        return format_schedule(self)

    def copy(self) -> Schedule:
        """An independent schedule. Axes taken from this one name the same loops in the copy."""
        twin = copy.copy(self)
        twin.trace = self.trace.copy()
        twin.stages = {tensor: stage.clone() for tensor, stage in self.stages.items()}
        for stage in twin.stages.values():
            stage.specializations = [(when, x.clone()) for when, x in stage.specializations]
            for loops in stage.variants:
                loops.schedule = twin
        return twin

    def stage_of(self, buffer: Buffer) -> Stage | None:
        return self.stages.get(buffer.family[0]) if isinstance(buffer, Computed) else None

    def consumers(self, tensor: Tensor) -> list[Stage]:
        """The stages that read the tensor, or any of its family."""
        family = tensor.family if isinstance(tensor, Computed) else (tensor,)
        return [x for x in self.stages.values() if not x.body.buffers.isdisjoint(family)]

    def guests(self, host: Tensor, axis: Axis | None = None) -> list[Stage]:
        """The stages that are computed or stored at a loop of `host`; by default, at any."""
        return [
            stage
            for stage in self.stages.values()
            for place in (stage.attachment, stage.storage, stage.leader)
            if place and place.host is host and axis in (None, place.axis)
        ]

    def move_guests(self, host: Tensor, axes: Container[Axis], /, **changes: Any) -> None:
        """Makes these changes to each place that is at one of the host's `axes`."""
        for guest in self.guests(host):
            for role in ("attachment", "storage", "leader"):
                if (place := getattr(guest, role)) and place.host is host and place.axis in axes:
                    setattr(guest, role, replace(place, **changes))

    def add_stage(self, stage: Stage, before: Sequence[Stage]) -> None:
        """Puts a new stage just before the first of these."""
        stages = list(self.stages.values())
        stages.insert(min(map(stages.index, before)), stage)
        self.stages = {each.tensor: each for each in stages}
