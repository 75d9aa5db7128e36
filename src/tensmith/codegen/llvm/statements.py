"""Emits one LLVM function's statements.

Every function takes the call's frame, and leaves a failure there. A parallel loop's body becomes
a task function, which gets what it needs through a closure.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Protocol

from tensmith import abi
from tensmith.codegen.llvm.blocks import with_short_blocks
from tensmith.codegen.llvm.scopes import RARELY, Scope, Scopes
from tensmith.codegen.llvm.values import Values
from tensmith.codegen.unit import Callee
from tensmith.dtypes import INT64, UINT8
from tensmith.loops.build import cast
from tensmith.loops.expr import TRUE, Buffer, Dim, Expr, Var
from tensmith.loops.index import maximum
from tensmith.loops.passes.memory import size_in_bytes
from tensmith.loops.passes.work import LEAST_WATCHED, instruction_count, step_cost
from tensmith.loops.polynomial import add, as_index, mul
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Function,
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
    free_buffers,
    free_symbols,
    walk,
)
from tensmith.target import Target


class Module(Protocol):
    """What a function needs of the module that it is in."""

    target: Target
    scratch_offsets: dict[Buffer, Expr]
    emitted: dict[tuple[str, str], str]

    def new_symbol(self, name: str) -> str: ...
    def add(self, definition: str) -> None: ...
    def status_of(self, failure: abi.Failure) -> int: ...
    def external(self, function: abi.ExternalFunction) -> str: ...
    def callee(self, function: Function) -> Callee: ...


class FunctionEmitter:
    values_kind = Values

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.target = module.target
        self.name = name
        self.symbol = module.new_symbol(name)
        self.scopes = Scopes()
        self.values = self.values_kind(self.scopes, self)
        self.access = self.values.access
        self.allocas = Scope(self.scopes.names, 0)
        self.worker = "0"
        self.can_fail = False
        self._places: dict[Buffer, str] = {}
        # For an entry point: the sizes that came from data, and the memory that depends on them.
        self.late_sizes: set[Dim] = set()
        self.late_scratch = Growable("scratch", UINT8)
        self.receipts: dict[Buffer, Buffer] = {}
        # For an entry point that polls: where its loops count their work since the last time.
        self.unwatched: str | None = None

    def finish(
        self,
        params: str,
        *,
        exported: bool = False,
        at_exit: Sequence[str] = (),
        convention: str = "internal ",
        attributes: str = "",
    ) -> None:
        """If another of its name has the same text, `symbol` becomes that one's."""
        body = self.scopes.top.lines
        body = body if self.target.gpu else list(with_short_blocks(body, self.scopes.names))
        lines = [f"({params}) {attributes}#0 {{"]
        lines += [*self.allocas.lines, *body, "  br label %exit", "exit:"]
        lines += [*(f"  {line}" for line in at_exit), "  ret void", "}"]
        text, linkage = "\n".join(lines), "" if exported else convention
        if not exported and (self.name, text) in self.module.emitted:
            self.symbol = self.module.emitted[self.name, text]
            return
        self.module.emitted[self.name, text] = self.symbol
        self.module.add(f"define {linkage}void @{self.symbol}{text}")

    def field(self, struct: str, offset: int, kind: str) -> str:
        scope = self.scopes.current
        return scope.let(
            f"load {kind}, ptr {scope.let(f'getelementptr i8, ptr {struct}, i64 {offset}')}"
        )

    def set_field(self, struct: str, offset: int, typed_value: str) -> None:
        scope = self.scopes.current
        place = scope.let(f"getelementptr i8, ptr {struct}, i64 {offset}")
        scope.do(f"store {typed_value}, ptr {place}")

    def bind_at(self, buffer: Buffer, area: str, offset: Expr) -> None:
        self._places[buffer] = f"getelementptr i8, ptr {area}, i64 {self.values.of(offset)}"
        self.access.bind(buffer, self.scopes.current.let(self._places[buffer]))

    def _pointer(self, buffer: Buffer) -> str:
        """Worked out afresh if it can be, or a host would keep thousands alive across its calls."""
        place = self._places.get(buffer)
        return self.scopes.current.let(place) if place else self.access.bases[buffer][0]

    def fail_if(
        self, scope: Scope, condition: str, failure: abi.Failure, value: str, limit: str
    ) -> None:
        self.can_fail = True
        failed, passed = scope.fresh("failed"), scope.fresh("passed")
        scope.do(f"br i1 {condition}, label %{failed}, label %{passed}")
        scope.label(failed)
        status = self.module.status_of(failure)
        scope.do(f"call void @tensmith_fail(ptr %frame, i64 {status}, i64 {value}, i64 {limit})")
        scope.do("br label %exit")
        scope.label(passed)

    def external(self, function: abi.ExternalFunction) -> str:
        return self.module.external(function)

    def stop_if_failed(self) -> None:
        self.can_fail = True
        scope = self.scopes.current
        failed = scope.let(f"icmp ne i64 {self.field('%frame', abi.Frame.status.offset, 'i64')}, 0")
        passed = scope.fresh("passed")
        scope.do(f"br i1 {failed}, label %exit, label %{passed}")
        scope.label(passed)

    def emit(self, statement: Stmt) -> None:
        match statement:
            case Block(statements):
                for part in statements:
                    self.emit(part)
            case Store(_, _, _, predicate) if predicate.lanes == 1 and predicate is not TRUE:
                self._branch(predicate, replace(statement, predicate=TRUE))
            case Store():
                self.access.store(statement)
            case For(_, _, "parallel"):
                self._parallel(statement)
            case For(var, body):
                self._loop(var, body, "0", self.values.of(var.extent))
            case If(condition, body):
                self._branch(condition, body)
            case Allocate(buffer, body):
                self._allocate(buffer)
                self.emit(body)
            case Prefetch(buffer, position, level):
                pointer = self.access.address(buffer, position)
                self.scopes.current.do(
                    f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 {4 - level}, i32 1)"
                )
            case Call():
                self._call(statement)
            case While(var, condition, body):
                cost = step_cost(statement) if self.unwatched else None
                self._loop(var, body, "0", self.values.of(var.extent), condition, cost)
            case Bind(size, value):
                self.scopes.define(size, self.values.of(value))
                self.late_sizes.add(size)
            case Check(requirement):
                self.require(requirement)
            case View(buffer, base, offset):
                self._view(buffer, base, offset)
            case Provide(buffer):
                self._provide(buffer)

    def require(self, requirement: Requirement) -> None:
        scope = self.scopes.current
        broken = scope.let(f"xor i1 {self.values.of(requirement.condition)}, 1")
        self.fail_if(scope, broken, abi.Failure(requirement.error, requirement.message), "0", "0")

    def _view(self, buffer: Buffer, base: Buffer, offset: Expr) -> None:
        start, area = mul(offset, base.dtype.bytes), self.access.bases[base][0]
        if isinstance(base, Growable):
            area = self._grow(base, self.values.of(add(start, size_in_bytes(buffer))))
        self.bind_at(buffer, area, start)
        self.scopes.current.forget((buffer, base))

    def _grow(self, memory: Growable, size: str) -> str:
        slot = self.access.bases[memory][0]
        area = self.scopes.current.let(f"call ptr @{abi.GROW}(ptr %frame, ptr {slot}, i64 {size})")
        self.stop_if_failed()
        return area

    def _provide(self, output: Buffer) -> None:
        scope, receipt = self.scopes.current, self.receipts[output]
        size = self.values.of(size_in_bytes(output))
        memory = scope.let(f"call ptr @{abi.ALLOCATE}(ptr %frame, i64 {size})")
        self.stop_if_failed()
        self.access.bind(output, memory)
        scope.do(f"store ptr {memory}, ptr {self.access.bases[receipt][0]}")
        for position, dim in enumerate(output.dims, 1):
            self.emit(Store(receipt, (as_index(position),), cast(maximum(dim, 0), INT64)))

    def _loop(
        self,
        var: Var,
        body: Stmt,
        start: str,
        stop: str,
        proceeds: Expr = TRUE,
        cost: Expr | None = None,
    ) -> None:
        """If a step has a `cost`, the loop polls."""
        outer, written = self.scopes.current, buffers_written(body)
        name = outer.fresh("loop")
        with self.scopes.nested() as before, self.scopes.nested() as inside:
            # Strength reduction then keeps one counter, and not one for each row of a tile.
            is_frozen = self.target.is_x86 and not any(isinstance(x, For) for x in walk(body))
            self.scopes.define(
                var, inside.let(f"freeze i64 %{name}.i") if is_frozen else f"%{name}.i"
            )
            if proceeds is TRUE:
                inside.loop = (written, before)
            else:
                inside.do(
                    f"br i1 {self.values.of(proceeds)}, label %{name}.go, label %{name}.after"
                )
                inside.label(f"{name}.go")
            self.emit(body)
            if cost is not None:
                self._poll_now_and_then(self.values.of(cost))
        runs = outer.let(f"icmp slt i64 {start}, {stop}")
        outer.lines += [
            f"  br i1 {runs}, label %{name}.before, label %{name}.after",
            f"{name}.before:",
            *before.lines,
            f"  br label %{name}.enter",
            f"{name}.enter:",
            f"  br label %{name}",
            f"{name}:",
            f"  %{name}.i = phi i64 [{start}, %{name}.enter], [%{name}.next, %{name}.step]",
            *inside.lines,
            f"  br label %{name}.step",
            f"{name}.step:",
            f"  %{name}.next = add nuw nsw i64 %{name}.i, 1",
            f"  %{name}.more = icmp ne i64 %{name}.next, {stop}",
            f"  br i1 %{name}.more, label %{name}, label %{name}.after",
            f"{name}.after:",
        ]
        outer.forget(written)

    def _poll_now_and_then(self, cost: str) -> None:
        scope = self.scopes.current
        name = scope.fresh("poll")
        work = scope.let(f"add i64 {scope.let(f'load i64, ptr {self.unwatched}')}, {cost}")
        scope.do(f"store i64 {work}, ptr {self.unwatched}")
        is_due = scope.let(f"icmp uge i64 {work}, {LEAST_WATCHED}")
        scope.do(f"br i1 {is_due}, label %{name}, label %{name}.after{RARELY}")
        scope.label(name)
        scope.do(f"store i64 0, ptr {self.unwatched}")
        scope.do(f"call void @{abi.POLL}(ptr %frame)")
        self.stop_if_failed()
        scope.do(f"br label %{name}.after")
        scope.label(f"{name}.after")

    def _branch(self, condition: Expr, body: Stmt) -> None:
        with self.only_if(condition):
            self.emit(body)
        self.scopes.current.forget(buffers_written(body))

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        outer, test = self.scopes.current, self.values.of(condition)
        name = outer.fresh("if")
        with self.scopes.nested() as inside:
            yield
        outer.do(f"br i1 {test}, label %{name}, label %{name}.after")
        outer.lines += [f"{name}:", *inside.lines, f"  br label %{name}.after", f"{name}.after:"]

    def _allocate(self, buffer: Buffer) -> None:
        scope = self.scopes.current
        if buffer not in self.module.scratch_offsets:
            # Copies of one statement share a slot.
            if buffer not in self.allocas.known:
                slot = self.allocas.let(f"alloca [{size_in_bytes(buffer).high} x i8], align 64")
                self.allocas.remember(buffer, slot)
            self.access.bind(buffer, self.allocas.known[buffer])
        else:
            areas = self.field("%frame", abi.Frame.scratch.offset, "ptr")
            stride = self.field("%frame", abi.Frame.scratch_stride.offset, "i64")
            start = scope.let(f"mul i64 {stride}, {self.worker}")
            own = scope.let(f"getelementptr i8, ptr {areas}, i64 {start}")
            self.bind_at(buffer, own, self.module.scratch_offsets[buffer])
        scope.forget((buffer,))

    def _call(self, call: Call) -> None:
        callee = self.module.callee(call.callee)
        arguments = [f"ptr {self._pointer(buffer)}" for buffer in call.arguments]
        arguments += [f"i64 {self.values.of(size)}" for size in callee.sizes]
        is_late = not self.late_sizes.isdisjoint(callee.scratch_bytes.variables)
        with self._own_scratch(callee.scratch_bytes) if is_late else nullcontext():
            self.scopes.current.do(
                f"call void @{callee.symbol}({', '.join(['ptr %frame', *arguments])})"
            )
        self._after(call, callee.can_fail)

    @contextmanager
    def _own_scratch(self, size: Expr) -> Iterator[None]:
        """Points the frame, for a while, at scratch areas of this size."""
        scope, stride = self.scopes.current, self.values.of(size)
        threads = self.field("%frame", abi.Frame.threads.offset, "i64")
        areas = self._grow(self.late_scratch, scope.let(f"mul i64 {threads}, {stride}"))
        restores = []
        for field, kind, value in (
            (abi.Frame.scratch, "ptr", areas),
            (abi.Frame.scratch_stride, "i64", stride),
        ):
            place = scope.let(f"getelementptr i8, ptr %frame, i64 {field.offset}")
            restores.append(f"store {kind} {scope.let(f'load {kind}, ptr {place}')}, ptr {place}")
            scope.do(f"store {kind} {value}, ptr {place}")
        yield
        for restore in restores:
            scope.do(restore)

    def _parallel(self, statement: For) -> None:
        buffers, symbols = free_buffers(statement), free_symbols(statement)
        captured = ["ptr %frame", *(f"ptr {self._pointer(buffer)}" for buffer in buffers)]
        captured += [f"i64 {self.values.of(symbol)}" for symbol in symbols]
        scope = self.scopes.current
        closure = self.allocas.let(f"alloca [{len(captured)} x i64]")
        for slot, value in enumerate(captured):
            scope.do(
                f"store {value}, ptr {scope.let(f'getelementptr i64, ptr {closure}, i64 {slot}')}"
            )

        task = FunctionEmitter(self.module, f"{self.name}_task")
        task.worker = "%worker"
        task.scopes.top.do("%frame = load ptr, ptr %closure")
        for slot, buffer in enumerate(buffers, 1):
            task.access.bind(buffer, task.field("%closure", 8 * slot, "ptr"))
        for slot, symbol in enumerate(symbols, 1 + len(buffers)):
            task.scopes.define(symbol, task.field("%closure", 8 * slot, "i64"))
        task._loop(statement.var, statement.body, "%begin", "%end")
        task.finish("ptr %closure, i64 %begin, i64 %end, i64 %worker")

        count = self.values.of(statement.var.extent)
        work = instruction_count(statement.body)
        cost = self.values.of(work)
        threads = self.field("%frame", abi.Frame.threads.offset, "i64")
        arguments = f"ptr @{task.symbol}, ptr {closure}, i64 {count}, i64 {cost}, i64 {threads}"
        is_long = statement.var.extent.high * work.high > LEAST_WATCHED
        if is_long:
            scope.do(f"call void @{abi.PARALLEL_UNTIL_FAILURE}({arguments}, ptr %frame)")
        else:
            scope.do(f"call void @{abi.PARALLEL_FOR}({arguments})")
        self._after(statement, task.can_fail or is_long)

    def _after(self, statement: Stmt, can_fail: bool) -> None:
        self.scopes.current.forget(buffers_written(statement))
        if can_fail:
            self.stop_if_failed()
