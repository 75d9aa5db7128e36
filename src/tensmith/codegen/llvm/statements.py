"""Emits one LLVM function's statements.

A parallel loop's body becomes a task function, which gets what it needs through a closure.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tensmith import abi
from tensmith.codegen.llvm.function import FunctionBuilder
from tensmith.dtypes import INT64
from tensmith.loops.build import cast
from tensmith.loops.expr import TRUE, Buffer, Expr, Var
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
    Growable,
    If,
    Prefetch,
    Provide,
    Stmt,
    Store,
    View,
    While,
    buffers_written,
    free_buffers,
    free_symbols,
    walk,
)


class FunctionEmitter(FunctionBuilder):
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
                self.poll_now_and_then(self.values.of(cost))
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
        with self.only_if(condition):
            self.emit(body)
        self.scopes.current.forget(buffers_written(body))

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
        arguments = [f"ptr {self.pointer(buffer)}" for buffer in call.arguments]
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
        captured = ["ptr %frame", *(f"ptr {self.pointer(buffer)}" for buffer in buffers)]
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
