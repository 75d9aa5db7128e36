"""Symbolic bounds on an index while some of its variables run over their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Protocol

from tensmith.loops import index as ix
from tensmith.loops import operators as ops
from tensmith.loops.expr import ONE, Apply, Const, Dim, Expr, Symbol
from tensmith.loops.polynomial import add, as_index, atoms_of, constant_of, factor_out, mul, sub
from tensmith.loops.prove import innermost_first, range_of
from tensmith.loops.walk import substitute

Varies = Callable[[Symbol], bool]

# What cost estimates assume of a size that is known only at the call.
TYPICAL_SIZE = 128
# A size that is divided by more, as the samples of a sound are, is typical only afterwards.
_LONGEST_STRIDE = 64


def _is_loop_variable(symbol: Symbol) -> bool:
    return not isinstance(symbol, Dim)


def is_size(index: Expr) -> bool:
    return index.is_pure and not any(map(_is_loop_variable, index.variables))


def upper_bound(index: Expr, varies: Varies = _is_loop_variable) -> Expr:
    """An index at least as large that reads no memory and has no variable that `varies`."""
    return _bound(index, True, varies)


def lower_bound(index: Expr, varies: Varies = _is_loop_variable) -> Expr:
    return _bound(index, False, varies)


def estimate(index: Expr) -> int:
    """A typical value, for choosing between schedules and never for correctness."""
    largest = upper_bound(index)
    typical = dict.fromkeys(largest.variables, as_index(TYPICAL_SIZE))
    for atom in atoms_of(largest):
        if (stride := _stride_in(atom)) > _LONGEST_STRIDE:
            typical.update(dict.fromkeys(atom.variables, as_index(TYPICAL_SIZE * stride)))
    return constant_of(substitute(largest, typical)) or 0


def _stride_in(atom: Expr) -> int:
    """What a lone size is divided by, unless that rounds up, as a count of blocks does."""
    match atom:
        case Apply(ops.FLOORDIV, (size, Const() as divisor)) if len(size.variables) == 1:
            return 1 if size.low == divisor.high - 1 else divisor.high
    return 1


class _Loop(Protocol):
    @property
    def extent(self) -> Expr: ...


def steps(loops: Iterable[_Loop]) -> int:
    """A typical number of steps through these loops together."""
    return math.prod(max(estimate(loop.extent), 1) for loop in loops)


def modest_estimate(count: Expr) -> int:
    """Of several sizes that multiply, as a batch and a sequence do, all but one are often 1.

    That does not hold of a size that is first divided, as an image's height is by a stride.
    """
    factors = {atom for atom in atoms_of(count) if isinstance(atom, Dim)}
    alone = (substitute(count, dict.fromkeys(factors - {x}, ONE)) for x in count.variables)
    return max(max(map(estimate, alone), default=estimate(count)), 1)


def _bound(index: Expr, upper: bool, varies: Varies) -> Expr:
    def moves(part: Expr) -> bool:
        return not part.is_pure or any(map(varies, part.variables))

    moving = [a for a in atoms_of(index) if moves(a)]
    if not moving:
        return index
    atom = max(moving, key=innermost_first)
    factor, rest = factor_out(index, atom)
    if atom in atoms_of(factor):
        return as_index(index.high if upper else index.low)

    def bound_at(value: Expr) -> Expr:
        return _bound(add(mul(factor, value), rest), upper, varies)

    if factor.low < 0 < factor.high:
        return (ix.maximum if upper else ix.minimum)(*map(bound_at, range_of(atom)))
    rises = factor.low >= 0
    match atom:
        case Apply(ops.MIN | ops.MAX as op, cases):
            # Bounding each case whole keeps what it shares with the rest, as in min(i + 7, n) - i.
            return (ix.minimum if (op is ops.MIN) == rises else ix.maximum)(*map(bound_at, cases))
        case Apply(ops.FLOORDIV, (a, Const() as divisor)) if constant_of(factor) in (1, -1) and any(
            map(varies, a.variables & rest.variables)
        ):
            # As one fraction, the numerator keeps what it shares with the rest.
            numerator = add(mul(rest, divisor), a if rises else sub(divisor, a, -1))
            return ix.floordiv(_bound(numerator, upper, varies), divisor)
        case Apply(ops.FLOORDIV, (a, divisor)) if not moves(divisor):
            return bound_at(ix.floordiv(_bound(a, upper == rises, varies), divisor))
    return bound_at(range_of(atom)[upper == rises])
