"""The parts of one LLVM function, which takes the call's frame and leaves any failure there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tensmith import abi
from tensmith.codegen.llvm.blocks import with_short_blocks
from tensmith.codegen.llvm.masking import share_masked_accesses
from tensmith.codegen.llvm.scopes import RARELY, Scope, Scopes
from tensmith.codegen.llvm.values import Values
from tensmith.codegen.unit import Callee
from tensmith.dtypes import UINT8
from tensmith.loops.expr import Buffer, Dim, Expr
from tensmith.loops.passes.work import LEAST_WATCHED
from tensmith.loops.stmt import (
    Function,
    Growable,
    Requirement,
)
from tensmith.target import Target


class Module(Protocol):
    """What a function needs of the module that it is in."""

    target: Target
    scratch_offsets: dict[Buffer, Expr]
    emitted: dict[tuple[str, str], str]

    def new_symbol(self, name: str) -> str: ...
    def add(self, definition: str) -> None: ...
    def status_of(self, failure: abi.Failure) -> int: ...
    def external(self, function: abi.ExternalFunction) -> str: ...
    def callee(self, function: Function) -> Callee: ...


class FunctionBuilder:
    values_kind = Values

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        self.target = module.target
        self.name = name
        self.symbol = module.new_symbol(name)
        self.scopes = Scopes()
        self.values = self.values_kind(self.scopes, self)
        self.access = self.values.access
        self.allocas = Scope(self.scopes.names, 0)
        self.worker = "0"
        self.can_fail = False
        self._places: dict[Buffer, str] = {}
        # For an entry point: the sizes that came from data, and the memory that depends on them.
        self.late_sizes: set[Dim] = set()
        self.late_scratch = Growable("scratch", UINT8)
        self.receipts: dict[Buffer, Buffer] = {}
        # For an entry point that polls: where its loops count their work since the last time.
        self.unwatched: str | None = None

    def finish(
        self,
        params: str,
        *,
        exported: bool = False,
        at_exit: Sequence[str] = (),
        convention: str = "internal ",
        attributes: str = "",
    ) -> None:
        """If another of its name has the same text, `symbol` becomes that one's."""
        body = self.scopes.top.lines
        body = body if self.target.gpu else list(with_short_blocks(body, self.scopes.names))
        lines = [f"({params}) {attributes}#0 {{"]
        lines += [*self.allocas.lines, *body, "  br label %exit", "exit:"]
        lines += [*(f"  {line}" for line in at_exit), "  ret void", "}"]
        text, linkage = "\n".join(lines), "" if exported else convention
        text, helpers = share_masked_accesses(text, self.target)
        for symbol, definition in helpers.items():
            if (symbol, "") not in self.module.emitted:
                self.module.emitted[symbol, ""] = symbol
                self.module.add(definition)
        if not exported and (self.name, text) in self.module.emitted:
            self.symbol = self.module.emitted[self.name, text]
            return
        self.module.emitted[self.name, text] = self.symbol
        self.module.add(f"define {linkage}void @{self.symbol}{text}")

    def field(self, struct: str, offset: int, kind: str) -> str:
        scope = self.scopes.current
        return scope.let(
            f"load {kind}, ptr {scope.let(f'getelementptr i8, ptr {struct}, i64 {offset}')}"
        )

    def set_field(self, struct: str, offset: int, typed_value: str) -> None:
        scope = self.scopes.current
        place = scope.let(f"getelementptr i8, ptr {struct}, i64 {offset}")
        scope.do(f"store {typed_value}, ptr {place}")

    def bind_at(self, buffer: Buffer, area: str, offset: Expr) -> None:
        self._places[buffer] = f"getelementptr i8, ptr {area}, i64 {self.values.of(offset)}"
        self.access.bind(buffer, self.scopes.current.let(self._places[buffer]))

    def pointer(self, buffer: Buffer) -> str:
        """Worked out afresh if it can be, or a host would keep thousands alive across its calls."""
        place = self._places.get(buffer)
        return self.scopes.current.let(place) if place else self.access.bases[buffer][0]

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

    def require(self, requirement: Requirement) -> None:
        scope = self.scopes.current
        broken = scope.let(f"xor i1 {self.values.of(requirement.condition)}, 1")
        self.fail_if(scope, broken, abi.Failure(requirement.error, requirement.message), "0", "0")

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        outer, test = self.scopes.current, self.values.of(condition)
        name = outer.fresh("if")
        with self.scopes.nested() as inside:
            yield
        outer.do(f"br i1 {test}, label %{name}, label %{name}.after")
        outer.lines += [f"{name}:", *inside.lines, f"  br label %{name}.after", f"{name}.after:"]

    def poll_now_and_then(self, cost: str) -> None:
        scope = self.scopes.current
        name = scope.fresh("poll")
        work = scope.let(f"add i64 {scope.let(f'load i64, ptr {self.unwatched}')}, {cost}")
        scope.do(f"store i64 {work}, ptr {self.unwatched}")
        is_due = scope.let(f"icmp uge i64 {work}, {LEAST_WATCHED}")
        scope.do(f"br i1 {is_due}, label %{name}, label %{name}.after{RARELY}")
        scope.label(name)
        scope.do(f"store i64 0, ptr {self.unwatched}")
        scope.do(f"call void @{abi.POLL}(ptr %frame)")
        self.stop_if_failed()
        scope.do(f"br label %{name}.after")
        scope.label(f"{name}.after")
