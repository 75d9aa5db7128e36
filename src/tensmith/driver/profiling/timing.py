"""Times the kernels of a second copy of a module's code, so that the module's own has no clock."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.driver.artifact import Artifact
from tensmith.driver.build import generate_code
from tensmith.driver.profiling.listing import calls_in
from tensmith.dtypes import INT64
from tensmith.loops.build import cast, const, load
from tensmith.loops.expr import TRUE, ZERO, Buffer, Dim, Expr, ExternalCall
from tensmith.loops.polynomial import Index, as_index
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Call,
    Function,
    Site,
    Stmt,
    Store,
    block,
    map_children,
    parts_of,
    walk,
)
from tensmith.runtime.linker import Library
from tensmith.runtime.module import Module
from tensmith.runtime.state import Stateful
from tensmith.target import Target
from tensmith.te.external import declare

_SECONDS = 0.5
_FEWEST_CALLS, _MOST_CALLS = 5, 2000
_WARM_UP_CALLS = 2

# Each mark adds to one row of the table: the nanoseconds since the last mark, and three numbers.
_MARK = """
@table = global [{rows} x <4 x i64>] zeroinitializer
@last = internal global i64 0
declare i32 @clock_gettime(i32, ptr)
define i64 @mark(i64 %order, i64 %row, i64 %a, i64 %b, i64 %c) {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {clock}, ptr %time)
  %seconds = load i64, ptr %time
  %second.slot = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %second.slot
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  %before = load i64, ptr @last
  store i64 %now, ptr @last
  %spent = sub i64 %now, %before
  %v0 = insertelement <4 x i64> poison, i64 %spent, i32 0
  %v1 = insertelement <4 x i64> %v0, i64 %a, i32 1
  %v2 = insertelement <4 x i64> %v1, i64 %b, i32 2
  %v3 = insertelement <4 x i64> %v2, i64 %c, i32 3
  %slot = getelementptr <4 x i64>, ptr @table, i64 %row
  %old = load <4 x i64>, ptr %slot
  %new = add <4 x i64> %old, %v3
  store <4 x i64> %new, ptr %slot
  ret i64 0
}}"""


@dataclass(frozen=True)
class Tally:
    """What one site did in a typical call of the module. In a loop it runs many times."""

    seconds: float
    runs: int
    operations: int
    bytes: int


@dataclass(frozen=True)
class Timing:
    """`data_sizes` are those that the call worked out from data; in a loop, their means."""

    seconds: float
    calls: int
    sites: Mapping[Site, Tally]
    sizes: Mapping[str, int]
    data_sizes: Mapping[str, int]


def time_sites(
    module: Module, main: Function, args: Sequence[Any], named: Mapping[str, Any]
) -> Timing:
    """`main` is the module's entry, as calls of kernels. The module's state is left alone."""
    sites = list(dict.fromkeys(call.site for call in calls_in(main.body) if call.site))
    sizes = [Dim(source.name) for source in signature_of(main).sizes]
    late = list(dict.fromkeys(part.size for part in walk(main.body) if isinstance(part, Bind)))
    marks = _Marks(list(dict.fromkeys([None, *sites, *sizes, *late])))
    timed = _with_code(module, marks.added_to(main, sizes))
    state = module.state if isinstance(module, Stateful) else {}
    walls, tables = list[float](), []
    while len(walls) < _MOST_CALLS and (
        len(walls) < _WARM_UP_CALLS + _FEWEST_CALLS or sum(walls[_WARM_UP_CALLS:]) < _SECONDS
    ):
        if isinstance(timed, Stateful):
            timed.reset(state)
        marks.table.fill(0)
        start = time.perf_counter()
        timed(*args, **named)
        walls.append(time.perf_counter() - start)
        tables.append(marks.table.copy())
    typical = np.median(tables[_WARM_UP_CALLS:], axis=0)
    rows = {key: [int(x) for x in typical[number]] for key, number in marks.rows.items()}
    return Timing(
        float(np.median(walls[_WARM_UP_CALLS:])),
        len(walls) - _WARM_UP_CALLS,
        {site: Tally(rows[site][0] / 1e9, *rows[site][1:]) for site in sites},
        {size.name: rows[size][1] for size in sizes},
        {size.name: rows[size][1] // rows[size][2] for size in late if rows[size][2]},
    )


class _Marks:
    """Statements that count in native code, where sizes that come from data are known too."""

    def __init__(self, keys: Sequence[object]) -> None:
        self.rows = {key: number for number, key in enumerate(keys)}
        source = _MARK.format(rows=len(keys), clock=time.CLOCK_MONOTONIC)
        self._library = Library(compile_to_object(source, Target()), ["mark", "table"], {})
        words = (ctypes.c_int64 * 4 * len(keys)).from_address(self._library["table"])
        self.table: NDArray[np.int64] = np.ctypeslib.as_array(words)
        self._mark = declare(ctypes.CFUNCTYPE(None)(self._library["mark"]), INT64, [INT64] * 5)

    def added_to(self, main: Function, sizes: Sequence[Dim]) -> Function:

        def if_known(count: Expr) -> Expr:
            return count if count.variables <= self.rows.keys() else ZERO

        def with_size(part: Stmt) -> list[Stmt]:
            return [part, self.mark(part.size, part.size, 1)] if isinstance(part, Bind) else [part]

        def marked(body: Stmt) -> Stmt:
            parts: list[Stmt] = []
            for site, group in itertools.groupby(parts_of(body), lambda x: getattr(x, "site", 0)):
                *run, last = group
                if isinstance(last, Call):
                    notes = last.callee.notes
                    work = (notes.operations, notes.traffic) if notes else (ZERO, ZERO)
                    parts += [self.mark(None), *run, last, self.mark(site, 1, *map(if_known, work))]
                else:
                    parts += [block(with_size(map_children(x, marked))) for x in (*run, last)]
            return block(parts)

        return replace(main, body=block([*(self.mark(x, x) for x in sizes), marked(main.body)]))

    def mark(self, key: object, a: Index = 0, b: Index = 0, c: Index = 0) -> Stmt:
        # Reading what it has just written keeps the call in its place, even in a loop.
        cell = Buffer("mark", (), INT64)
        numbers = (cast(as_index(x), INT64) for x in (self.rows[key], a, b, c))
        call = ExternalCall(self._mark, (load(cell, ()), *numbers, TRUE))
        return Allocate(cell, block([Store(cell, (), const(0, INT64)), Store(cell, (), call)]))


def _with_code(module: Module, main: Function) -> Module:
    """A module that runs `main` on this one's weights."""
    artifact = module.origin
    assert isinstance(artifact, Artifact)
    old = artifact.executable
    place = [signature.name for signature in old.signatures].index(main.name)
    entries = [(main, artifact.stages()[place].resident)]
    code, c_source = generate_code(entries, old.machine.target(old.backend), main.name)
    signatures, offsets = old.signatures[place : place + 1], old.weight_offsets[place : place + 1]
    new = replace(old, signatures=signatures, weight_offsets=offsets, code=code, c_source=c_source)
    return Artifact(new, (), None).module(module.threads)
