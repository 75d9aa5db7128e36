"""Adding and multiplying indices, in normal form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensmith.dtypes import INDEX
from tensmith.loops.expr import ONE, ZERO, Const, Expr, Monomial, Poly

Index = Expr | int
Terms = dict[Monomial, int]


def as_index(value: Index) -> Expr:
    return value if isinstance(value, Expr) else Const(int(value), INDEX)


def constant_of(index: Expr) -> int | None:
    return int(index.value) if isinstance(index, Const) else None


def terms_of(index: Index) -> Terms:
    if isinstance(index, Poly):
        return dict(index.terms)
    if isinstance(index, Const):
        return {(): int(index.value)} if index.value else {}
    if isinstance(index, Expr):
        assert index.dtype is INDEX, f"{index} is not an index"
        return {(index,): 1}
    return {(): index} if index else {}


def from_terms(terms: Mapping[Monomial, int]) -> Expr:
    kept = [term for term in terms.items() if term[1]]
    if not kept:
        return ZERO
    if len(kept) == 1:
        atoms, coefficient = kept[0]
        if not atoms:
            return Const(coefficient, INDEX)
        if coefficient == 1 and len(atoms) == 1:
            return atoms[0]
    return Poly(tuple(sorted(kept, key=_term_order)))


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    return (not term[0], [atom.order for atom in reversed(term[0])])


def add(*indices: Index) -> Expr:
    total: Terms = {}
    for index in indices:
        _accumulate(total, terms_of(index))
    return from_terms(total)


def sub(a: Index, b: Index, plus: int = 0) -> Expr:
    """`a - b + plus`."""
    total = terms_of(a)
    _accumulate(total, terms_of(b), -1)
    _accumulate(total, {(): plus})
    return from_terms(total)


def mul(a: Index, b: Index) -> Expr:
    return from_terms(_multiply(terms_of(a), terms_of(b)))


def product(indices: Iterable[Index]) -> Expr:
    result: Expr = ONE
    for index in indices:
        result = mul(result, index)
    return result


def replace_atoms(index: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    total: Terms = {}
    for atoms, coefficient in terms_of(index).items():
        term: Terms = {tuple(a for a in atoms if a not in replacements): coefficient}
        for atom in atoms:
            if atom in replacements:
                term = _multiply(term, terms_of(replacements[atom]))
        _accumulate(total, term)
    return from_terms(total)


def atoms_of(index: Expr) -> tuple[Expr, ...]:
    return index.args if isinstance(index, Poly | Const) else (index,)


def factor_out(index: Expr, atom: Expr) -> tuple[Expr, Expr]:
    """`(coefficient, rest)` such that `index == coefficient * atom + rest`."""
    coefficient, rest = divide_terms(index, (atom,), 1)
    return from_terms(coefficient), from_terms(rest)


def stride_of(index: Expr, variable: Expr) -> Expr | None:
    """How much `index` grows with each step of `variable`; None if that varies."""
    stride, rest = factor_out(index, variable)
    return None if variable in stride.variables or variable in rest.variables else stride


def divide_terms(index: Expr, atoms: Monomial, coefficient: int) -> tuple[Terms, Terms]:
    """The terms that `coefficient * atoms` divides exactly, divided; and the others."""
    quotient: Terms = {}
    rest: Terms = {}
    for term, factor in terms_of(index).items():
        left = list(term)
        for atom in atoms:
            if atom in left:
                left.remove(atom)
        if factor % coefficient == 0 and len(left) == len(term) - len(atoms):
            quotient[tuple(left)] = factor // coefficient
        else:
            rest[term] = factor
    return quotient, rest


def _accumulate(total: Terms, terms: Terms, scale: int = 1) -> None:
    for atoms, coefficient in terms.items():
        total[atoms] = total.get(atoms, 0) + scale * coefficient


def _multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            atoms = left + right
            if left and right:
                atoms = tuple(sorted(atoms, key=lambda atom: atom.order))
            total[atoms] = total.get(atoms, 0) + x * y
    return total
