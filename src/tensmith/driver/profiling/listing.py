"""The kernels of a compiled function, and their text at each stage."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensmith.codegen.llvm.machine import compile_to_assembly
from tensmith.codegen.llvm.module import LlvmUnit
from tensmith.loops.expr import Buffer
from tensmith.loops.sizes import size_at
from tensmith.loops.stmt import (
    Call,
    Function,
    Site,
    Stmt,
    block,
    buffers_written,
    free_buffers,
    map_children,
    parts_of,
    walk,
)
from tensmith.target import Target

# The place that the ONNX front end gives starts with the operator's type.
_ONNX_NODE = re.compile(r"(\w+) node ")
_FIRST_LABEL = re.compile(r"^(\.?[Ll]CPI\w+|_?ts_\w+):", re.MULTILINE)
_DIRECTIVE = re.compile(r"\s+\.(text|file|type|size|p2align|prefalign|section|cfi_\w+)\b")


@dataclass(frozen=True, eq=False)
class Listing:
    """One kernel. Equal layers share one, which then has several `sites`."""

    name: str
    steps: tuple[Function, ...]
    sites: list[Site] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The operators that do its work, by the model's names for them where it has any."""
        names = (
            x[1] if (x := _ONNX_NODE.match(place)) else label for label, place in self._working
        )
        return " + ".join(dict.fromkeys(names)) or self.name

    @property
    def origin(self) -> str:
        """Where its first run starts, to tell it from others with its title."""
        return next((_ONNX_NODE.sub("node ", place, 1) for _, place in self._working), "")

    @property
    def _working(self) -> Sequence[tuple[str, str]]:
        """A kernel is named after its operators, but for the views."""
        sources = self.sites[0].sources
        return [x for x in sources if f"_{x[0]}_" in f"_{self.name}_"] or sources

    def result_type(self, sizes: Mapping[str, int]) -> str:
        """With the axes in the order that memory holds them."""
        last = self.steps[-1]
        return ", ".join(type_text(x, sizes) for x in last.params if x in last.outputs)

    @property
    def schedule(self) -> str:
        notes = self.steps[-1].notes
        return notes.schedule if notes else ""

    def loops(self) -> str:
        return "\n\n".join(map(str, self.steps))

    def assembly(self, target: Target) -> str:
        unit = LlvmUnit(target)
        for step in self.steps:
            unit.callee(step)
        text = compile_to_assembly("\n\n".join(unit.definitions), target)
        # What comes before the kernel is the same in all.
        own = text[start.start() :] if (start := _FIRST_LABEL.search(text)) else text
        return "\n".join(itertools.filterfalse(_DIRECTIVE.match, own.splitlines())).strip()


def kernels_in(main: Function) -> list[Listing]:
    """In the order of their first runs."""
    listings: dict[tuple[Function, ...], Listing] = {}
    runs = itertools.groupby(calls_in(as_calls(main).body), lambda call: call.site)
    for site, calls in runs:
        assert site
        steps = tuple(call.callee for call in calls)
        listings.setdefault(steps, Listing(steps[0].name, steps)).sites.append(site)
    return list(listings.values())


def type_text(buffer: Buffer, sizes: Mapping[str, int]) -> str:
    return f"{buffer.dtype}{[size_at(size, sizes) for size in buffer.dims]}"


def places_of(site: Site) -> tuple[str, ...]:
    """The nodes or lines of the user's program that are fused there, in the order that they end."""
    return tuple(dict.fromkeys(place for _, place in reversed(site.sources)))[::-1]


def calls_in(body: Stmt) -> Iterator[Call]:
    return (part for part in walk(body) if isinstance(part, Call))


def map_calls(main: Function, change: Callable[[Call], Call]) -> Function:
    def visit(part: Stmt) -> Stmt:
        return change(part) if isinstance(part, Call) else map_children(part, visit)

    return replace(main, body=visit(main.body))


def as_calls(main: Function) -> Function:
    """A function that is one kernel, or was saved with no notes, in the form that a model's has."""
    if any(call.site for call in calls_in(main.body)):
        return main
    if any(calls_in(main.body)):
        numbers = itertools.count()
        return map_calls(main, lambda call: replace(call, site=Site(next(numbers), ())))
    steps = [
        Function(main.name, (*free_buffers(x),), frozenset(buffers_written(x)), x, notes=main.notes)
        for x in parts_of(main.body)
    ]
    return replace(main, body=block(Call(x, x.params, Site(0, ())) for x in steps), notes=None)
