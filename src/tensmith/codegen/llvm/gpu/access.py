"""A GPU's loads and stores. It has no masks, and a vector must be aligned to its whole size."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensmith.codegen.lanes import as_ramp
from tensmith.codegen.llvm.access import Access
from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.text import memory_type, register_type, vector_of
from tensmith.dtypes import BOOL
from tensmith.gpus import WIDEST_ACCESS
from tensmith.loops.build import all_of, less
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Buffer, Expr, Lane, Load, Word
from tensmith.loops.index import mod, ravel
from tensmith.loops.polynomial import as_index, terms_of
from tensmith.loops.stmt import Store
from tensmith.loops.walk import substitute

GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"


class DeviceAccess(Access):
    # Every other buffer starts on a multiple of the widest access.
    unaligned: frozenset[Buffer] = frozenset()

    def width(self, buffer: Buffer, lanes: int) -> int:
        """The most lanes that one instruction moves."""
        is_narrow = buffer.scope == "local" or buffer in self.unaligned
        return 1 if is_narrow else math.gcd(lanes, WIDEST_ACCESS // buffer.dtype.bytes)

    def is_whole(self, buffer: Buffer, position: Expr, predicate: Expr, lanes: int) -> Expr:
        """When all lanes take part, side by side, and aligned to their `width`."""
        stride, start = as_ramp(position, lanes)
        if stride is not ONE or not (predicate.lanes == 1 or predicate.is_pure):
            return FALSE
        tests = [substitute(predicate, {Lane(lanes): as_index(n)}) for n in range(lanes)]
        return all_of([less(mod(start, self.width(buffer, lanes)), 1), *tests])

    def load(self, node: Load, scope: Scope) -> str:
        buffer, lanes = node.buffer, node.lanes
        position, kind = ravel(node.indices, buffer.dims), memory_type(node.dtype, lanes)

        def guarded(
            into: Scope, test: str, kind: str, emit: Callable[[Scope], str], old: str
        ) -> str:
            if test in "01":
                return emit(into) if test == "1" else old
            branch = Scope(into.names, into.depth)
            return into.let_if(test, branch, kind, emit(branch), old)

        def at_once(into: Scope) -> str:
            pointer, align = self._start(buffer, position, lanes)
            return into.let(f"load {kind}, ptr {pointer}, align {align}")

        def lane_by_lane(into: Scope) -> str:
            value, element = "poison", memory_type(node.dtype)
            for lane in range(lanes):
                test = self._of_lane(node.predicate, lane, into)
                line = f"load {element}, {self._pointer(buffer, position, lane, into)}"
                one = guarded(into, test, element, lambda x: x.let(line), "zeroinitializer")  # noqa: B023
                if lanes == 1:
                    return one
                value = into.let(f"insertelement {kind} {value}, {element} {one}, i32 {lane}")
            return value

        whole = self._as_vector(buffer, position, node.predicate, lanes)
        value = guarded(scope, self.operand(whole), kind, at_once, "zeroinitializer")
        if whole is not TRUE and whole is not node.predicate:
            value = guarded(scope, self._unless(whole, scope), kind, lane_by_lane, value)
        is_bool = node.dtype is BOOL
        return scope.let(f"icmp ne {kind} {value}, zeroinitializer") if is_bool else value

    def load_word(self, node: Word, scope: Scope) -> None:
        """The parts may not be aligned as a word."""

    def store(self, statement: Store) -> None:
        scope, buffer, predicate = self.scopes.current, statement.buffer, statement.predicate
        position = ravel(statement.indices, buffer.dims)
        lanes = max(position.lanes, predicate.lanes, statement.value.lanes)
        kind, element = memory_type(buffer.dtype, lanes), memory_type(buffer.dtype)
        value = self.operand(statement.value, lanes)
        if buffer.dtype is BOOL:
            value = scope.let(f"zext {register_type(BOOL, lanes)} {value} to {kind}")
        whole = self._as_vector(buffer, position, predicate, lanes)
        if whole is not FALSE:
            pointer, align = self._start(buffer, position, lanes)
            _when(
                scope,
                self.operand(whole),
                [f"  store {kind} {value}, ptr {pointer}, align {align}"],
            )
        if whole is not TRUE:
            branch = Scope(scope.names, scope.depth)
            for lane in range(lanes):
                one = (
                    value
                    if lanes == 1
                    else branch.let(f"extractelement {kind} {value}, i32 {lane}")
                )
                line = f"  store {element} {one}, {self._pointer(buffer, position, lane, branch)}"
                _when(branch, self._of_lane(predicate, lane, branch), [line])
            _when(scope, self._unless(whole, scope), branch.lines)
        scope.forget((buffer,))

    def in_space(self, space: str, buffer: Buffer, position: Expr, scope: Scope) -> str:
        """The typed pointer that an intrinsic wants."""
        pointer = self.address(buffer, position)
        return f"{space} {scope.let(f'addrspacecast ptr {pointer} to {space}')}"

    def _as_vector(self, buffer: Buffer, position: Expr, predicate: Expr, lanes: int) -> Expr:
        is_wide = self.width(buffer, lanes) > 1
        return self.is_whole(buffer, position, predicate, lanes) if is_wide else FALSE

    def _start(self, buffer: Buffer, position: Expr, lanes: int) -> tuple[str, int]:
        start = substitute(position, {Lane(lanes): ZERO})
        return self.address(buffer, start), self.width(buffer, lanes) * buffer.dtype.bytes

    def _unless(self, condition: Expr, scope: Scope) -> str:
        return "1" if condition is FALSE else scope.let(f"xor i1 {self.operand(condition)}, 1")

    def _of_lane(self, node: Expr, lane: int, scope: Scope) -> str:
        if node.lanes == 1 or node.is_pure:
            return self.operand(substitute(node, {Lane(node.lanes): as_index(lane)}))
        kind = register_type(node.dtype, node.lanes)
        return scope.let(f"extractelement {kind} {self.operand(node)}, i32 {lane}")

    def _pointer(self, buffer: Buffer, position: Expr, lane: int, scope: Scope) -> str:
        """With all that is known of its alignment, which lets LLVM merge neighbours."""
        item = buffer.dtype.bytes
        if position.lanes > 1 and not position.is_pure:
            base, offset = self.address(buffer, ZERO), self._of_lane(position, lane, scope)
            step = f"getelementptr {vector_of(memory_type(buffer.dtype), 1)}, ptr {base}"
            return f"ptr {scope.let(f'{step}, i64 {offset}')}, align {item}"
        position = substitute(position, {Lane(position.lanes): as_index(lane)})
        multiple = math.gcd(self.width(buffer, WIDEST_ACCESS), *terms_of(position).values())
        return f"ptr {self.address(buffer, position)}, align {item * multiple}"


def _when(scope: Scope, condition: str, lines: list[str]) -> None:
    if condition == "1":
        scope.lines += lines
    elif condition != "0":
        name = scope.fresh("only")
        scope.do(f"br i1 {condition}, label %{name}, label %{name}.after")
        scope.lines += [f"{name}:", *lines, f"  br label %{name}.after", f"{name}.after:"]
