"""Applies recorded steps to a schedule. They are data: nothing but primitives can be called."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensmith.errors import Error, ScheduleError
from tensmith.schedule.schedule import Schedule
from tensmith.schedule.script import OPERATORS
from tensmith.schedule.trace import LOOK_UPS, Intrinsic, Step, Term, is_primitive, results_of
from tensmith.te import intrinsics
from tensmith.te.language import dim, where
from tensmith.te.tensor import Tensor
from tensmith.te.value import Value, as_value, combine


def replay(
    steps: Iterable[Sequence[Any]], outputs: Iterable[Tensor], *, leniently: bool = False
) -> Schedule:
    """Steps that do not fit are a ScheduleError; or, `leniently`, are left out."""
    player = _Player(Schedule(outputs))
    for fields in steps:
        try:
            player.play(Step(*fields))
        except (Error, AttributeError, LookupError, TypeError, ValueError) as error:
            if not leniently:
                raise ScheduleError(f"the step {fields} does not fit: {error}") from error
            player.results += [None] * Step(*fields).results
    return player.schedule


class _Player:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.results: list[object] = []

    def play(self, step: Step) -> None:
        stage = self.value(step.stage)
        if step.action in LOOK_UPS:
            returned = getattr(stage, step.action)
        elif is_primitive(stage, step.action):
            keywords = {name: self.value(term) for name, term in step.keywords.items()}
            returned = getattr(stage, step.action)(*map(self.value, step.arguments), **keywords)
        else:
            raise ValueError("it is no primitive")
        if len(results := results_of(returned)) != step.results:
            raise ValueError(f"it gives {len(results)} values")
        self.results += results

    def value(self, term: Term, indices: Sequence[Value] = ()) -> Any:
        match term:
            case None | int() | float() | str():
                return term
            case ("tensor", number):
                return self.schedule.tensors[number]
            case ("result", number) if self.results[number] is not None:
                return self.results[number]
            case ("stage", tensor):
                return self.schedule[self.value(tensor)]
            case ("variant", tensor, int(number)):
                return self.value(("stage", tensor)).variants[number]
            case ("read", stage, tensor, number):
                return self.value(stage).reads_of(self.value(tensor))[number]
            case ("list", *items):
                return list(map(self.value, items))
            case ("intrinsic", name) if isinstance(vars(intrinsics)[name], Intrinsic):
                return vars(intrinsics)[name]
            case ("lambda", _, *parts):
                return lambda *given: [self.value(part, given) for part in parts]
            case ("index", number):
                return indices[number]
            case ("dim", name):
                return dim(name)
            case ("apply", name, *parts):
                operands = [self.value(part, indices) for part in parts]
                return where(*operands) if name == "where" else combine(OPERATORS[name], *operands)
            case ("cast", value, dtype):
                return as_value(self.value(value, indices)).astype(dtype)
        raise ValueError(f"{term} stands for nothing")
