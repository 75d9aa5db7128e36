"""Emits an object for C programs: typed functions, over a support library of its own."""

from __future__ import annotations

import ctypes

from tensmith import abi
from tensmith.codegen import interface as face
from tensmith.codegen.interface import Interface, Typed
from tensmith.codegen.llvm.entry import bind_memory, receipts_for
from tensmith.codegen.llvm.module import LlvmUnit
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.codegen.llvm.support import private_support
from tensmith.loops.expr import Expr
from tensmith.loops.passes.memory import Plan, plan_memory
from tensmith.loops.stmt import Stmt
from tensmith.target import CACHE_LINE, Target


class _Standalone(LlvmUnit):
    def external(self, function: abi.ExternalFunction) -> str:
        """Two declarations of one function are one symbol."""
        same = (known for known in self.externals if known.name == function.name)
        return super().external(next(same, function))

    def external_symbol(self, function: abi.ExternalFunction) -> str:
        return function.name


def compile_standalone(interface: Interface, target: Target) -> abi.NativeCode:
    unit = _Standalone(target, face.MISUSES, private_support(target))
    cores = {}
    for typed in interface.public:
        if typed.function not in cores:
            plan, (body, scratch) = plan_memory(typed.function), unit.prepare(typed.function.body)
            cores[typed.function] = (
                plan,
                scratch,
                _core(unit, interface, typed, body, plan, scratch),
            )
        plan, scratch, core = cores[typed.function]
        unit.add(_arena_bytes(unit, typed, plan, scratch))
        unit.add(_typed(unit, typed, core, plan))
    unit.add(_error_text(interface.prefix, face.error_texts(unit.failures)))
    unit.add(f"""define void @{interface.prefix}_free(ptr %data) #0 {{
  call void @{abi.FREE}(ptr %data)
  ret void
}}""")
    return unit.compile({})


def _sizes(typed: Typed) -> list[str]:
    return [f"i64 %size{number}" for number in range(len(typed.sizes))]


def _parameters(typed: Typed) -> str:
    arrays = (f"ptr %array{number}" for number in range(len(typed.function.params)))
    return ", ".join(["ptr %context", *_sizes(typed), *arrays])


def _with_sizes(unit: LlvmUnit, typed: Typed) -> tuple[FunctionEmitter, str]:
    """An emitter that knows the sizes, and whether any is negative."""
    emitter, bits = FunctionEmitter(unit, typed.function.name), "0"
    for number, size in enumerate(typed.sizes):
        emitter.scopes.define(size, f"%size{number}")
        bits = emitter.scopes.top.let(f"or i64 {bits}, %size{number}")
    return emitter, emitter.scopes.top.let(f"icmp slt i64 {bits}, 0")


def _thread_limit(emitter: FunctionEmitter, threads: str) -> str:
    some = emitter.scopes.top.let(f"call i64 @llvm.smax(i64 {threads}, i64 1)")
    return emitter.scopes.top.let(f"call i64 @llvm.smin(i64 {some}, i64 {abi.MAX_THREADS})")


def _arena_bytes(unit: LlvmUnit, typed: Typed, plan: Plan, scratch: Expr) -> str:
    emitter, refused = _with_sizes(unit, typed)
    for limit in typed.size_limits:
        refused = emitter.scopes.top.let(
            f"select i1 {emitter.values.of(limit.condition)}, i1 {refused}, i1 true"
        )
    shared, each = emitter.values.of(plan.temporaries.size), emitter.values.of(scratch)
    threads = _thread_limit(emitter, "%threads")
    lines = "\n".join(emitter.scopes.top.lines)
    return f"""define i64 @{typed.arena_symbol}({", ".join([*_sizes(typed), "i64 %threads"])}) #0 {{
{lines}
  %private = mul i64 {threads}, {each}
  %bytes = add i64 {shared}, %private
  %padded = add i64 %bytes, {CACHE_LINE - 1}
  %empty = icmp eq i64 %bytes, 0
  %none = or i1 %empty, {refused}
  %result = select i1 %none, i64 0, i64 %padded
  ret i64 %result
}}"""


