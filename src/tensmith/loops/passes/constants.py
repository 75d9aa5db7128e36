"""Moves the work that depends only on constants out of a function, to be done once."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensmith.loops.expr import Buffer
from tensmith.loops.stmt import (
    Function,
    Stmt,
    block,
    buffers_written,
    free_buffers,
    free_symbols,
    parts_of,
)


@dataclass(frozen=True)
class Staged:
    """`main` reads `resident`, in that order: some given constants, and the outputs of `setup`."""

    main: Function
    setup: Function
    resident: tuple[Buffer, ...]


def hoist_constant_work(function: Function) -> Staged:
    known = set(function.constants)
    temporaries = set(function.temporaries)
    early, late = [], []
    for statement in _producers(function.body):
        written = buffers_written(statement)
        reads_constants = known.issuperset(set(free_buffers(statement)) - written)
        if reads_constants and written <= temporaries and not free_symbols(statement):
            early.append(statement)
            known |= written
        else:
            late.append(statement)
    used = dict.fromkeys(buffer for statement in late for buffer in free_buffers(statement))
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
        body=block(late),
        temporaries=tuple(buffer for buffer in function.temporaries if buffer not in known),
    )
    return Staged(main, setup, resident)


def _producers(body: Stmt) -> list[Stmt]:
    """The top-level statements, joined so that each buffer is written by just one of them."""
    parts = parts_of(body)
    writes = [buffers_written(part) for part in parts]
    last_write = {buffer: number for number, written in enumerate(writes) for buffer in written}
    joined = []
    start = end = 0
    for number, written in enumerate(writes):
        end = max([end, number, *(last_write[buffer] for buffer in written)])
        if end == number:
            joined.append(block(parts[start : end + 1]))
            start = end + 1
    return joined
