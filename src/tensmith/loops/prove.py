"""Proofs about indices. True is certain; False only means that no proof was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.loops import operators as ops
from tensmith.loops.expr import (
    ZERO,
    Apply,
    CheckedIndex,
    Const,
    Dim,
    Expr,
    Select,
    Var,
    interval_of,
    noted,
)
from tensmith.loops.polynomial import (
    Index,
    Terms,
    as_index,
    difference,
    divide_terms,
    plus,
    sub,
    terms_of,
    times,
)
from tensmith.loops.refute import can_be_negative

# Case splits can branch, so each proof may take only so many steps.
_STEPS = 64


def at_most(a: Index, b: Index) -> bool:
    return a is b or _is_nonnegative(difference(b, a))


def is_below(a: Index, b: Index) -> bool:
    return a is not b and _is_nonnegative(difference(b, a, -1))


def is_within(index: Expr, extent: Expr, given: Sequence[Expr] = ()) -> bool:
    """Whether `0 <= index < extent` wherever every index in `given` is non-negative."""
    if index.low >= 0 and index.high < extent.low:
        return True
    return all(
        _is_nonnegative(goal) or any(_is_nonnegative(_less(goal, fact)) for fact in given)
        for goal in (terms_of(index), difference(extent, index, -1))
    )


def is_nonnegative(index: Expr) -> bool:
    return _is_nonnegative(terms_of(index))


def _is_nonnegative(goal: Terms) -> bool:
    low, high = interval_of(goal.items())
    if low >= 0 or high < 0:
        return low >= 0
    return not can_be_negative(goal) and _Proof(goal).holds(goal)


def _less(goal: Terms, other: Index) -> Terms:
    return plus(dict(goal), terms_of(other), -1)


def _variables(goal: Terms) -> set[Expr]:
    return {symbol for atoms in goal for atom in atoms for symbol in atom.variables}


@noted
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

    def __init__(self, goal: Terms) -> None:
        self.steps = _STEPS
        self.loops = [symbol for symbol in _variables(goal) if isinstance(symbol, Var)]

    def holds_as_loops_run(self, goal: Terms) -> bool:
        """A loop's variable exists only where its extent is positive, which bounds the sizes."""
        loops, self.loops, sizes = self.loops, [], _variables(goal)
        extents = dict.fromkeys(var.extent for var in sorted(loops, key=lambda var: var.order))
        usable = [x for x in extents if x.low < 1 and not x.variables.isdisjoint(sizes)]
        proved = any(self.holds(plus(difference(1, extent), goal)) for extent in usable)
        self.loops = loops
        return proved

    def holds(self, goal: Terms) -> bool:
        least, most = interval_of(goal.items())
        if least >= 0:
            return True
        self.steps -= 1
        if most < 0 or self.steps < 0:
            return False
        atom = max([atom for atoms in goal for atom in atoms], key=innermost_first)
        factor, rest = divide_terms(goal, (atom,), 1)
        if any(atom in atoms for atoms in factor):
            return False

        def holds_at(value: Expr) -> bool:
            return self.holds(plus(times(factor, terms_of(value)), rest))

        least, most = interval_of(factor.items())
        rises, falls = least >= 0, most <= 0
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
                factor == {(): -1}
            ):
                # divisor * atom lies in (a - divisor, a], and an integer above -1 is not negative.
                if rises or falls:
                    scaled = times(factor, terms_of(a) if falls else difference(a, divisor, 1))
                    if self.holds(
                        _less(plus(scaled, times(_less(rest, -1), terms_of(divisor))), 1)
                    ):
                        return True
        low, high = range_of(atom)
        return (falls or holds_at(low)) and (rises or holds_at(high))
