"""How far from zero an index can get, in terms of sizes alone."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from tensmith.dtypes import INDEX
from tensmith.loops.bounds import is_size, lower_bound, upper_bound
from tensmith.loops.expr import Apply, CheckedIndex, Const, Dim, Expr, Monomial, Poly, Var, noted
from tensmith.loops.operators import FLOORDIV
from tensmith.loops.polynomial import terms_of
from tensmith.loops.walk import post_order

# A sum of products of sizes, each of which stands for its absolute value, or for 1 if that is 0.
Magnitude = dict[Monomial, float]

# Up to this, a number is near enough.
SMALL = 1 << 16
# From this on, a bound may only be an interval's word for infinity, divided by something.
_VAST = 1 << 24


def reach_of(index: Expr) -> int:
    """What its interval says, which is all there is to say if it depends on no size."""
    return max(index.high, -index.low, 1)


def product_of(indices: Iterable[Expr]) -> Magnitude:
    """The magnitude of their product, in which a 0 counts as 1."""
    return reduce(_times, map(_of_value, indices), {(): 1.0})


def sum_of_terms(index: Expr) -> Magnitude:
    """No partial sum or product is larger, in whatever order they are worked out."""
    return _sum(_times({(): abs(c)}, product_of(atoms)) for atoms, c in terms_of(index).items())


@noted
def _of_value(index: Expr) -> Magnitude:
    if isinstance(index, Const) or reach_of(index) <= SMALL:
        return {(): reach_of(index)}
    if is_size(index) and (isinstance(index, Poly | Dim) or _is_rounded(index)):
        terms = ((atoms, abs(c)) for atoms, c in _without_rounding(index).items() if c)
        parts = (_times({(): c}, _of_factors(atoms)) for atoms, c in terms)
        return _sum(parts) or {(): 1.0}
    if isinstance(index, Poly):
        return sum_of_terms(index)
    operands = (index.extent,) if isinstance(index, Var | CheckedIndex) else index.args
    loose = _sum(_of_value(x) for x in operands if x.dtype is INDEX)
    if is_size(index):
        return {(index,): 1.0} if any(loose) else loose
    ends = [upper_bound(index.extent if isinstance(index, Var) else index)]
    ends += [lower_bound(index)] if index.low < 0 else []
    if not (loose and any(map(_has_vast_number, ends))):
        return _sum(map(_of_value, ends))
    return loose if any(loose) else {(): min(loose[()], reach_of(index))}


def _of_factors(atoms: Monomial) -> Magnitude:
    sizes = tuple(atom for atom in atoms if isinstance(atom, Dim))
    return _times({sizes: 1.0}, product_of(x for x in atoms if not (x in sizes or _is_rounded(x))))


@noted
def _without_rounding(size: Expr) -> Magnitude:
    """With signs, so that terms cancel. A quotient in it stands for the fraction that it drops."""
    if _is_rounded(size):
        exact = _times({(): 1 / size.args[1].high}, _without_rounding(size.args[0]))
        return {**exact, (size,): -1.0}
    if not isinstance(size, Poly | Const):
        return {(size,): 1.0}
    terms = terms_of(size).items()
    return _sum(reduce(_times, map(_without_rounding, atoms), {(): c}) for atoms, c in terms)


def _is_rounded(size: Expr) -> bool:
    return isinstance(size, Apply) and size.op is FLOORDIV and isinstance(size.args[1], Const)


def _sum(parts: Iterable[Magnitude]) -> Magnitude:
    total: Magnitude = {}
    for atoms, coefficient in (term for part in parts for term in part.items()):
        total[atoms] = total.get(atoms, 0) + coefficient
    return total


def _times(a: Magnitude, b: Magnitude) -> Magnitude:
    return _sum(
        {tuple(sorted(left + right, key=lambda atom: atom.order)): x * y}
        for left, x in a.items()
        for right, y in b.items()
    )


def _has_vast_number(index: Expr) -> bool:
    parts = (x for x in post_order(index) if x.dtype is INDEX)
    return any(abs(number) >= _VAST for part in parts for number in terms_of(part).values())
