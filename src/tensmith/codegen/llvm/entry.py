"""Emits a function's public face: it checks the arguments, finds memory, and runs the body."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from tensmith import abi
from tensmith.codegen.llvm.function import Module
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.dtypes import FLOAT64, INT64
from tensmith.errors import ArgumentError
from tensmith.loops.build import cast, const, load
from tensmith.loops.expr import ZERO, Buffer, Const, Dim, Expr
from tensmith.loops.passes import prepare_for_emission
from tensmith.loops.passes.memory import Plan, place_in_sequence, plan_memory
from tensmith.loops.polynomial import as_index
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import Function, Store, While, walk


def emit_entry(
    module: Module, function: Function, resident: Sequence[Buffer], scratch_bytes: Expr
) -> abi.Symbols:
    """`function` is ready for emission. The loader will supply the `resident` buffers."""

    def run(emitter: FunctionEmitter, state: str) -> None:
        plan = plan_memory(function)
        numbers = (plan.temporaries.size, scratch_bytes, as_index(plan.slot_count))
        arena = acquire_arena(emitter, state, *map(emitter.values.of, numbers))
        constants = emitter.field(state, abi.FunctionState.constants.offset, "ptr")
        bind_memory(emitter, resident, constants, plan, arena)
        if any(isinstance(part, While) for part in walk(function.body)):
            emitter.unwatched = emitter.allocas.let("alloca i64")
            emitter.allocas.do(f"store i64 0, ptr {emitter.unwatched}")
        emitter.emit(function.body)

    return emit_packed(module, function, run)


def acquire_arena(emitter: FunctionEmitter, state: str, *numbers: str) -> str:
    sizes = ", ".join(f"i64 {number}" for number in numbers)
    emitter.scopes.top.do(f"call void @{abi.ACQUIRE_ARENA}(ptr {state}, ptr %frame, {sizes})")
    emitter.stop_if_failed()
    return emitter.field("%frame", abi.Frame.arena.offset, "ptr")


def bind_memory(
    emitter: FunctionEmitter, resident: Sequence[Buffer], constants: str, plan: Plan, arena: str
) -> None:
    for buffer, offset in place_in_sequence(resident).offsets.items():
        emitter.bind_at(buffer, constants, offset)
    for buffer, offset in plan.temporaries.offsets.items():
        emitter.bind_at(buffer, arena, offset)
    for buffer, slot in plan.slots.items():
        emitter.bind_at(buffer, arena, as_index(8 * slot))
    emitter.bind_at(emitter.late_scratch, arena, as_index(8 * (plan.slot_count - 1)))


def receipts_for(emitter: FunctionEmitter, function: Function) -> list[Buffer]:
    """The parameters, with a receipt in place of each output that the function allocates."""
    for output in function.provided:
        emitter.receipts[output] = Buffer(output.name, (as_index(1 + len(output.dims)),), INT64)
    return [emitter.receipts.get(param, param) for param in function.params]


def emit_packed(
    module: Module, function: Function, run: Callable[[FunctionEmitter, str], None]
) -> abi.Symbols:
    """`run` emits what follows the checks, given the function's state."""
    emitter = FunctionEmitter(module, function.name)
    symbols = abi.Symbols.of(emitter.symbol)
    state = f"@{symbols.state}"
    module.add(
        f"{state} = global [{ctypes.sizeof(abi.FunctionState)} x i8] zeroinitializer, align 8"
    )
    _take_arguments(emitter, function)
    run(emitter, state)
    release = f"call void @{abi.RELEASE_ARENA}(ptr {state}, ptr %frame)"
    emitter.finish("ptr %args, i32 %count, ptr %frame", exported=True, at_exit=[release])
    frame = f"[{ctypes.sizeof(abi.Frame) // 8} x i64]"
    module.add(f"""define i32 @{symbols.packed}(ptr %args, i32 %count) #0 {{
  %frame = alloca {frame}
  store {frame} zeroinitializer, ptr %frame
  call void @{symbols.with_frame}(ptr %args, i32 %count, ptr %frame)
  %status = load i64, ptr %frame
  %code = trunc i64 %status to i32
  ret i32 %code
}}""")
    return symbols


