"""Emits addresses, loads and stores."""

from __future__ import annotations

from tensmith.codegen.lanes import as_one_load, as_ramp, as_repeats
from tensmith.codegen.llvm.arithmetic import any_lane, broadcast, shuffle
from tensmith.codegen.llvm.masks import Masks
from tensmith.codegen.llvm.scopes import Scope, Scopes
from tensmith.codegen.llvm.text import BLANK, memory_type, register_type, vector_of
from tensmith.codegen.scopes import Operand
from tensmith.dtypes import BOOL, INT8, INT16, UINT8
from tensmith.loops.expr import (
    ONE,
    TRUE,
    ZERO,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Monomial,
    Word,
)
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import add, from_terms, mul, product, terms_of
from tensmith.loops.stmt import Store
from tensmith.target import Target

_MOST_TERMS = 16


def _divides(lanes: int, size: Expr) -> bool:
    return isinstance(size, Const) and size.low % lanes == 0


class Access:
    def __init__(self, scopes: Scopes, operand: Operand, target: Target) -> None:
        self.masks = Masks(scopes, target)
        self.scopes = scopes
        self.operand = operand
        # Each buffer's start, and the scope from which that is known.
        self.bases: dict[Buffer, tuple[str, Scope]] = {}

    def bind(self, buffer: Buffer, pointer: str) -> None:
        self.bases[buffer] = (pointer, self.scopes.current)

    def split_innermost(self, index: Expr) -> tuple[Expr, Expr]:
        """`(others, term)`. A constant comes last of all, to end up in the addressing mode."""

        def lateness(atoms: Monomial) -> tuple[bool, bool, int]:
            lanes = max((atom.lanes for atom in atoms), default=1)
            depth = max((self.scopes.home(atom).depth for atom in atoms), default=0)
            return lanes > 1, not atoms, depth

        terms = terms_of(index)
        if len(terms) > _MOST_TERMS:
            # In halves, so that the recursion on a long sum is shallow.
            later = sorted(terms, key=lateness)[len(terms) // 2 :]
            half = from_terms({atoms: terms.pop(atoms) for atoms in later})
            return from_terms(terms), half
        last = max(terms, key=lateness)
        term = from_terms({last: terms.pop(last)})
        return from_terms(terms), term

    def address(self, buffer: Buffer, position: Expr) -> str:
        """Steps from the base one term at a time, so that each loop adds only its own."""
        base, defined = self.bases[buffer]
        if position is ZERO:
            return base
        scope = max(defined, self.scopes.home(position), key=lambda scope: scope.depth)
        key = (base, position)
        if key not in scope.known:
            others, term = self.split_innermost(position)
            start, step = self.address(buffer, others), self.operand(term)
            pointer = scope.let(
                f"getelementptr {memory_type(buffer.dtype)}, ptr {start}, i64 {step}"
            )
            scope.remember(key, pointer, position.buffers)
        return scope.known[key]

    def load(self, node: Load, scope: Scope) -> str:
        buffer, lanes, predicate = node.buffer, node.lanes, node.predicate
        position = ravel(node.indices, buffer.dims)
        kind, align = memory_type(node.dtype, lanes), f"align {node.dtype.bytes}"
        stride, start = as_ramp(position, lanes)
        if stride is ZERO:
            # One element serves all the lanes, and is read if any of them is active.
            active = any_lane(scope, self.operand(predicate, lanes), lanes)
            pointer = scope.let(
                f"select i1 {active}, ptr {self.address(buffer, start)}, ptr {BLANK}"
            )
            element = memory_type(node.dtype)
            value = broadcast(scope, scope.let(f"load {element}, ptr {pointer}"), element, lanes)
        elif stride is ONE and predicate.lanes == 1:
            pointer = self.address(buffer, start)
            if predicate is not TRUE:
                pointer = scope.let(
                    f"select i1 {self.operand(predicate)}, ptr {pointer}, ptr {BLANK}"
                )
            value = scope.let(f"load {kind}, ptr {pointer}, {align}")
        elif isinstance(stride, Const) and self._can_pick(stride.low, node):
            value = self._load_every(stride.low, node, start, scope)
        elif stride and predicate is TRUE:
            # Separate loads beat a gather instruction on most processors.
            value, element = "poison", memory_type(node.dtype)
            for lane in range(lanes):
                pointer = self.address(buffer, add(start, mul(stride, lane)))
                one = scope.let(f"load {element}, ptr {pointer}, {align}")
                value = scope.let(f"insertelement {kind} {value}, {element} {one}, i32 {lane}")
        elif predicate is TRUE and (repeats := as_repeats(position, lanes)):
            span = vector_of(memory_type(node.dtype), max(repeats[1]) + 1)
            part = scope.let(f"load {span}, ptr {self.address(buffer, repeats[0])}, {align}")
            value = shuffle(scope, span, part, "poison", repeats[1])
        else:
            dense, where = self._masked(buffer, position, predicate, lanes, scope)
            intrinsic = "load" if dense else "gather"
            value = scope.let(
                f"call {kind} @llvm.masked.{intrinsic}({where}, {kind} zeroinitializer)"
            )
        return (
            scope.let(f"icmp ne {kind} {value}, zeroinitializer") if node.dtype is BOOL else value
        )

    def _can_pick(self, stride: int, node: Load) -> bool:
        is_near = stride != 1 and 2 * abs(stride) <= node.lanes
        return is_near and self.masks.can_shuffle(node.predicate)

    def _load_every(self, stride: int, node: Load, start: Expr, scope: Scope) -> str:
        """Loads whole vectors that span no more than the lanes do, and picks the lanes out."""
        lanes, align = node.lanes, f"align {node.dtype.bytes}"
        kind, flags = memory_type(node.dtype, lanes), register_type(BOOL, lanes)
        lane_at = {lane * stride: lane for lane in range(lanes)}
        value, end = "poison", max(lane_at) + 1
        firsts = [min(step, end - lanes) for step in range(min(lane_at), end, lanes)]
        is_own = node.buffer.scope == "local" and node.predicate is TRUE and stride > 0
        if is_own and isinstance(start, Const) and _divides(lanes, product(node.buffer.dims)):
            # Vectors that were stored whole can then stay in their registers.
            firsts = list(range(-(start.low % lanes), end, lanes))
        for first in firsts:
            pointer = self.address(node.buffer, add(start, first))
            if node.predicate is TRUE:
                part = scope.let(f"load {kind}, ptr {pointer}, {align}")
            else:
                active = self.operand(node.predicate, lanes)
                owners = [lane_at.get(first + place, lanes) for place in range(lanes)]
                mask = f"{flags} {shuffle(scope, flags, active, 'zeroinitializer', owners)}"
                mask = self.masks.opaque(mask, lanes, scope)
                where = f"ptr {align} {pointer}, {mask}, {kind} zeroinitializer"
                part = scope.let(f"call {kind} @llvm.masked.load({where})")
            picks = [lanes + x - first if 0 <= x - first < lanes else n for x, n in lane_at.items()]
            value = shuffle(scope, kind, value, part, picks)
        return value

    def load_word(self, node: Word, scope: Scope) -> str | None:
        """One load for all the parts, if they lie side by side in memory."""
        kind = memory_type(node.dtype, node.lanes)
        if place := as_one_load(node):
            return scope.let(f"load {kind}, ptr {self.address(*place)}, align 1")
        widened = [x.value for x in node.args if isinstance(x, Cast) and x.dtype is INT16]
        if not (
            widened and widened[0].dtype in (INT8, UINT8) and (place := as_one_load(node, widened))
        ):
            return None
        narrow, wide = (vector_of(element, 2 * node.lanes) for element in ("i8", "i16"))
        value = scope.let(f"load {narrow}, ptr {self.address(*place)}, align 1")
        value = scope.let(
            f"{'sext' if place[0].dtype is INT8 else 'zext'} {narrow} {value} to {wide}"
        )
        return scope.let(f"bitcast {wide} {value} to {kind}")

    def store(self, statement: Store) -> None:
        scope, buffer, predicate = self.scopes.current, statement.buffer, statement.predicate
        position = ravel(statement.indices, buffer.dims)
        lanes = max(position.lanes, predicate.lanes, statement.value.lanes)
        kind, align = memory_type(buffer.dtype, lanes), f"align {buffer.dtype.bytes}"
        value = self.operand(statement.value, lanes)
        if buffer.dtype is BOOL:
            value = scope.let(f"zext {register_type(BOOL, lanes)} {value} to {kind}")
        stride, start = as_ramp(position, lanes)
        if stride is ONE and predicate is TRUE:
            scope.do(f"store {kind} {value}, ptr {self.address(buffer, start)}, {align}")
        elif stride and (apart := self.masks.lanes_to_store(predicate, lanes)):
            for lane in apart:
                pointer = self.address(buffer, add(start, mul(stride, lane)))
                one = scope.let(f"extractelement {kind} {value}, i32 {lane}")
                scope.do(f"store {memory_type(buffer.dtype)} {one}, ptr {pointer}, {align}")
        else:
            dense, where = self._masked(buffer, position, predicate, lanes, scope)
            intrinsic = "store" if dense else "scatter"
            scope.do(f"call void @llvm.masked.{intrinsic}({kind} {value}, {where})")
        scope.forget((buffer,))

    def _masked(
        self, buffer: Buffer, position: Expr, predicate: Expr, lanes: int, scope: Scope
    ) -> tuple[bool, str]:
        """Whether the lanes are adjacent, and the pointer and mask arguments of the intrinsic."""
        mask = f"{register_type(BOOL, lanes)} {self.operand(predicate, lanes)}"
        align = f"align {buffer.dtype.bytes}"
        stride, start = as_ramp(position, lanes)
        if stride is ONE:
            mask = self.masks.for_adjacent(mask, predicate, lanes, scope)
            return True, f"ptr {align} {self.address(buffer, start)}, {mask}"
        offsets = f"{vector_of('i64', lanes)} {self.operand(position, lanes)}"
        base = self.address(buffer, ZERO)
        pointers = scope.let(f"getelementptr {memory_type(buffer.dtype)}, ptr {base}, {offsets}")
        return False, f"{vector_of('ptr', lanes)} {align} {pointers}, {mask}"
