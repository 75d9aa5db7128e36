"""A schedule: one stage for each computed tensor that its outputs reach."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from tensmith.errors import ArgumentError, ScheduleError
from tensmith.loops.expr import Buffer, Expr
from tensmith.schedule.axes import Axis
from tensmith.schedule.script import format_schedule
from tensmith.schedule.stage import Source, Stage
from tensmith.schedule.trace import Trace
from tensmith.te.tensor import Computed, Placeholder, Tensor, reachable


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
        self.numbers = {tensor: number for number, tensor in enumerate(self.tensors)}
        self.trace = Trace()
        self._outputs = frozenset(self.outputs)
        # For each tensor, the stages that have ever read it or been placed in its loops. With
        # these, no primitive looks at every stage.
        self._neighbours: dict[Buffer, set[Tensor]] = defaultdict(set)
        self._stages: dict[Tensor, Stage] = {
            tensor: Stage(self, tensor)
            for tensor in self.tensors
            if isinstance(tensor, Computed) and tensor is tensor.family[0]
        }
        # Keys that sort the stages, with room before each for any number of new ones.
        self._ranks: dict[Tensor, tuple[float, ...]] = {
            tensor: (self.numbers[tensor], math.inf) for tensor in self._stages
        }
        self._is_sorted = True

    @property
    def stages(self) -> dict[Tensor, Stage]:
        """By the first tensor of each family, producers first. An inlined tensor has no stage."""
        if not self._is_sorted:
            self._stages = {x.tensor: x for x in sorted(self._stages.values(), key=self.rank)}
            self._is_sorted = True
        return self._stages

    @cached_property
    def input_shapes(self) -> set[tuple[Expr, ...]]:
        return {tensor.dims for tensor in self.tensors if isinstance(tensor, Placeholder)}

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
        twin._stages = {tensor: stage.clone() for tensor, stage in self._stages.items()}
        twin._ranks = dict(self._ranks)
        twin._neighbours = defaultdict(set, {x: set(y) for x, y in self._neighbours.items()})
        for stage in twin.stages.values():
            stage.specializations = [(when, x.clone()) for when, x in stage.specializations]
            for loops in stage.variants:
                loops.schedule = twin
        return twin

    def stage_of(self, buffer: Buffer) -> Stage | None:
        return self._stages.get(buffer.family[0]) if isinstance(buffer, Computed) else None

    def rank(self, stage: Stage) -> tuple[float, ...]:
        """A key by which producers come first."""
        return self._ranks[stage.tensor]

    def is_output(self, tensor: Computed) -> bool:
        """Whether it, or any of its family, is one."""
        return not self._outputs.isdisjoint(tensor.family)

    def consumers(self, tensor: Tensor) -> list[Stage]:
        """The stages that read the tensor, or any of its family."""
        family = tensor.family if isinstance(tensor, Computed) else (tensor,)
        return [x for x in self._near(family) if not x.body.buffers.isdisjoint(family)]

    def guests(self, host: Tensor, axis: Axis | None = None) -> list[Stage]:
        """The stages that are computed or stored at a loop of `host`; by default, at any."""
        return [
            stage
            for stage in self._near([host])
            for place in (stage.attachment, stage.storage, stage.leader)
            if place and place.host is host and axis in (None, place.axis)
        ]

    def move_guests(self, host: Tensor, axes: Container[Axis], /, **changes: Any) -> None:
        """Makes these changes to each place that is at one of the host's `axes`."""
        for guest in self.guests(host):
            for role in ("attachment", "storage", "leader"):
                if (place := getattr(guest, role)) and place.host is host and place.axis in axes:
                    setattr(guest, role, replace(place, **changes))
                    self.link(guest.tensor, [getattr(guest, role).host])

    def add_stage(self, stage: Stage, before: Sequence[Stage]) -> None:
        """Puts a new stage just before the first of these."""
        *following, _ = min(map(self.rank, before))
        self._ranks[stage.tensor] = (*following, len(self._ranks), math.inf)
        self._stages[stage.tensor], self._is_sorted = stage, False

    def remove_stage(self, stage: Stage) -> None:
        del self._stages[stage.tensor]

    def link(self, tensor: Tensor, others: Iterable[Buffer]) -> None:
        """Notes that the tensor's stage reads these, or is placed in their loops."""
        for other in others:
            self._neighbours[other].add(tensor)

    def _near(self, tensors: Iterable[Buffer]) -> list[Stage]:
        linked = {x for tensor in tensors for x in self._neighbours.get(tensor, ())}
        return sorted((self._stages[x] for x in linked if x in self._stages), key=self.rank)
