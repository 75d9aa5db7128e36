"""What every back end works out in the same way for the functions of one module."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensmith import abi
from tensmith.loops.expr import Buffer, Expr, Symbol
from tensmith.loops.passes import prepare_for_emission
from tensmith.loops.passes.memory import largest, place_scratch
from tensmith.loops.passes.outline import outline_long_formulas
from tensmith.loops.stmt import Bind, Call, Function, Stmt, walk
from tensmith.target import Target

# A function to compile, with the constant buffers that it will be given.
Entry = tuple[Function, Sequence[Buffer]]


def plain_name(name: str) -> str:
    """Readable, and safe as part of a symbol whatever text a user gave."""
    return re.sub("[^0-9A-Za-z]+", "_", name)[:48]


@dataclass(frozen=True)
class Callee:
    """A function that has been emitted. It takes the frame, its buffers, and then `sizes`."""

    symbol: str
    sizes: Sequence[Symbol]
    can_fail: bool
    scratch_bytes: Expr


class Unit:
    """A module that is being emitted. A back end's subclass supplies `emit_callee`."""

    def __init__(self, target: Target, failures: Iterable[abi.Failure] = ()) -> None:
        self.target = target
        self.definitions: list[str] = []
        self.failures = dict(zip(failures, itertools.count(abi.FIRST_FAILURE_STATUS)))
        self.scratch_offsets: dict[Buffer, Expr] = {}
        self._callees: dict[Function, Callee] = {}
        self._numbers = itertools.count()

    def new_symbol(self, name: str) -> str:
        return f"ts_{plain_name(name)}_{next(self._numbers)}"

    def add(self, definition: str) -> None:
        self.definitions.append(definition)

    def status_of(self, failure: abi.Failure) -> int:
        return self.failures.setdefault(failure, abi.FIRST_FAILURE_STATUS + len(self.failures))

    def callee(self, function: Function) -> Callee:
        if function not in self._callees:
            assert not function.temporaries, "only an entry point owns memory"
            self._callees[function] = self.emit_callee(function)
        return self._callees[function]

    def emit_callee(self, function: Function) -> Callee:
        raise NotImplementedError

    def prepare(self, body: Stmt) -> tuple[Stmt, Expr]:
        """The body to emit, and the scratch memory that a thread needs for it and its callees."""
        body = outline_long_formulas(prepare_for_emission(body, self.target))
        scratch = place_scratch(body)
        self.scratch_offsets.update(scratch.offsets)
        callees = [self.callee(part.callee) for part in walk(body) if isinstance(part, Call)]
        # A call whose needs depend on data finds its own scratch memory.
        late = {part.size for part in walk(body) if isinstance(part, Bind)}
        needs = [x.scratch_bytes for x in callees if late.isdisjoint(x.scratch_bytes.variables)]
        return body, largest([scratch.size, *needs])
