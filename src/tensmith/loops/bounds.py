"""Symbolic bounds on an index while some of its variables run over their ranges."""

from __future__ import annotations

from collections.abc import Callable

from tensmith.loops import index as ix
from tensmith.loops import operators as ops
from tensmith.loops.expr import Apply, Const, Dim, Expr, Symbol
from tensmith.loops.polynomial import add, as_index, atoms_of, constant_of, factor_out, mul, sub
from tensmith.loops.prove import innermost_first, range_of

Varies = Callable[[Symbol], bool]


def _is_loop_variable(symbol: Symbol) -> bool:
    return not isinstance(symbol, Dim)


def is_size(index: Expr) -> bool:
    return index.is_pure and not any(map(_is_loop_variable, index.variables))


def upper_bound(index: Expr, varies: Varies = _is_loop_variable) -> Expr:
    """An index at least as large that reads no memory and has no variable that `varies`."""
    return _bound(index, True, varies)


def lower_bound(index: Expr, varies: Varies = _is_loop_variable) -> Expr:
    return _bound(index, False, varies)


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
