"""Emits one LLVM function's statements.

Every function takes the call's frame, and leaves a failure there. A parallel loop's body becomes
a task function, which gets what it needs through a closure.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from tensmith import abi
from tensmith.codegen.llvm.scopes import Scope, Scopes
from tensmith.codegen.llvm.values import Values
from tensmith.loops.expr import TRUE, Buffer, Expr, Symbol, Var
from tensmith.loops.passes.memory import size_in_bytes
from tensmith.loops.passes.work import instruction_count
from tensmith.loops.stmt import (
    Allocate,
    Block,
    Call,
    For,
    Function,
    If,
    Prefetch,
    Stmt,
    Store,
    buffers_written,
    free_buffers,
    free_symbols,
)
from tensmith.target import Target


class Callee(Protocol):
    symbol: str
    sizes: Sequence[Symbol]
    can_fail: bool


class Module(Protocol):
    """What a function needs of the module that it is in."""

    target: Target
    scratch_offsets: dict[Buffer, Expr]

    def new_symbol(self, name: str) -> str: ...
    def add(self, definition: str) -> None: ...
    def status_of(self, failure: abi.Failure) -> int: ...
    def external(self, function: abi.ExternalFunction) -> str: ...
    def callee(self, function: Function) -> Callee: ...


class FunctionEmitter:
    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.name = name
        self.symbol = module.new_symbol(name)
        self.scopes = Scopes()
        self.values = Values(self.scopes, self)
        self.access = self.values.access
        self.allocas = Scope(self.scopes.names, 0)
        self.worker = "0"
        self.can_fail = False

    def finish(self, params: str, *, exported: bool = False, at_exit: Sequence[str] = ()) -> None:
        linkage = "" if exported else "internal "
        lines = [f"define {linkage}void @{self.symbol}({params}) #0 {{"]
        lines += [*self.allocas.lines, *self.scopes.top.lines, "  br label %exit", "exit:"]
        lines += [*(f"  {line}" for line in at_exit), "  ret void", "}"]
        self.module.add("\n".join(lines))

    def field(self, struct: str, offset: int, kind: str) -> str:
        scope = self.scopes.current
        return scope.let(
            f"load {kind}, ptr {scope.let(f'getelementptr i8, ptr {struct}, i64 {offset}')}"
        )

    def bind_at(self, buffer: Buffer, area: str, offset: Expr) -> None:
        start = self.values.of(offset)
        self.access.bind(
            buffer, self.scopes.current.let(f"getelementptr i8, ptr {area}, i64 {start}")
        )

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
            case Prefetch(buffer, position):
                pointer = self.access.address(buffer, position)
                self.scopes.current.do(
                    f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 2, i32 1)"
                )
            case Call():
                self._call(statement)

    def _loop(self, var: Var, body: Stmt, start: str, stop: str) -> None:
        outer, written = self.scopes.current, buffers_written(body)
        name = outer.fresh("loop")
        with self.scopes.nested() as before, self.scopes.nested() as inside:
            inside.loop = (var, written, before)
            self.scopes.define(var, f"%{name}.i")
            self.emit(body)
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

    def _branch(self, condition: Expr, body: Stmt) -> None:
        outer, test = self.scopes.current, self.values.of(condition)
        name = outer.fresh("if")
        with self.scopes.nested() as inside:
            self.emit(body)
        outer.do(f"br i1 {test}, label %{name}, label %{name}.after")
        outer.lines += [f"{name}:", *inside.lines, f"  br label %{name}.after", f"{name}.after:"]
        outer.forget(buffers_written(body))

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
        arguments = [f"ptr {self.access.bases[buffer][0]}" for buffer in call.arguments]
        arguments += [f"i64 {self.values.of(size)}" for size in callee.sizes]
        self.scopes.current.do(
            f"call void @{callee.symbol}({', '.join(['ptr %frame', *arguments])})"
        )
        self._after(call, callee.can_fail)

    def _parallel(self, statement: For) -> None:
        buffers, symbols = free_buffers(statement), free_symbols(statement)
        captured = ["ptr %frame", *(f"ptr {self.access.bases[buffer][0]}" for buffer in buffers)]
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
        cost = self.values.of(instruction_count(statement.body))
        threads = self.field("%frame", abi.Frame.threads.offset, "i64")
        arguments = f"ptr @{task.symbol}, ptr {closure}, i64 {count}, i64 {cost}, i64 {threads}"
        scope.do(f"call void @{abi.PARALLEL_FOR}({arguments})")
        self._after(statement, task.can_fail)

    def _after(self, statement: Stmt, can_fail: bool) -> None:
        self.scopes.current.forget(buffers_written(statement))
        if can_fail:
            self.stop_if_failed()
