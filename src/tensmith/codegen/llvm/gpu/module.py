"""Emits every kernel of a module as one PTX text, and keeps the host's part as loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tensmith import abi
from tensmith.codegen.llvm.gpu.kernel import SHARED_MEMORY, emit_kernel
from tensmith.codegen.llvm.gpu.values import FMOD
from tensmith.codegen.llvm.machine import compile_to_assembly
from tensmith.codegen.llvm.module import LlvmUnit
from tensmith.codegen.unit import Entry
from tensmith.gpus import WIDEST_ACCESS
from tensmith.loops.expr import ZERO, Buffer
from tensmith.loops.gpu.launches import is_kernel, with_launches
from tensmith.loops.index import mod
from tensmith.loops.polynomial import mul
from tensmith.loops.stmt import NOTHING, Call, Function, Stmt, View, map_children, walk
from tensmith.target import Target

_PRELUDE = f"""attributes #0 = {{ convergent nounwind }}
{SHARED_MEMORY} = external addrspace(3) global [0 x i8], align {WIDEST_ACCESS}"""


def compile_for_gpu(entries: Sequence[Entry], target: Target) -> abi.DeviceCode:
    module = LlvmUnit(target)
    module.definitions = [_PRELUDE, FMOD]
    launches: dict[str, abi.Launch] = {}

    @cache
    def emitted(function: Function, unaligned: frozenset[Buffer]) -> Function:
        """In place of each kernel, a function with no body, whose name is that of its launch."""
        if is_kernel(function):
            name = module.new_symbol(function.name)
            launches[name] = emit_kernel(module, function, unaligned)
            return Function(name, function.params, function.outputs, NOTHING)
        for view in (part for part in walk(function.body) if isinstance(part, View)):
            offset = mul(view.offset, view.base.dtype.bytes)
            if view.base in unaligned or mod(offset, WIDEST_ACCESS) is not ZERO:
                unaligned |= {view.buffer}

        def rewrite(statement: Stmt) -> Stmt:
            if not isinstance(statement, Call):
                return map_children(statement, rewrite)
            pairs = zip(statement.callee.params, statement.arguments, strict=True)
            own = frozenset(param for param, argument in pairs if argument in unaligned)
            return Call(emitted(statement.callee, own), statement.arguments)

        return replace(function, body=rewrite(function.body), constants={}, notes=None)

    hosts = [
        emitted(with_launches(function, target.device), frozenset()) for function, _ in entries
    ]
    source = compile_to_assembly("\n\n".join(module.definitions) + "\n", target)
    resident = tuple(tuple(buffers) for _, buffers in entries)
    return abi.DeviceCode(source, tuple(hosts), resident, launches, tuple(module.failures))
