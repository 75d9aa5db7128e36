"""Emits a function's typed face: it checks the context, lays out the arena, and runs the core."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tensmith.abi import Failure
from tensmith.codegen import interface as face
from tensmith.codegen.c.statements import BodyEmitter
from tensmith.codegen.c.text import call, comment
from tensmith.codegen.interface import Typed
from tensmith.codegen.unit import Callee
from tensmith.loops.expr import Expr
from tensmith.target import CACHE_LINE

if TYPE_CHECKING:
    from tensmith.codegen.c.module import CUnit


def _with_sizes(unit: CUnit, typed: Typed, result_for: Callable[[Failure], int]) -> BodyEmitter:
    """It returns at once if they are negative or too large."""
    emitter, sizes = BodyEmitter(unit), face.parameter_names(typed)[0]
    for size, name in zip(typed.sizes, sizes, strict=True):
        emitter.scopes.define(size, name)
        emitter.scopes.top.do(f"if ({name} < 0) return {result_for(face.NEGATIVE_SIZE)};")
    for limit in typed.size_limits:
        result = result_for(Failure(limit.error, limit.message))
        emitter.scopes.top.do(f"if (!{emitter.values.of(limit.condition)}) return {result};")
    return emitter


def emit_arena_bytes(unit: CUnit, typed: Typed, shared_bytes: Expr, scratch_bytes: Expr) -> str:
    emitter = _with_sizes(unit, typed, lambda _: 0)
    shared, scratch = emitter.values.of(shared_bytes), emitter.values.of(scratch_bytes)
    private = f"(size_t)ts_thread_limit(threads) * (size_t){scratch}"
    do = emitter.scopes.top.do
    do(f"const size_t bytes = (size_t){shared} + {private};")
    do(f"return bytes ? bytes + {CACHE_LINE - 1} : 0;")
    return "\n".join([f"{face.arena_prototype(typed)} {{", *emitter.lines(), "}"])


def emit_typed(unit: CUnit, typed: Typed, core: Callee, slot_count: int) -> str:
    sizes, arrays = face.parameter_names(typed)
    pairs = zip(arrays, typed.function.params, strict=True)
    results = [name for name, param in pairs if param in typed.function.provided]
    emitter = _with_sizes(unit, typed, unit.status_of)
    stride = emitter.values.named(core.scratch_bytes)
    weights = "(const char *)context->weights" + f" + {typed.weight_offset}" * bool(
        typed.weight_offset
    )
    slots = f"for (int slot = 0; slot < {slot_count}; slot++)"
    body = [
        f"const size_t bytes = {call(typed.arena_symbol, *sizes, 'context->threads')};",
        f"if (context->weights_bytes != {unit.interface.weights_bytes}u) "
        f"return {unit.status_of(face.WRONG_WEIGHTS)};",
        f"if (context->arena_bytes < bytes) return {unit.status_of(face.SMALL_ARENA)};",
        comment("An empty arena may be null, and C allows no arithmetic on that."),
        "char none, *arena = &none;",
        f"ts_frame frame = {{0, 0, 0, ts_thread_limit(context->threads), {stride}, arena}};",
        "if (bytes) {",
        f"  arena = (char *)context->arena + -(uintptr_t)context->arena % {CACHE_LINE};",
        f"  frame.scratch = arena + bytes - {CACHE_LINE - 1} - frame.threads * {stride};",
        "}",
        *[f"{slots} ((char **)arena)[slot] = NULL;"] * bool(slot_count),
        f"{call(core.symbol, '&frame', weights, 'arena', *arrays, *sizes)};",
        *[f"{slots} free(((char **)arena)[slot]);"] * bool(slot_count),
        "if (frame.status) {",
        *(f"  free({name}->data);\n    {name}->data = NULL;" for name in results),
        "  context->bad_index = frame.bad_index;",
        "  context->extent = frame.extent;",
        "}",
        "return (int32_t)frame.status;",
    ]
    lines = [f"  {name}->data = NULL;" for name in results] + emitter.scopes.top.lines
    lines += [f"  {line}" for line in body]
    return "\n".join([f"{face.prototype(unit.interface, typed)} {{", *lines, "}"])
