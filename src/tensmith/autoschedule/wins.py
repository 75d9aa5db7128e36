"""Schedules that the tuner found to be faster, each under a key for the one that it replaces."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensmith.errors import ScheduleError
from tensmith.loops.expr import Expr
from tensmith.loops.printer import format_expr
from tensmith.loops.stmt import Function
from tensmith.schedule import Schedule
from tensmith.schedule.lower import lower_with_layouts
from tensmith.schedule.replay import replay
from tensmith.te.reduction import reduction_in
from tensmith.te.tensor import Computed, Tensor
from tensmith.te.value import Value


@dataclass(frozen=True)
class Choice:
    """An automatic schedule for a kernel. With `single`, it is for when that size is 1."""

    schedule: Schedule
    arguments: Sequence[Tensor | Value]
    single: Expr | None = None

    def key(self) -> str:
        """Of the tensors, whatever their names, and of the steps that were chosen for them.

        So a win lapses when the automatic schedule that it was measured against has changed.
        """
        numbers: dict[object, int] = {}

        def text(expr: Expr) -> str:
            return format_expr(expr, lambda x: f"v{numbers.setdefault(x, len(numbers))}")

        parts: list[object] = [self.single is None, self.schedule.trace.steps]
        for tensor in self.schedule.tensors:
            numbers[tensor] = len(numbers)
            parts += [type(tensor).__name__, tensor.dtype.name, tensor in self.schedule.outputs]
            parts.append(list(map(text, tensor.dims)))
            if isinstance(tensor, Computed):
                reduction = reduction_in(tensor.body)
                axes = (*tensor.axes, *(reduction.axes if reduction else ()))
                parts += [[text(axis), text(axis.extent)] for axis in axes]
                parts += [text(tensor.body), reduction and reduction.reducer.name]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def lower(self, schedule: Schedule) -> Function:
        """Lowers another schedule of these tensors, if later kernels can read its results."""
        for output in schedule.outputs:
            ours, theirs = self.schedule[output].layout, schedule[output].layout
            is_alike = theirs.stored_dims(output.dims) == ours.stored_dims(output.dims)
            if not is_alike or theirs.place(ours.axes) != ours.indices:
                raise ScheduleError(f"stage {output.name}: its layout must stay as it is")
        return lower_with_layouts(schedule, self.arguments, "kernel")


@dataclass(frozen=True)
class Wins:
    """A target's `reviser`. For each key, `steps` holds a schedule's steps in JSON."""

    steps: Mapping[str, str]

    def __call__(self, choice: Choice) -> Schedule:
        text = self.steps.get(choice.key())
        if text is None:
            return choice.schedule
        try:
            schedule = replay(json.loads(text), choice.schedule.outputs)
            choice.lower(schedule)
        except Exception:
            # It was written for primitives that have changed since, and may fail in any way.
            return choice.schedule
        return schedule
