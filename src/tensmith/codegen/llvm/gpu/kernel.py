"""Emits one kernel. Its parameters are its buffers, the error record if it can fail, and sizes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tensmith import abi
from tensmith.codegen.llvm.function import Module
from tensmith.codegen.llvm.gpu.access import GLOBAL, SHARED
from tensmith.codegen.llvm.gpu.values import DeviceValues
from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.errors import UnsupportedError
from tensmith.gpus import MOST_BLOCKS
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply
from tensmith.loops.expr import FALSE, TRUE, ZERO, Buffer, Expr, Lane, Load, Var
from tensmith.loops.gpu.launches import grid_of
from tensmith.loops.gpu.nodes import Deferred
from tensmith.loops.index import ravel
from tensmith.loops.passes import prepare_for_emission
from tensmith.loops.passes.memory import place_in_sequence
from tensmith.loops.polynomial import add
from tensmith.loops.stmt import (
    Allocate,
    Function,
    Stmt,
    Store,
    Sync,
    expressions_in,
    free_symbols,
    walk,
)
from tensmith.loops.walk import substitute

SHARED_MEMORY = "@tensmith_shared"

_SYNCS = {
    "barrier": "barrier.cta.sync.aligned.all(i32 0)",
    "commit": "cp.async.commit.group()",
    "wait": "cp.async.wait.group(i32 {pending})",
}
_LEAST_DEFERRED_BYTES = 4
# Each takes 8 bytes, and before version 8.1 PTX allows 4 KB.
_MOST_PARAMETERS = 512
# Only a contraction has this much.
_LARGE_SHARED_BYTES = 4 << 10


def emit_kernel(module: Module, kernel: Function, unaligned: Collection[Buffer]) -> abi.Launch:
    block, thread, body = grid_of(kernel)
    body = prepare_for_emission(body, module.target)
    emitter, symbols = _KernelEmitter(module, kernel.name), free_symbols(kernel.body)
    emitter.values.access.unaligned = frozenset(unaligned)
    top, params = emitter.scopes.top, []
    # `noalias` would say that no other thread touches it, and let LLVM move accesses past barriers.
    written = "" if any(isinstance(part, Sync) for part in walk(body)) else "noalias "
    for number, buffer in enumerate(kernel.params):
        promises = written if buffer in kernel.outputs else "noalias readonly "
        params.append(f"{GLOBAL} {promises}%buffer{number}")
        emitter.access.bind(buffer, top.let(f"addrspacecast {GLOBAL} %buffer{number} to ptr"))
    if can_fail := any(expr.can_fail for expr in expressions_in(body)):
        params.append(f"{GLOBAL} %record")
    for number, symbol in enumerate(symbols):
        params.append(f"i64 %size{number}")
        emitter.scopes.define(symbol, f"%size{number}")
    if len(params) > _MOST_PARAMETERS:
        raise UnsupportedError(
            f"the kernel {kernel.name} uses {len(params)} tensors and sizes; one for a GPU can "
            f"take {_MOST_PARAMETERS}"
        )
    emitter.read_register(block, "ctaid", MOST_BLOCKS)
    emitter.read_register(thread, "tid", thread.extent.high)

    allocated = dict.fromkeys(part.buffer for part in walk(body) if isinstance(part, Allocate))
    shared = place_in_sequence(buffer for buffer in allocated if buffer.scope == "shared")
    area = top.let(f"addrspacecast {SHARED} {SHARED_MEMORY} to ptr")
    for buffer, offset in shared.offsets.items():
        emitter.bind_at(buffer, area, offset)
    emitter.emit(body)
    attributes = f'"nvvm.reqntid"="{thread.extent.high}" '
    if shared.size.high > _LARGE_SHARED_BYTES:
        # Otherwise ptxas spills a few registers of a tile to make room for one more block.
        attributes += '"nvvm.minctasm"="1" '
    emitter.finish(", ".join(params), convention="ptx_kernel ", attributes=attributes)
    return abi.Launch(
        emitter.symbol, block.extent, thread.extent.high, shared.size.high, tuple(symbols), can_fail
    )


class _KernelEmitter(FunctionEmitter):
    values_kind = DeviceValues
    values: DeviceValues

    def read_register(self, var: Var, name: str, limit: int) -> None:
        call = f"call range(i32 0, {limit}) i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
        self.scopes.define(var, self.scopes.top.let(f"zext i32 {self.scopes.top.let(call)} to i64"))

    def emit(self, statement: Stmt) -> None:
        match statement:
            case Sync(kind, pending):
                scope = self.scopes.current
                scope.do(f"call void @llvm.nvvm.{_SYNCS[kind].format(pending=pending)}")
                scope.forget([buffer for buffer in scope.read_from if buffer.scope != "local"])
            case Allocate(buffer, body) if buffer.scope == "shared":
                self.emit(body)
            case Store(_, _, Deferred() as value):
                self._copy(statement, value)
            case _:
                super().emit(statement)

    def fail_if(
        self, scope: Scope, condition: str, failure: abi.Failure, value: str, limit: str
    ) -> None:
        """The first thread to fail keeps the record. One stops only if no index at all is safe."""
        name, status = scope.fresh("failed"), self.module.status_of(failure)
        scope.do(f"br i1 {condition}, label %{name}, label %{name}.after")
        scope.label(name)
        outcome = scope.let(f"cmpxchg {GLOBAL} %record, i64 0, i64 {status} monotonic monotonic")
        is_first = scope.let(f"extractvalue {{ i64, i1 }} {outcome}, 1")
        scope.do(f"br i1 {is_first}, label %{name}.first, label %{name}.end")
        scope.label(f"{name}.first")
        for field, number in ((abi.Frame.value, value), (abi.Frame.limit, limit)):
            place = scope.let(f"getelementptr i8, {GLOBAL} %record, i64 {field.offset}")
            scope.do(f"store i64 {number}, {GLOBAL} {place}")
        scope.do(f"br label %{name}.end")
        scope.label(f"{name}.end")
        scope.do(f"br i1 {scope.let(f'icmp sgt i64 {limit}, 0')}, label %{name}.after, label %exit")
        scope.label(f"{name}.after")

    def _copy(self, store: Store, value: Deferred) -> None:
        """What is not whole, aligned pieces of 4, 8 or 16 bytes is copied at once."""
        access, (source, condition) = self.values.access, value.args
        assert isinstance(source, Load)
        sides = [(x.buffer, ravel(x.indices, x.buffer.dims)) for x in (store, source)]
        lanes = max(sides[0][1].lanes, value.lanes, store.predicate.lanes)
        width = min(access.width(buffer, lanes) for buffer, _ in sides)
        size = width * value.dtype.bytes
        if condition.lanes > 1:
            tests, condition = (store.predicate, condition), TRUE
        else:
            tests = (store.predicate, TRUE)
        whole = all_of(
            access.is_whole(*x, test, lanes) for x, test in zip(sides, tests, strict=True)
        )
        whole = whole if size >= _LEAST_DEFERRED_BYTES else FALSE

        def start_copies() -> None:
            scope = self.scopes.current
            # The bytes that are not read are set to zero. Only 16 can go round the first cache.
            read = scope.let(f"select i1 {self.values.of(condition)}, i32 {size}, i32 0")
            name = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global.{size}.s"
            for first in range(0, lanes, width):
                to, origin = (
                    access.in_space(space, buffer, _lane(position, lanes, first), scope)
                    for space, (buffer, position) in zip((SHARED, GLOBAL), sides, strict=True)
                )
                scope.do(f"call void @llvm.nvvm.{name}({to}, {origin}, i32 {read})")

        if whole is TRUE:
            start_copies()
        elif whole is not FALSE:
            with self.only_if(whole):
                start_copies()
        if whole is not TRUE:
            self._branch(apply(ops.NOT, whole), replace(store, value=value.at_once))


def _lane(position: Expr, lanes: int, lane: int) -> Expr:
    return add(substitute(position, {Lane(lanes): ZERO}), lane)
