"""LLVM 22 miscompiles masked access on x86 where it can see into the mask. This avoids that."""

from __future__ import annotations

from tensmith.codegen.lanes import known_lanes
from tensmith.codegen.llvm.arithmetic import broadcast
from tensmith.codegen.llvm.scopes import Scope, Scopes
from tensmith.codegen.llvm.text import BLANK, register_type
from tensmith.dtypes import BOOL
from tensmith.loops.expr import TRUE, Expr, Lane
from tensmith.target import Target


class Masks:
    def __init__(self, scopes: Scopes, target: Target) -> None:
        self.top, self.target = scopes.top, target

    def can_shuffle(self, predicate: Expr) -> bool:
        """Without mask registers, a load under a shuffled mask can become a whole one."""
        return predicate is TRUE or self.target.has("avx512f")

    def lanes_to_store(self, predicate: Expr, lanes: int) -> list[int]:
        """One by one, if any. Under a mask of one lane, a narrowed value keeps its old width."""
        known = known_lanes(predicate, lanes)
        return known if predicate is TRUE or len(known) == 1 else []

    def for_adjacent(self, mask: str, predicate: Expr, lanes: int, scope: Scope) -> str:
        is_fixed = predicate.is_pure and predicate.variables <= {Lane(lanes)}
        is_safe = self.target.has("avx512f") and not is_fixed
        return mask if is_safe else self.opaque(mask, lanes, scope)

    def opaque(self, mask: str, lanes: int, scope: Scope) -> str:
        """If it knows some of a mask's lanes, it can load a whole AVX register."""
        top = self.top
        if not self.target.has("avx"):
            return mask
        if (BLANK, lanes) not in top.known:
            never = top.let(f"trunc i8 {top.let(f'load volatile i8, ptr {BLANK}')} to i1")
            top.remember((BLANK, lanes), broadcast(top, never, "i1", lanes))
        return f"{register_type(BOOL, lanes)} {scope.let(f'or {mask}, {top.known[BLANK, lanes]}')}"