def _take_arguments(emitter: FunctionEmitter, function: Function) -> None:
    scope = emitter.scopes.top
    table = [len(function.params)]
    params = receipts_for(emitter, function)
    for param in params:
        other_tag = (
            abi.scalar_tag(param.dtype) if _may_be_scalar(function, param) else abi.TAG_BUFFER
        )
        table += [other_tag, abi.dtype_code(param.dtype.numpy), len(param.dims)]
        table += [dim.high if isinstance(dim, Const) else -1 for dim in param.dims]
    expected = f"@{emitter.symbol}_expected"
    entries = ", ".join(f"i64 {entry}" for entry in table)
    emitter.module.add(f"{expected} = private constant [{len(table)} x i64] [{entries}]")
    scope.do(f"call void @{abi.CHECK_ARGUMENTS}(ptr %args, i32 %count, ptr {expected}, ptr %frame)")
    emitter.stop_if_failed()

    given: dict[tuple[int, int], str] = {}
    for position, param in enumerate(params):
        tagged = scope.let(
            f"getelementptr i8, ptr %args, i64 {position * ctypes.sizeof(abi.TaggedValue)}"
        )
        descriptor = emitter.field(tagged, abi.TaggedValue.payload.offset, "ptr")
        if _may_be_scalar(function, param):
            descriptor = _describe_scalar(emitter, param, tagged, descriptor)
        emitter.access.bind(
            param, emitter.field(descriptor, abi.BufferDescriptor.data.offset, "ptr")
        )
        for axis, dim in enumerate(param.dims):
            if not isinstance(dim, Const):
                shape = emitter.field(descriptor, abi.BufferDescriptor.shape.offset, "ptr")
                given[position, axis] = emitter.field(shape, 8 * axis, "i64")

    for receipt in (
        param for param, own in zip(params, function.params, strict=True) if param is not own
    ):
        emitter.emit(Store(receipt, (ZERO,), const(0, INT64)))
    for source in signature_of(function).sizes:
        scaled = scope.let(f"sub i64 {given[source.param, source.axis]}, {source.offset}")
        size = scope.let(f"sdiv i64 {scaled}, {source.scale}")
        # A size that would be negative becomes 0, and then fails the comparison below.
        emitter.scopes.define(
            Dim(source.name), scope.let(f"call i64 @llvm.smax(i64 {size}, i64 0)")
        )
    for requirement in function.requirements:
        emitter.require(requirement)
    for (position, axis), size in given.items():
        param = function.params[position]
        differs = scope.let(f"icmp ne i64 {size}, {emitter.values.of(param.dims[axis])}")
        message = f"axis {axis} of {param.name} must have size {param.dims[axis]}"
        emitter.fail_if(scope, differs, abi.Failure(ArgumentError, message), "0", "0")


def _may_be_scalar(function: Function, param: Buffer) -> bool:
    return not param.dims and param not in function.outputs


def _describe_scalar(emitter: FunctionEmitter, param: Buffer, tagged: str, descriptor: str) -> str:
    """The descriptor to read: the caller's, or one for a converted copy of a tagged scalar."""
    scope = emitter.scopes.top
    payload = Buffer("payload", (), FLOAT64 if param.dtype.is_float else INT64)
    emitter.bind_at(payload, tagged, as_index(abi.TaggedValue.payload.offset))
    value, own = emitter.allocas.let("alloca i64"), emitter.allocas.let("alloca ptr")
    copy = Buffer("copy", (), param.dtype)
    emitter.access.bind(copy, value)
    conversion = Store(copy, (), cast(load(payload, ()), param.dtype))
    emitter.emit(prepare_for_emission(conversion, emitter.module.target))
    scope.do(f"store ptr {value}, ptr {own}")
    is_buffer = scope.let(f"icmp eq i64 {emitter.field(tagged, 0, 'i64')}, {abi.TAG_BUFFER}")
    return scope.let(f"select i1 {is_buffer}, ptr {descriptor}, ptr {own}")
