"""Adding and multiplying indices, in normal form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from tensmith.dtypes import INDEX
from tensmith.errors import UnsupportedError
from tensmith.limits import DEEPEST_FORMULA, LONGEST_FORMULA, LONGEST_INDEX
from tensmith.loops.expr import ONE, ZERO, Const, Expr, Monomial, Poly

Index = Expr | int
# A polynomial that is being worked on. Making a node costs more than the arithmetic does.
Terms = dict[Monomial, int]

_order = attrgetter("order")
_TOO_LONG = f"a size whose formula has more than {LONGEST_FORMULA:,} parts"


def as_index(value: Index) -> Expr:
    return value if isinstance(value, Expr) else _constant(int(value))


@lru_cache(4096)
def _constant(value: int) -> Expr:
    return Const(value, INDEX)


def constant_of(index: Expr) -> int | None:
    return int(index.value) if isinstance(index, Const) else None


def terms_of(index: Index) -> Terms:
    if type(index) is Poly:
        return dict(index.terms)
    if type(index) is Const:
        return {(): int(index.value)} if index.value else {}
    if type(index) is not int and isinstance(index, Expr):
        assert index.dtype is INDEX, f"{index} is not an index"
        return {(index,): 1}
    return {(): int(index)} if index else {}


def from_terms(terms: Mapping[Monomial, int]) -> Expr:
    """No coefficient may be 0."""
    if len(terms) > 1:
        return Poly(tuple(sorted(terms.items(), key=_term_order)))
    for atoms, coefficient in terms.items():
        if not atoms:
            return _constant(coefficient)
        return atoms[0] if coefficient == 1 and len(atoms) == 1 else Poly(((atoms, coefficient),))
    return ZERO


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    atoms = term[0]
    if len(atoms) == 1:
        return (False, atoms[0].order)
    return (not atoms, *map(_order, reversed(atoms)))


def add(*indices: Index) -> Expr:
    total: Terms = {}
    for index in indices:
        if index is not ZERO:
            total = plus(total, terms_of(index)) if total else terms_of(index)
    return from_terms(total)


def sub(a: Index, b: Index, offset: int = 0) -> Expr:
    """`a - b + offset`."""
    return from_terms(difference(a, b, offset))


def difference(a: Index, b: Index, offset: int = 0) -> Terms:
    total = plus(terms_of(a), terms_of(b), -1)
    return plus(total, {(): offset}) if offset else total


def mul(a: Index, b: Index) -> Expr:
    if a is ONE or b is ONE:
        return as_index(b if a is ONE else a)
    return from_terms(times(terms_of(a), terms_of(b)))


def product(indices: Iterable[Index]) -> Expr:
    total: Terms = {(): 1}
    for index in indices:
        total = times(total, terms_of(index))
    return from_terms(total)


def replace_atoms(index: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return from_terms(replaced(terms_of(index), replacements))


def replaced(terms: Terms, replacements: Mapping[Expr, Expr]) -> Terms:
    is_kept = replacements.keys().isdisjoint
    total = {atoms: coefficient for atoms, coefficient in terms.items() if is_kept(atoms)}
    for atoms, coefficient in terms.items():
        if is_kept(atoms):
            continue
        if len(atoms) == 1:
            plus(total, terms_of(replacements[atoms[0]]), coefficient)
            continue
        term = {tuple([a for a in atoms if a not in replacements]): coefficient}
        for atom in atoms:
            if atom in replacements:
                term = times(term, terms_of(replacements[atom]))
        plus(total, term)
    return total


def atoms_of(index: Expr) -> tuple[Expr, ...]:
    return index.args if isinstance(index, Poly | Const) else (index,)


def factor_out(index: Expr, atom: Expr) -> tuple[Expr, Expr]:
    """`(coefficient, rest)` such that `index == coefficient * atom + rest`."""
    if atom not in atoms_of(index):
        return ZERO, index
    coefficient, rest = divide_terms(terms_of(index), (atom,), 1)
    return from_terms(coefficient), from_terms(rest)


def stride_of(index: Expr, variable: Expr) -> Expr | None:
    """How much `index` grows with each step of `variable`; None if that varies."""
    if variable not in index.variables:
        return ZERO
    if any(atom is not variable and variable in atom.variables for atom in atoms_of(index)):
        return None
    stride = from_terms(divide_terms(terms_of(index), (variable,), 1)[0])
    return None if variable in stride.variables else stride


def divide_terms(terms: Terms, atoms: Monomial, coefficient: int) -> tuple[Terms, Terms]:
    """The terms that `coefficient * atoms` divides exactly, divided; and the others."""
    quotient: Terms = {}
    rest: Terms = {}
    for term, factor in terms.items():
        left = term
        for atom in atoms:
            if atom in left:
                place = left.index(atom)
                left = left[:place] + left[place + 1 :]
        if factor % coefficient == 0 and len(left) == len(term) - len(atoms):
            quotient[left] = factor // coefficient
        else:
            rest[term] = factor
    return quotient, rest


def plus(total: Terms, terms: Terms, scale: int = 1) -> Terms:
    """Adds `scale * terms` to `total` itself, and returns it."""
    for atoms, coefficient in terms.items():
        if combined := total.get(atoms, 0) + scale * coefficient:
            total[atoms] = combined
        else:
            total.pop(atoms, None)
    return total


def is_long(size: Expr) -> bool:
    """Whether it is time to stop building on its formula, well before that is refused."""
    return size.height > DEEPEST_FORMULA // 2 or size.length > LONGEST_INDEX


def expect_tractable(index: Expr) -> None:
    """Proving things of an index, and evaluating it, recurse and go through it in full."""
    if index.height > DEEPEST_FORMULA:
        raise UnsupportedError(f"a size whose formula nests more than {DEEPEST_FORMULA} deep")
    if index.length > LONGEST_FORMULA:
        raise UnsupportedError(_TOO_LONG)


def times(a: Terms, b: Terms) -> Terms:
    if len(a) * len(b) > LONGEST_FORMULA:
        raise UnsupportedError(_TOO_LONG)
    total: Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            atoms = tuple(sorted(left + right, key=_order)) if left and right else left or right
            if combined := total.get(atoms, 0) + x * y:
                total[atoms] = combined
            else:
                del total[atoms]
    return total
