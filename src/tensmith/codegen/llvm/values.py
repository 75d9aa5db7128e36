"""Emits expressions, each in the outermost scope that can hold it."""

from __future__ import annotations

from typing import Protocol

from tensmith.abi import ExternalFunction, Failure
from tensmith.codegen.lanes import as_narrow_test
from tensmith.codegen.llvm.access import Access
from tensmith.codegen.llvm.arithmetic import Arithmetic, any_lane, broadcast, shuffle
from tensmith.codegen.llvm.dots import emit_dot
from tensmith.codegen.llvm.external import call_external
from tensmith.codegen.llvm.scopes import Scope, Scopes
from tensmith.codegen.llvm.text import constant, counting, register_type, vector_of
from tensmith.codegen.scopes import shared_with_rare_side
from tensmith.dtypes import BOOL, INDEX, INT64
from tensmith.errors import BoundsError
from tensmith.loops import operators as ops
from tensmith.loops.bounds import is_size
from tensmith.loops.build import cast
from tensmith.loops.dots import FACTORS, joined_by_shifts
from tensmith.loops.expr import (
    Apply,
    Bitcast,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    ExternalCall,
    Lane,
    Load,
    Poly,
    RareSelect,
    Select,
    Shuffle,
    Symbol,
    Word,
)
from tensmith.loops.polynomial import as_index, from_terms
from tensmith.target import Target

_MOST_OPEN_TERMS = 6


class Surroundings(Protocol):
    """What an expression needs of the function that it is in."""

    target: Target

    def fail_if(
        self, scope: Scope, condition: str, failure: Failure, value: str, limit: str
    ) -> None: ...
    def external(self, function: ExternalFunction) -> str: ...


