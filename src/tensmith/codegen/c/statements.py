"""Emits one C function's statements. Every function takes the frame, and leaves a failure there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tensmith import abi
from tensmith.codegen.c import prelude
from tensmith.codegen.c.access import Access
from tensmith.codegen.c.text import LocalNames, bare, call, memory_type
from tensmith.codegen.c.values import Values, enclose, shared_among
from tensmith.codegen.scopes import Scope, Scopes
from tensmith.loops.expr import TRUE, ZERO, Buffer, Dim, Expr, Var
from tensmith.loops.index import maximum
from tensmith.loops.passes.memory import size_in_bytes
from tensmith.loops.passes.work import LEAST_SHARED, LEAST_WATCHED, instruction_count, step_cost
from tensmith.loops.polynomial import add, mul
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Growable,
    If,
    Prefetch,
    Provide,
    Requirement,
    Stmt,
    Store,
    View,
    While,
    buffers_written,
    expressions_in,
    parts_of,
    walk,
)

if TYPE_CHECKING:
    from tensmith.codegen.c.module import CUnit


@dataclass
class _Step:
    """The end of a parallel loop's body, which is as far as a failing thread may jump."""

    label: str
    is_used: bool = False


class BodyEmitter:
    def __init__(self, unit: CUnit) -> None:
        self.unit = unit
        self.names = LocalNames()
        self.scopes = Scopes(Scope)
        self.access = Access(unit.helpers)
        self.arrays = self.access.arrays
        self.values = Values(self.scopes, self.access, set(), self)
        self.can_fail = False
        # For an entry point: the sizes that came from data, the slot for the scratch memory that
        # depends on them, and where each output that it allocates is handed over.
        self.late_sizes: set[Dim] = set()
        self.late_scratch = ""
        self.receipts: dict[Buffer, str] = {}
        # For an entry point that polls: where its loops count their work since the last time.
        self.unwatched: str | None = None
        self._step: _Step | None = None

    def lines(self) -> list[str]:
        """The body. A name that nothing uses gets a use, or compilers would warn of it."""
        lines, tokens = self.scopes.top.lines, {}
        for token in re.findall(r"\w+", "\n".join(lines)):
            tokens[token] = token in tokens
        marked = []
        for line in lines:
            declared = re.match(r"(\s*)[\w *]*const [\w ]*?(\w+) = ", line)
            is_idle = declared and not tokens[declared[2]]
            marked += (
                [line, f"{declared[1]}(void){declared[2]};"] if declared and is_idle else [line]
            )
        return marked

    def failing(self, failure: abi.Failure, value: str = "0", limit: str = "0") -> str:
        record = call("ts_fail", "frame", str(self.unit.status_of(failure)), value, limit)
        return f"{{ {record}; {self._leaving()} }}"

    def external(self, function: abi.ExternalFunction) -> str:
        return self.unit.external(function)

    def require(self, requirement: Requirement) -> None:
        failing = self.failing(abi.Failure(requirement.error, requirement.message))
        self._do(f"if (!{self.values.of(requirement.condition)}) {failing}")

    def bind(self, buffer: Buffer, address: str, qualifier: str = "") -> None:
        element = qualifier + memory_type(buffer.dtype)
        self.arrays[buffer] = name = self.names.new(buffer.name)
        self._do(f"{element} *const {name} = ({element} *)({address});")

    def bind_at(self, buffer: Buffer, area: str, offset: Expr, qualifier: str = "") -> None:
        self.bind(
            buffer, area if offset is ZERO else f"{area} + {self.values.of(offset)}", qualifier
        )

    def emit_body(self, body: Stmt) -> None:
        """All that goes in the current scope."""
        outer, self.values.shared = self.values.shared, shared_among(_own_expressions(body))
        self.emit(body)
        self.values.shared = outer

    def emit(self, statement: Stmt) -> None:
        match statement:
            case Block(statements):
                for part in statements:
                    self.emit(part)
            case Store(_, _, _, predicate) if predicate.lanes == 1 and predicate is not TRUE:
                self.emit(If(predicate, replace(statement, predicate=TRUE)))
            case Store(buffer):
                self._do(f"{self.access.store(statement, self.values.of)};")
                self.scopes.current.forget((buffer,))
            case For(_, _, "parallel"):
                self._parallel(statement)
            case For(var, body):
                self._loop(var, body)
            case While():
                self._while(statement)
            case If(condition, body):
                head = f"if ({bare(self.values.of(condition))})"
                with self.scopes.nested() as inside:
                    self.emit_body(body)
                self._close(head, inside, body)
            case Allocate(buffer, body):
                self._allocate(buffer, body)
                self.emit(body)
            case Prefetch(buffer, position, level):
                address = call("TS_NEAR", self.arrays[buffer], self.values.of(position))
                self._do(f"TS_PREFETCH({address}, {4 - level});")
            case Call():
                self._call(statement)
            case Bind(size, value):
                name = self.names.new(size.name)
                self._do(f"const int64_t {name} = {bare(self.values.of(value))};")
                self.scopes.define(size, name)
                self.late_sizes.add(size)
            case Check(requirement):
                self.require(requirement)
            case View(buffer, base, offset):
                self._view(buffer, base, offset)
            case Provide(buffer):
                self._provide(buffer)

    def _do(self, line: str) -> None:
        self.scopes.current.do(line)

    def _leaving(self) -> str:
        self.can_fail = True
        if self._step is None:
            return "return;"
        self._step.is_used = True
        return f"goto {self._step.label};"

    def _stop_if_failed(self) -> None:
        self._do(f"if (frame->status) {self._leaving()}")

    def _close(self, head: str, inside: Scope, body: Stmt) -> None:
        enclose(self.scopes.current, head, inside)
        self.scopes.current.forget(buffers_written(body))

    def _loop(self, var: Var, body: Stmt) -> None:
        outer, stop = self.scopes.current, self.values.named(var.extent)
        allocated = {part.buffer for part in walk(body) if isinstance(part, Allocate)}
        with self.scopes.nested() as before, self.scopes.nested() as inside:
            inside.loop = (buffers_written(body) | allocated, before)
            head = self._head(var, stop)
            self.emit_body(body)
        if before.lines and var.extent.low <= 0:
            enclose(before, head, inside)
            head, inside = f"if ({stop} > 0)", before
        else:
            outer.lines += before.lines
        self._close(head, inside, body)

    def _head(self, var: Var, stop: str) -> str:
        name = self.names.new(var.name)
        self.scopes.define(var, name)
        return f"for (int64_t {name} = 0; {name} < {stop}; {name}++)"

    def _while(self, loop: While) -> None:
        stop = self.values.named(loop.var.extent)
        with self.scopes.nested() as inside:
            head = self._head(loop.var, stop)
            if loop.condition is not TRUE:
                self._do(f"if (!{self.values.of(loop.condition)}) break;")
            self.emit_body(loop.body)
            if self.unwatched:
                self._do(f"{self.unwatched} += (uint64_t){self.values.of(step_cost(loop))};")
                self._do(f"if ({self.unwatched} >= {LEAST_WATCHED} && {abi.POLL_POINTER}) {{")
                self._do(f"  {self.unwatched} = 0;")
                self._do(f"  {abi.POLL_POINTER}(frame);")
                self._do(f"  if (frame->status) {self._leaving()}")
                self._do("}")
        self._close(head, inside, loop.body)

    def _parallel(self, statement: For) -> None:
        outer, stop = self.scopes.current, self.values.named(statement.var.extent)
        threads, work = outer.fresh("threads"), instruction_count(statement.body)
        self._step = step = _Step(outer.fresh("next"))
        with self.scopes.nested() as inside:
            head = self._head(statement.var, stop)
            self.emit_body(statement.body)
        self._step = None
        if step.is_used:
            inside.do(f"{step.label}:;")
        # Even a team of one costs OpenMP a system call.
        if mul(statement.var.extent, work).high > LEAST_SHARED:
            cost = self.values.of(work)
            self._do(f"const int {threads} = {call('ts_threads', 'frame', stop, cost)};")
            self._do(f"TS_PARALLEL({threads})")
        self._close(head, inside, statement.body)
        if step.is_used:
            self._stop_if_failed()

    def _allocate(self, buffer: Buffer, body: Stmt) -> None:
        if buffer in self.unit.scratch_offsets:
            own = "frame->scratch" + " + frame->scratch_stride * TS_WORKER" * bool(self._step)
            self.bind_at(buffer, own, self.unit.scratch_offsets[buffer])
        else:
            self.arrays[buffer] = name = self.names.new(buffer.name)
            count = max(size_in_bytes(buffer).high // buffer.dtype.bytes, 1)
            self._do(f"_Alignas(64) {memory_type(buffer.dtype)} {name}[{count}];")
            if not any(buffer in expr.buffers for expr in expressions_in(body)):
                self._do(f"(void){name};")
        self.scopes.current.forget((buffer,))

    def _call(self, statement: Call) -> None:
        callee = self.unit.callee(statement.callee)
        arguments = [self.arrays[buffer] for buffer in statement.arguments]
        line = call(callee.symbol, "frame", *arguments, *map(self.values.of, callee.sizes)) + ";"
        if self.late_sizes.isdisjoint(callee.scratch_bytes.variables):
            self._do(line)
        else:
            stride, usual = (
                self.values.named(callee.scratch_bytes),
                self.scopes.current.fresh("usual"),
            )
            self._do(f"const ts_frame {usual} = *frame;")
            self._do(
                f"frame->scratch = {self._grow(self.late_scratch, f'frame->threads * {stride}')};"
            )
            self._do(f"frame->scratch_stride = {stride};")
            self._do(line)
            self._do(f"frame->scratch = {usual}.scratch;")
            self._do(f"frame->scratch_stride = {usual}.scratch_stride;")
        self.scopes.current.forget(buffers_written(statement))
        if callee.can_fail:
            self._stop_if_failed()

    def _grow(self, slot: str, size: str) -> str:
        self.unit.helpers.scalars.update(ts_allocate=prelude.ALLOCATE, ts_grow=prelude.GROW)
        area = self.scopes.current.fresh("block")
        self._do(f"char *const {area} = {call('ts_grow', 'frame', slot, size)};")
        self._stop_if_failed()
        return area

    def _view(self, buffer: Buffer, base: Buffer, offset: Expr) -> None:
        start, area = mul(offset, base.dtype.bytes), f"(char *){self.arrays[base]}"
        if isinstance(base, Growable):
            area = self._grow(self.arrays[base], self.values.of(add(start, size_in_bytes(buffer))))
        self.bind_at(buffer, area, start)
        self.scopes.current.forget((buffer, base))

    def _provide(self, output: Buffer) -> None:
        self.unit.helpers.scalars.update(ts_allocate=prelude.ALLOCATE)
        receipt = self.receipts[output]
        self.bind(output, call("ts_allocate", "frame", self.values.of(size_in_bytes(output))))
        self._stop_if_failed()
        self._do(f"{receipt}->data = {self.arrays[output]};")
        for axis, dim in enumerate(output.dims):
            self._do(f"{receipt}->shape[{axis}] = {bare(self.values.of(maximum(dim, 0)))};")


def _own_expressions(body: Stmt) -> Iterator[Expr]:
    """Those of the stores that are in no inner loop or branch."""
    for part in parts_of(body):
        if isinstance(part, Allocate):
            yield from _own_expressions(part.body)
        elif isinstance(part, Store):
            yield from expressions_in(part)
