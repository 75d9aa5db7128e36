"""Prints a schedule as the Python that rebuilds it."""

from __future__ import annotations

import json
import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tensmith.loops import operators as ops
from tensmith.loops.names import Names
from tensmith.schedule.trace import LOOK_UPS, Step, Term

if TYPE_CHECKING:
    from tensmith.schedule.schedule import Schedule

OPERATORS = {x.name: x for x in vars(ops).values() if isinstance(x, ops.Operator)}
_FUNCTIONS = {"min": "ts.minimum", "max": "ts.maximum", "not": "~", "neg": "-"}


def format_schedule(schedule: Schedule) -> str:
    """It needs `ts`, and a variable for each output, named as the tensor is."""
    script = _Script(schedule)
    steps = list(map(script.line, schedule.trace.steps))
    lines = [f"s = ts.Schedule([{', '.join(script.outputs[x] for x in schedule.outputs)}])"]
    if script.others:
        names = [script.others.get(number, "_") for number in range(max(script.others) + 1)]
        lines.append(f"{', '.join(names)}, *_ = s.tensors")
    return "\n".join(lines + steps)


class _Script:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.taken = Names(["s", "ts", "_", "float", "__debug__", *keyword.kwlist])
        self.outputs = {x: self.fresh(x.name) for x in dict.fromkeys(schedule.outputs)}
        self.others: dict[int, str] = {}
        self.results: list[str] = []

    def fresh(self, wanted: str) -> str:
        return self.taken.fresh(re.sub(r"\W|^(?=\d)", "_", wanted, flags=re.ASCII) or "_")

    def line(self, step: Step) -> str:
        text = f"{self.text(step.stage)}.{step.action}"
        if step.action not in LOOK_UPS:
            keywords = (f"{name}={self.text(term)}" for name, term in step.keywords.items())
            text += f"({', '.join([*map(self.text, step.arguments), *keywords])})"
        trace, start = self.schedule.trace, len(self.results)
        values = trace.results[start : start + step.results]
        names = list(self.name_results(values))
        if all(trace.numbers[value] < start for value in values):
            return text
        if step.action in LOOK_UPS and len(names) == 1:
            return f"({names[0]},) = {text}"
        return f"{', '.join(names)} = {text}"

    def name_results(self, values: Sequence[object]) -> Iterator[str]:
        for value in values:
            first = self.schedule.trace.numbers[value]
            is_known = first < len(self.results)
            wanted = getattr(value, "name", "special")
            self.results.append(self.results[first] if is_known else self.fresh(wanted))
            yield self.results[-1]

    def tensor(self, number: int) -> str:
        tensor = self.schedule.tensors[number]
        if tensor in self.outputs:
            return self.outputs[tensor]
        if number not in self.others:
            self.others[number] = self.fresh(tensor.name)
        return self.others[number]

    def joined(self, terms: Sequence[Term]) -> str:
        return ", ".join(map(self.text, terms))

    def text(self, term: Term) -> str:
        match term:
            case ("tensor", number):
                return self.tensor(number)
            case ("result", int(number)):
                return self.results[number]
            case ("stage", tensor):
                return f"s[{self.text(tensor)}]"
            case ("variant", tensor, number):
                return f"s[{self.text(tensor)}].variants[{number}]"
            case ("read", stage, tensor, number):
                return f"{self.text(stage)}.reads_of({self.text(tensor)})[{number}]"
            case ("list", *items):
                return f"[{self.joined(items)}]"
            case ("intrinsic", name):
                return f"ts.intrinsics.{name}"
            case ("lambda", count, *indices):
                parameters = self.joined([("index", number) for number in range(count)])
                return f"lambda {parameters}: [{self.joined(indices)}]"
            case ("index", number):
                return f"i{number}"
            case ("dim", name):
                return f"ts.dim({self.text(name)})"
            case ("apply", name, a, b) if name in OPERATORS and OPERATORS[name].symbol:
                return f"{self.operand(a)} {OPERATORS[name].symbol} {self.operand(b)}"
            case ("apply", name, *operands):
                return f"{_FUNCTIONS.get(name, f'ts.{name}')}({self.joined(operands)})"
            case ("cast", value, dtype):
                return f"{self.operand(value)}.astype({self.text(dtype)})"
            case str() if term.isascii():
                return json.dumps(term)
            case float() if not math.isfinite(term):
                return f'float("{term}")'
        return repr(term)

    def operand(self, term: Term) -> str:
        is_compound = isinstance(term, tuple | list) and term[0] == "apply"
        return f"({self.text(term)})" if is_compound else self.text(term)
