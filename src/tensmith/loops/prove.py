"""Proofs about indices. True is certain; False only means that no proof was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.loops import operators as ops
from tensmith.loops.expr import ZERO, Apply, CheckedIndex, Const, Dim, Expr, Select, Var
from tensmith.loops.polynomial import (
    Index,
    add,
    as_index,
    atoms_of,
    constant_of,
    factor_out,
    mul,
    sub,
)
from tensmith.loops.refute import can_be_negative

# Case splits can branch, so each proof may take only so many steps.
_STEPS = 64


def at_most(a: Index, b: Index) -> bool:
    return is_nonnegative(sub(b, a))


def is_below(a: Index, b: Index) -> bool:
    return is_nonnegative(sub(b, a, -1))


def is_within(index: Expr, extent: Expr, given: Sequence[Expr] = ()) -> bool:
    """Whether `0 <= index < extent` wherever every index in `given` is non-negative."""
    return all(
        is_nonnegative(goal) or any(is_nonnegative(sub(goal, fact)) for fact in given)
        for goal in (index, sub(extent, index, -1))
    )


def is_nonnegative(index: Expr) -> bool:
    if index.low >= 0 or index.high < 0:
        return index.low >= 0
    return not can_be_negative(index) and _Proof(index).holds(index)


def innermost_first(atom: Expr) -> tuple[Any, ...]:
    """A key whose maximum is the atom to eliminate next: no other atom depends on it."""
    return (max((v.order for v in atom.variables), default=(0,)), atom.height, atom.order)


def range_of(atom: Expr) -> tuple[Expr, Expr]:
    """Inclusive bounds on an atom that do not look inside it."""
    match atom:
        case Var() | CheckedIndex():
            return ZERO, sub(atom.extent, 1)
        case Apply(ops.MOD, (_, divisor)):
            return ZERO, sub(divisor, 1)
    return as_index(atom.low), as_index(atom.high)


class _Proof:
    """Eliminates one atom at a time, replacing it with its worst case."""

    def __init__(self, goal: Expr) -> None:
        self.steps = _STEPS
        self.loops = [symbol for symbol in goal.variables if isinstance(symbol, Var)]

    def holds_as_loops_run(self, goal: Expr) -> bool:
        """A loop's variable exists only where its extent is positive, which bounds the sizes."""
        loops, self.loops = self.loops, []
        extents = [var.extent for var in sorted(loops, key=lambda var: var.order)]
        usable = [x for x in extents if x.low < 1 and not x.variables.isdisjoint(goal.variables)]
        proved = any(self.holds(sub(goal, extent, 1)) for extent in usable)
        self.loops = loops
        return proved

    def holds(self, goal: Expr) -> bool:
        if goal.low >= 0:
            return True
        self.steps -= 1
        if goal.high < 0 or self.steps < 0:
            return False
        atom = max(atoms_of(goal), key=innermost_first)
        factor, rest = factor_out(goal, atom)
        if atom in atoms_of(factor):
            return False

        def holds_at(value: Expr) -> bool:
            return self.holds(add(mul(factor, value), rest))

        rises, falls = factor.low >= 0, factor.high <= 0
        match atom:
            case Dim():
                return (self.holds(factor) and self.holds(rest)) or self.holds_as_loops_run(goal)
            case Apply(ops.MIN | ops.MAX as op, cases):
                either_suffices = falls if op is ops.MIN else rises
                return (any if either_suffices else all)(
                    map(holds_at, sorted(cases, key=innermost_first))
                )
            case Select((_, chosen, otherwise)):
                return holds_at(chosen) and holds_at(otherwise)
            case Apply(ops.FLOORDIV, (a, divisor)) if isinstance(divisor, Const) or (
                constant_of(factor) == -1
            ):
                # divisor * atom lies in (a - divisor, a], and an integer above -1 is not negative.
                if rises or falls:
                    scaled = a if falls else sub(a, divisor, 1)
                    if self.holds(add(mul(factor, scaled), mul(add(rest, 1), divisor), -1)):
                        return True
        low, high = range_of(atom)
        return (falls or holds_at(low)) and (rises or holds_at(high))
