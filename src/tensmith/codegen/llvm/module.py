"""Emits a whole module: its entry points, and each function that they call once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensmith import abi
from tensmith.codegen.llvm.access import BLANK, BLANK_BYTES
from tensmith.codegen.llvm.entry import emit_entry
from tensmith.codegen.llvm.external import declare_external
from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.codegen.llvm.statements import FunctionEmitter
from tensmith.codegen.llvm.text import symbol
from tensmith.loops.expr import Buffer, Expr, Symbol
from tensmith.loops.passes import prepare_for_emission
from tensmith.loops.passes.memory import largest, place_scratch
from tensmith.loops.stmt import Bind, Call, Function, Stmt, free_symbols, walk
from tensmith.target import Target

_PRELUDE = f"""attributes #0 = {{ nounwind }}
{BLANK} = private constant [{BLANK_BYTES} x i8] zeroinitializer, align 64
declare void @{abi.PARALLEL_FOR}(ptr, ptr, i64, i64, i64) #0
declare void @{abi.ACQUIRE_ARENA}(ptr, ptr, i64, i64, i64) #0
declare ptr @{abi.GROW}(ptr, ptr, i64) #0
declare ptr @{abi.ALLOCATE}(ptr, i64) #0
declare void @{abi.RELEASE_ARENA}(ptr, ptr) #0
declare void @{abi.CHECK_ARGUMENTS}(ptr, i32, ptr, ptr) #0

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
    entries: Sequence[tuple[Function, Sequence[Buffer]]], target: Target
) -> abi.NativeCode:
    """Takes each entry point with the constant buffers that it will be given."""
    module = _Module(target)
    symbols = {function.name: module.entry(function, resident) for function, resident in entries}
    source = "\n\n".join(module.definitions) + "\n"
    externals = {symbol: function for function, symbol in module.externals.items()}
    return abi.NativeCode(
        compile_to_object(source, target), source, symbols, tuple(module.failures), externals
    )


@dataclass
class _Callee:
    symbol: str
    sizes: Sequence[Symbol]
    can_fail: bool
    scratch_bytes: Expr


class _Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.externals: dict[abi.ExternalFunction, str] = {}
        self.definitions = [_PRELUDE]
        self.failures: dict[abi.Failure, int] = {}
        self.scratch_offsets: dict[Buffer, Expr] = {}
        self._callees: dict[Function, _Callee] = {}
        self._numbers = itertools.count()

    def new_symbol(self, name: str) -> str:
        return symbol(name, next(self._numbers))

    def add(self, definition: str) -> None:
        self.definitions.append(definition)

    def status_of(self, failure: abi.Failure) -> int:
        return self.failures.setdefault(failure, abi.FIRST_FAILURE_STATUS + len(self.failures))

    def external(self, function: abi.ExternalFunction) -> str:
        if function not in self.externals:
            self.externals[function] = self.new_symbol(function.name)
            self.add(declare_external(self.externals[function], function))
        return self.externals[function]

    def entry(self, function: Function, resident: Sequence[Buffer]) -> abi.Symbols:
        body, scratch_bytes = self._prepare(function)
        return emit_entry(self, replace(function, body=body), resident, scratch_bytes)

    def callee(self, function: Function) -> _Callee:
        if function not in self._callees:
            assert not function.temporaries, "only an entry point owns memory"
            body, scratch_bytes = self._prepare(function)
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
            self._callees[function] = _Callee(
                emitter.symbol, sizes, emitter.can_fail, scratch_bytes
            )
        return self._callees[function]

    def _prepare(self, function: Function) -> tuple[Stmt, Expr]:
        """The body to emit, and the scratch memory that a thread needs for it and its callees."""
        body = prepare_for_emission(function.body, self.target)
        scratch = place_scratch(body)
        self.scratch_offsets.update(scratch.offsets)
        callees = [self.callee(part.callee) for part in walk(body) if isinstance(part, Call)]
        # A call whose needs depend on data finds its own scratch memory.
        late = {part.size for part in walk(body) if isinstance(part, Bind)}
        needs = [x.scratch_bytes for x in callees if late.isdisjoint(x.scratch_bytes.variables)]
        return body, largest([scratch.size, *needs])
