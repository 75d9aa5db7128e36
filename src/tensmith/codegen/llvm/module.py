"""Emits a whole module: its entry points, and each function that they call once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tensmith import abi
from tensmith.codegen.llvm.entry import emit_entry
from tensmith.codegen.llvm.external import declare_external
from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.codegen.llvm.text import BLANK, BLANK_BYTES
from tensmith.codegen.unit import Callee, Entry, Unit
from tensmith.loops.stmt import Function, free_symbols
from tensmith.target import Target

_IMPORTS = f"""declare void @{abi.PARALLEL_FOR}(ptr, ptr, i64, i64, i64) #0
declare void @{abi.PARALLEL_UNTIL_FAILURE}(ptr, ptr, i64, i64, i64, ptr) #0
declare void @{abi.POLL}(ptr) #0
declare void @{abi.ACQUIRE_ARENA}(ptr, ptr, i64, i64, i64) #0
declare ptr @{abi.GROW}(ptr, ptr, i64) #0
declare ptr @{abi.ALLOCATE}(ptr, i64) #0
declare void @{abi.RELEASE_ARENA}(ptr, ptr) #0
declare void @{abi.CHECK_ARGUMENTS}(ptr, i32, ptr, ptr) #0"""

_PRELUDE = f"""attributes #0 = {{ nounwind }}
{BLANK} = private constant [{BLANK_BYTES} x i8] zeroinitializer, align 64

; Of several threads that fail, the first one's account is kept.
define internal void @tensmith_fail(ptr %frame, i64 %status, i64 %value, i64 %limit) cold #0 {{
  %outcome = cmpxchg ptr %frame, i64 0, i64 %status monotonic monotonic
  %first = extractvalue {{ i64, i1 }} %outcome, 1
  br i1 %first, label %record, label %done
record:
  %value.slot = getelementptr i8, ptr %frame, i64 {abi.Frame.value.offset}
  store i64 %value, ptr %value.slot
  %limit.slot = getelementptr i8, ptr %frame, i64 {abi.Frame.limit.offset}
  store i64 %limit, ptr %limit.slot
  br label %done
done:
  ret void
}}"""


def compile_module(
    entries: Sequence[Entry], target: Target, entry: str | None = None
) -> abi.NativeCode:
    module = LlvmUnit(target)
    symbols = {}
    for function, resident in entries:
        body, scratch_bytes = module.prepare(function.body)
        ready = replace(function, body=body)
        symbols[function.name] = emit_entry(module, ready, resident, scratch_bytes)
    if entry is not None:
        module.add(f"@{abi.ENTRY} = alias i32 (ptr, i32), ptr @{symbols[entry].packed}")
    return module.compile(symbols)


class LlvmUnit(Unit):
    """`support` declares the support library, or holds a copy of it."""

    def __init__(
        self, target: Target, failures: Iterable[abi.Failure] = (), support: str = _IMPORTS
    ) -> None:
        super().__init__(target, failures)
        self.externals: dict[abi.ExternalFunction, str] = {}
        self.emitted: dict[tuple[str, str], str] = {}
        self.definitions += [support, _PRELUDE]

    def compile(self, symbols: Mapping[str, abi.Symbols]) -> abi.NativeCode:
        source = "\n\n".join(self.definitions) + "\n"
        externals = {symbol: function for function, symbol in self.externals.items()}
        object_code = compile_to_object(source, self.target)
        return abi.NativeCode(object_code, source, symbols, tuple(self.failures), externals)

    def external(self, function: abi.ExternalFunction) -> str:
        if function not in self.externals:
            self.externals[function] = self.external_symbol(function)
            self.add(declare_external(self.externals[function], function))
        return self.externals[function]

    def external_symbol(self, function: abi.ExternalFunction) -> str:
        return self.new_symbol(function.name)

    def emit_callee(self, function: Function) -> Callee:
        body, scratch_bytes = self.prepare(function.body)
        emitter = FunctionEmitter(self, function.name)
        sizes = free_symbols(function.body)
        params = ["ptr %frame"]
        for number, buffer in enumerate(function.params):
            params.append(f"ptr %buffer{number}")
            emitter.access.bind(buffer, f"%buffer{number}")
        for number, size in enumerate(sizes):
            params.append(f"i64 %size{number}")
            emitter.scopes.define(size, f"%size{number}")
        emitter.emit(body)
        emitter.finish(", ".join(params))
        return Callee(emitter.symbol, sizes, emitter.can_fail, scratch_bytes)
