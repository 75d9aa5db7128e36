"""Moves the work that depends only on constants out of a function, to be done once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

from tensmith.limits import FOLDED_PER_WEIGHT_BYTE, MOST_FOLDED_BYTES, MOST_FOLDED_STEPS
from tensmith.loops.expr import Buffer, CheckedIndex, ExternalCall
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.polynomial import product
from tensmith.loops.stmt import (
    Bind,
    Call,
    Check,
    Function,
    If,
    Provide,
    Stmt,
    Store,
    View,
    While,
    block,
    buffers_written,
    expressions_in,
    free_buffers,
    free_symbols,
    map_children,
    parts_of,
    walk,
)
from tensmith.loops.walk import find


@dataclass(frozen=True)
class Staged:
    """`main` reads `resident`, in that order: some given constants, and the outputs of `setup`."""

    main: Function
    setup: Function
    resident: tuple[Buffer, ...]


class _Allowance:
    """A few bytes of a model can ask for any amount of constant work. The rest waits for a call."""

    def __init__(self, function: Function) -> None:
        earned = FOLDED_PER_WEIGHT_BYTE * sum(x.nbytes for x in function.constants.values())
        self._bytes, self._steps = MOST_FOLDED_BYTES + earned, MOST_FOLDED_STEPS + earned

    def take(self, statement: Stmt) -> bool:
        parts = [statement, *(x.callee.body for x in walk(statement) if isinstance(x, Call))]
        steps = sum(instruction_count(part).high for part in parts)
        size = sum(product(x.dims).high * x.dtype.bytes for x in buffers_written(statement))
        if size > self._bytes or steps > self._steps:
            return False
        self._bytes, self._steps = self._bytes - size, self._steps - steps
        return True


def hoist_constant_work(function: Function) -> Staged:
    allowance = _Allowance(function)
    known = set(function.constants)
    temporaries = set(function.temporaries)
    writers = _writers(function.body)
    early = []

    def take_constant_work(body: Stmt, surely_runs: bool = False) -> Stmt:
        kept = []
        for statement in _producers(body):
            written = _writers(statement)
            if (
                all(x in temporaries and count == writers[x] for x, count in written.items())
                and is_constant_work(statement, known, written)
                and (surely_runs or not _has(statement, CheckedIndex))
                and allowance.take(statement)
            ):
                early.append(statement)
                known.update(written)
            else:
                kept += [
                    map_children(part, take_constant_work) if _is_control(part) else part
                    for part in parts_of(statement)
                ]
        return block(kept)

    late = take_constant_work(function.body, surely_runs=True)
    used = dict.fromkeys(buffer for part in parts_of(late) for buffer in free_buffers(part))
    resident = tuple(buffer for buffer in used if buffer in known)
    touched = free_buffers(block(early))
    given = [buffer for buffer in touched if buffer in function.constants]
    made = [buffer for buffer in touched if buffer in temporaries and buffer in used]
    setup = Function(
        f"{function.name}_setup",
        (*given, *made),
        frozenset(made),
        block(early),
        tuple(buffer for buffer in touched if buffer in temporaries and buffer not in used),
    )
    main = replace(
        function,
        body=late,
        temporaries=tuple(buffer for buffer in function.temporaries if buffer not in known),
    )
    return Staged(main, setup, resident)


def is_constant_work(statement: Stmt, *known: Container[Buffer]) -> bool:
    """Whether it does the same in every call, given which buffers are the same in every call."""
    return (
        all(any(x in each for each in known) for x in free_buffers(statement))
        and not any(isinstance(part, Bind | Check | View) for part in walk(statement))
        and not free_symbols(statement)
        and not _has(statement, ExternalCall)
    )


def _has(statement: Stmt, kind: type[ExternalCall | CheckedIndex]) -> bool:
    """A C function may answer differently each time, and a check must not fail unless reached."""
    callees = (part.callee.body for part in walk(statement) if isinstance(part, Call))
    exprs = (expr for expr in expressions_in(statement) if expr.can_fail)
    return any(find(expr, kind) for expr in exprs) or any(_has(body, kind) for body in callees)


def _is_control(statement: Stmt) -> bool:
    """Whether it is a host's branch or loop, whose parts are whole steps."""
    return isinstance(statement, If | While) and any(isinstance(x, Call) for x in walk(statement))


def _writers(statement: Stmt) -> Counter[Buffer]:
    leaves = (x for x in walk(statement) if isinstance(x, Store | Call | View | Provide))
    return Counter(buffer for leaf in leaves for buffer in buffers_written(leaf))


def _producers(body: Stmt) -> list[Stmt]:
    """The statements of a block, with each run that writes one buffer joined."""
    runs: list[list[Stmt]] = []
    last: set[Buffer] = set()
    for part in parts_of(body):
        written = buffers_written(part)
        if written.isdisjoint(last):
            runs.append([])
        runs[-1].append(part)
        last = written
    return list(map(block, runs))
