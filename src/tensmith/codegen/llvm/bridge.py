"""Lets Python call a module in C: tagged arguments are checked here, and go to typed functions."""

from __future__ import annotations

import ctypes
from functools import partial

from tensmith import abi
from tensmith.codegen.interface import Interface, Typed
from tensmith.codegen.llvm.entry import acquire_arena, emit_packed
from tensmith.codegen.llvm.module import LlvmUnit
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.target import Target


def compile_bridge(interface: Interface, source: abi.CSource, target: Target) -> abi.NativeCode:
    unit = LlvmUnit(target, source.failures)
    return unit.compile(
        {
            typed.function.name: emit_packed(unit, typed.function, partial(_call, interface, typed))
            for typed in interface.functions
        }
    )


def _call(interface: Interface, typed: Typed, emitter: FunctionEmitter, state: str) -> None:
    scope, count = emitter.scopes.top, len(typed.sizes)
    params = [emitter.receipts.get(param, param) for param in typed.function.params]
    kinds = ["ptr", *["i64"] * count, *["ptr"] * len(params)]
    emitter.module.add(f"declare i64 @{typed.arena_symbol}({', '.join(['i64'] * (count + 1))})")
    emitter.module.add(f"declare i32 @{typed.symbol}({', '.join(kinds)})")

    sizes = [f"i64 {emitter.values.of(size)}" for size in typed.sizes]
    threads = emitter.field(state, abi.FunctionState.threads.offset, "i64")
    needed = scope.let(f"call i64 @{typed.arena_symbol}({', '.join([*sizes, f'i64 {threads}'])})")
    arena = acquire_arena(emitter, state, needed, "0", "0")
    own = emitter.field(state, abi.FunctionState.constants.offset, "ptr")
    weights = scope.let(f"getelementptr i8, ptr {own}, i64 -{typed.weight_offset}")
    context = emitter.allocas.let(f"alloca [{ctypes.sizeof(abi.Context) // 8} x i64]")
    for field, value in (
        (abi.Context.weights, f"ptr {weights}"),
        (abi.Context.weights_bytes, f"i64 {interface.weights_bytes}"),
        (abi.Context.arena, f"ptr {arena}"),
        (abi.Context.arena_bytes, f"i64 {needed}"),
        (abi.Context.threads, f"i64 {threads}"),
        (abi.Context.bad_index, "i64 0"),
        (abi.Context.extent, "i64 0"),
    ):
        emitter.set_field(context, field.offset, value)

    arrays = [f"ptr {emitter.access.bases[param][0]}" for param in params]
    status = scope.let(
        f"call i32 @{typed.symbol}({', '.join([f'ptr {context}', *sizes, *arrays])})"
    )
    scope.do(f"store i64 {scope.let(f'zext i32 {status} to i64')}, ptr %frame")
    for source, to in (
        (abi.Context.bad_index, abi.Frame.value),
        (abi.Context.extent, abi.Frame.limit),
    ):
        emitter.set_field(
            "%frame", to.offset, f"i64 {emitter.field(context, source.offset, 'i64')}"
        )