def _core(
    unit: LlvmUnit, interface: Interface, typed: Typed, body: Stmt, plan: Plan, scratch: Expr
) -> str:
    """Checks the context, fills in the frame, and runs the body."""
    emitter, negative = _with_sizes(unit, typed)
    scope, context = emitter.scopes.top, abi.Context

    def given(field: ctypes._CField, kind: str = "i64") -> str:  # type: ignore[type-arg]
        return emitter.field("%context", field.offset, kind)

    threads = _thread_limit(emitter, given(context.threads))
    sizes = ", ".join([*_sizes(typed), f"i64 {threads}"])
    needed = scope.let(f"call i64 @{typed.arena_symbol}({sizes})")
    wrong = scope.let(f"icmp ne i64 {given(context.weights_bytes)}, {interface.weights_bytes}")
    small = scope.let(f"icmp ult i64 {given(context.arena_bytes)}, {needed}")
    for condition, failure in zip((negative, wrong, small), face.MISUSES, strict=True):
        emitter.fail_if(scope, condition, failure, "0", "0")
    for requirement in typed.function.requirements:
        emitter.require(requirement)

    beyond = scope.let(f"getelementptr i8, ptr {given(context.arena, 'ptr')}, i64 {CACHE_LINE - 1}")
    arena = scope.let(f"call ptr @llvm.ptrmask(ptr {beyond}, i64 {-CACHE_LINE})")
    areas = scope.let(
        f"getelementptr i8, ptr {arena}, i64 {emitter.values.of(plan.temporaries.size)}"
    )
    for field, value in (
        (abi.Frame.threads, f"i64 {threads}"),
        (abi.Frame.arena, f"ptr {arena}"),
        (abi.Frame.scratch, f"ptr {areas}"),
        (abi.Frame.scratch_stride, f"i64 {emitter.values.of(scratch)}"),
    ):
        emitter.set_field("%frame", field.offset, value)
    for slot in range(plan.slot_count):
        emitter.set_field(arena, 8 * slot, "ptr null")
    weights = given(context.weights, "ptr")
    own = scope.let(f"getelementptr i8, ptr {weights}, i64 {typed.weight_offset}")
    bind_memory(emitter, typed.resident, own, plan, arena)
    for number, param in enumerate(receipts_for(emitter, typed.function)):
        emitter.access.bind(param, f"%array{number}")
    emitter.emit(body)
    emitter.finish(f"ptr %frame, {_parameters(typed)}")
    return emitter.symbol


def _typed(unit: LlvmUnit, typed: Typed, core: str, plan: Plan) -> str:
    """Whatever happens in the core, this frees what the caller will not own."""
    emitter = FunctionEmitter(unit, typed.function.name)
    scope, frame = emitter.scopes.top, f"[{ctypes.sizeof(abi.Frame) // 8} x i64]"
    params = enumerate(typed.function.params)
    results = [f"%array{number}" for number, param in params if param in typed.function.provided]

    def free(place: str, offset: int) -> None:
        scope.do(f"call void @{abi.FREE}(ptr {emitter.field(place, offset, 'ptr')})")
        emitter.set_field(place, offset, "ptr null")

    def only_if(condition: str, name: str, otherwise: str) -> None:
        scope.do(f"br i1 {condition}, label %{name}, label %{otherwise}")
        scope.label(name)

    scope.do(f"%frame = alloca {frame}")
    scope.do(f"store {frame} zeroinitializer, ptr %frame")
    for result in results:
        emitter.set_field(result, 0, "ptr null")
    scope.do(f"call void @{core}(ptr %frame, {_parameters(typed)})")
    status = emitter.field("%frame", abi.Frame.status.offset, "i64")
    arena = emitter.field("%frame", abi.Frame.arena.offset, "ptr")
    only_if(scope.let(f"icmp ne ptr {arena}, null"), "release", "released")
    for slot in range(plan.slot_count):
        free(arena, 8 * slot)
    scope.do("br label %released")
    scope.label("released")
    only_if(scope.let(f"icmp ne i64 {status}, 0"), "failed", "done")
    for result in results:
        free(result, 0)
    for source, to in (
        (abi.Frame.value, abi.Context.bad_index),
        (abi.Frame.limit, abi.Context.extent),
    ):
        emitter.set_field(
            "%context", to.offset, f"i64 {emitter.field('%frame', source.offset, 'i64')}"
        )
    scope.do("br label %done")
    scope.label("done")
    scope.do(f"ret i32 {scope.let(f'trunc i64 {status} to i32')}")
    return "\n".join([f"define i32 @{typed.symbol}({_parameters(typed)}) #0 {{", *scope.lines, "}"])


def _error_text(prefix: str, texts: list[str]) -> str:
    """The texts lie end to end, so that the table of them needs no relocation."""
    data, starts = b"", []
    for text in (*texts, face.UNKNOWN_STATUS):
        starts.append(f"i32 {len(data)}")
        data += text.encode(errors="replace") + b"\0"
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f"""@error.texts = private constant [{len(data)} x i8] c"{escaped}"
@error.starts = private constant [{len(starts)} x i32] [{", ".join(starts)}]

define ptr @{prefix}_error_text(i32 %status) #0 {{
  %known = call i32 @llvm.umin(i32 %status, i32 {len(texts)})
  %place = getelementptr i32, ptr @error.starts, i32 %known
  %start = load i32, ptr %place
  %text = getelementptr i8, ptr @error.texts, i32 %start
  ret ptr %text
}}"""