class Values:
    access_kind = Access
    whole_kinds: tuple[type[Expr], ...] = (Word,)

    def __init__(self, scopes: Scopes, surroundings: Surroundings) -> None:
        self.scopes = scopes
        self.surroundings = surroundings
        self.access = self.access_kind(scopes, self.of, surroundings.target)

    def of(self, node: Expr, lanes: int = 1) -> str:
        """The operand for `node`, broadcast to `lanes` if it is a scalar."""
        if isinstance(node, Const):
            return constant(node.value, node.dtype, lanes)
        if isinstance(node, Lane):
            return counting("i64", node.lanes)
        scope = self.scopes.home(node)
        if isinstance(node, Symbol) and node not in scope.known:
            scope.remember(node, self.scopes.lookup(node))
        if node not in scope.known:
            for part in self.scopes.pending(node, self.whole_kinds):
                home = self.scopes.home(part)
                home.remember(part, self._emit(part, home), part.buffers)
        if lanes <= node.lanes:
            return scope.known[node]
        if (node, lanes) not in scope.known:
            wide = broadcast(scope, scope.known[node], register_type(node.dtype), lanes)
            scope.remember((node, lanes), wide, node.buffers)
        return scope.known[node, lanes]

    def _emit(self, node: Expr, scope: Scope) -> str:
        match node:
            case Poly():
                return self._polynomial(node, scope)
            case Load():
                return self.access.load(node, scope)
            case CheckedIndex():
                return self._checked(node, scope)
            case Word():
                return self.access.load_word(node, scope) or self.of(joined_by_shifts(node))
            case ExternalCall():
                return self._external_call(node, scope)
            case RareSelect():
                return self._rare_select(node, scope)
            case Apply(ops.LT) if node.lanes > 1 and (mask := self._tail_mask(node, scope)):
                return mask
        args = [self.of(arg, node.lanes) for arg in node.args]
        on_operands = Arithmetic(scope, node.args[-1].dtype, node.lanes)
        match node:
            case Apply(op) if op in FACTORS:
                return emit_dot(scope, node, args, self.surroundings.target)
            case Apply():
                return on_operands.apply(node, args)
            case Select():
                return on_operands.select(*args)
            case Shuffle():
                return shuffle(scope, on_operands.type, args[0], args[1], node.picks)
            case Cast():
                return on_operands.convert(args[0], node.dtype)
        assert isinstance(node, Bitcast), node
        to = register_type(node.dtype, node.lanes)
        return scope.let(f"bitcast {on_operands.type} {args[0]} to {to}")

    def _polynomial(self, node: Poly, scope: Scope) -> str:
        """Adds the innermost term last, so that the sum of the others is hoisted."""
        kind = register_type(INDEX, node.lanes)
        if len(node.terms) > 1:
            first, last = self.access.split_innermost(node)
            total = scope.let(
                f"add {kind} {self.of(first, node.lanes)}, {self.of(last, node.lanes)}"
            )
            # Strength reduction would try every way of regrouping a long sum of sizes.
            is_opaque = len(node.terms) > _MOST_OPEN_TERMS and is_size(node)
            return scope.let(f"freeze {kind} {total}") if is_opaque else total
        atoms, coefficient = node.terms[0]
        *others, last = sorted(atoms, key=lambda atom: self.scopes.home(atom).depth)
        first = from_terms({tuple(sorted(others, key=lambda atom: atom.order)): coefficient})
        return scope.let(f"mul {kind} {self.of(first, node.lanes)}, {self.of(last, node.lanes)}")

    def _rare_select(self, node: RareSelect, scope: Scope) -> str:
        """Branches round the rare side unless some lane needs it."""
        condition, rare, usual = node.args
        mask, otherwise = self.of(condition, node.lanes), self.of(usual, node.lanes)
        # The branch has scopes of its own, so that nothing is hoisted out of it.
        branch = type(self)(Scopes(self.scopes.names), self.surroundings)
        for part in shared_with_rare_side(node):
            branch.scopes.top.remember(part, self.of(part))
        on_values = Arithmetic(branch.scopes.top, node.dtype, node.lanes)
        picked = on_values.select(mask, branch.of(rare, node.lanes), otherwise)
        needed = any_lane(scope, mask, node.lanes)
        return scope.let_if(
            needed, branch.scopes.top, on_values.type, picked, otherwise, rarely=True
        )

    def _external_call(self, node: ExternalCall, scope: Scope) -> str:
        *args, active = (self.of(arg, node.lanes) for arg in node.args)
        callee = self.surroundings.external(node.function)
        return call_external(scope, callee, node.function, args, active, node.lanes)

    def _tail_mask(self, node: Expr, scope: Scope) -> str | None:
        """Compares a ramp in 32 bits, where a whole mask takes one instruction."""
        test = as_narrow_test(node)
        if test is None:
            return None
        limited, step = self.of(test[0]), test[1]
        wide = broadcast(scope, scope.let(f"trunc i64 {limited} to i32"), "i32", node.lanes)
        ramp = counting("i32", node.lanes, step)
        return scope.let(f"icmp sge {vector_of('i32', node.lanes)} {wide}, {ramp}")

    def _checked(self, node: CheckedIndex, scope: Scope) -> str:
        lanes = node.lanes
        value, extent, predicate = node.args
        on_indices = Arithmetic(scope, INDEX, lanes)
        zero, size = self.of(as_index(0), lanes), self.of(extent, lanes)
        given = on_indices.select(
            self.of(predicate, lanes), self.of(cast(value, INT64), lanes), zero
        )
        index = given
        if node.wraps and value.dtype.kind != "uint":
            from_end = scope.let(f"add {on_indices.type} {given}, {size}")
            index = on_indices.select(on_indices.compare("slt", given, zero), from_end, given)
        outside = on_indices.compare("uge", index, size)
        bad = scope.let(f"and {register_type(BOOL, lanes)} {outside}, {self.of(predicate, lanes)}")
        if lanes > 1:
            bad, given = self._first_marked(scope, bad, given, lanes)
        failure = Failure(BoundsError, node.subject, is_bad_index=True)
        self.surroundings.fail_if(scope, bad, failure, given, self.of(extent))
        return index

    def _first_marked(self, scope: Scope, mask: str, indices: str, lanes: int) -> tuple[str, str]:
        """Whether any lane of the mask is set, and the index in the first that is."""
        bits = scope.let(f"bitcast <{lanes} x i1> {mask} to i{lanes}")
        first = scope.let(f"call i{lanes} @llvm.cttz(i{lanes} {bits}, i1 false)")
        index = scope.let(f"extractelement <{lanes} x i64> {indices}, i{lanes} {first}")
        return scope.let(f"icmp ne i{lanes} {bits}, 0"), index
