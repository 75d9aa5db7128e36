"""Division, remainder, minimum and maximum of indices, and addresses built from them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from tensmith.loops import operators as ops
from tensmith.loops.expr import ONE, UNBOUNDED, ZERO, Apply, Const, Expr, interval_of, noted
from tensmith.loops.polynomial import (
    Index,
    Terms,
    add,
    as_index,
    atoms_of,
    constant_of,
    divide_terms,
    from_terms,
    mul,
    plus,
    replaced,
    sub,
    terms_of,
    times,
)
from tensmith.loops.prove import at_most, is_within


def floordiv(a: Index, divisor: Index) -> Expr:
    return divide(a, divisor)[0]


def mod(a: Index, divisor: Index) -> Expr:
    return divide(a, divisor)[1]


def ceildiv(a: Index, divisor: Index) -> Expr:
    return floordiv(add(a, divisor, -1), divisor)


def round_up(a: Index, multiple: int) -> Expr:
    return mul(ceildiv(a, multiple), multiple)


def divide(a: Index, divisor: Index) -> tuple[Expr, Expr]:
    """Python's `divmod`. The divisor must be positive wherever the result is used."""
    divisor = as_index(divisor)
    if divisor is ZERO:
        return ZERO, ZERO
    whole, rest = _take_multiples(_recombine(terms_of(a)), divisor)
    quotient, remainder = _divide_rest(from_terms(rest), divisor)
    return from_terms(plus(whole, terms_of(quotient))), remainder


def exact_quotient(a: Expr, divisor: Expr) -> Expr | None:
    """`a / divisor`, if the polynomials divide exactly."""
    if divisor is ZERO:
        return None
    quotient, rest = _take_multiples(terms_of(a), divisor)
    return None if rest else from_terms(quotient)


def _take_multiples(a: Terms, divisor: Expr) -> tuple[Terms, Terms]:
    """`(whole, rest)` with `a == whole * divisor + rest`."""
    terms = terms_of(divisor)
    leading = max(terms, key=len)
    whole, left = divide_terms(a, leading, terms[leading])
    if not leading:
        plus(whole, {(): left.get((), 0) // terms[leading]})
    rest = plus(dict(a), times(whole, terms), -1)
    return (whole, rest) if len(rest) <= len(a) else ({}, a)


def _divide_rest(a: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    if a is ZERO or is_within(a, divisor):
        return ZERO, a
    if (constant := constant_of(divisor)) is not None:
        # In (step * high + low) // (step * n), a low part under one step cannot carry.
        steps = {math.gcd(c, constant) for atoms, c in terms_of(a).items() if atoms} - {1}
        for step in sorted(steps, reverse=True):
            high, low = map(from_terms, _take_multiples(terms_of(a), as_index(step)))
            if is_within(low, as_index(step)):
                quotient, remainder = divide(high, constant // step)
                return quotient, add(mul(remainder, step), low)
    offset = terms_of(a).get((), 0)
    match sub(a, offset):
        case Apply(ops.FLOORDIV, (inner, first)) if first.low * divisor.low < UNBOUNDED:
            shifted = add(inner, mul(first, offset))
            return floordiv(shifted, mul(first, divisor)), Apply(ops.MOD, (a, divisor))
        case Apply(ops.MOD, (inner, period)) if not offset and (
            count := exact_quotient(period, divisor)
        ):
            quotient, remainder = divide(inner, divisor)
            return mod(quotient, count), remainder
    return Apply(ops.FLOORDIV, (a, divisor)), Apply(ops.MOD, (a, divisor))


def _recombine(index: Terms) -> Terms:
    """Turns `(x // d) * d + x % d` back into `x`.

    In `x // d + (x % d) * e` it would save a division too, but by terms that cancel. Those would
    grow with each step of a chain of such indices, until they overflowed.
    """
    atoms = _applied(index)
    count = sum(map(_divisions, atoms))
    if count > 1:
        for atom in sorted((x for x in atoms if x.op is ops.MOD), key=lambda x: x.order):
            joined = replaced(index, {atom: _as_difference(atom)})
            is_shorter = sum(map(_divisions, _applied(joined))) < count
            if is_shorter and _spread(joined) <= _spread(index):
                return _recombine(joined)
    return index


def _spread(index: Terms) -> int:
    low, high = interval_of(index.items())
    return high - low


def _applied(index: Terms) -> set[Apply]:
    return {atom for atoms in index for atom in atoms if type(atom) is Apply}


@noted
def _as_difference(remainder: Expr) -> Expr:
    a, divisor = remainder.args
    return sub(a, mul(floordiv(a, divisor), divisor))


@noted
def _divisions(atom: Expr) -> int:
    inner = (x for arg in atom.args for x in atoms_of(arg) if isinstance(x, Apply))
    is_division = isinstance(atom, Apply) and atom.op in (ops.FLOORDIV, ops.MOD)
    return is_division + sum(map(_divisions, inner))


def minimum(a: Index, b: Index) -> Expr:
    a, b = _sorted(a, b)
    return a if at_most(a, b) else b if at_most(b, a) else Apply(ops.MIN, (a, b))


def maximum(a: Index, b: Index) -> Expr:
    a, b = _sorted(a, b)
    if at_most(b, a):
        return a
    if at_most(a, b):
        return b
    offset = terms_of(a).get((), 0)
    match sub(a, offset), b:
        # What is left of an axis keeps one maximum, however many times it is cut.
        case Apply(ops.MAX, (inner, Const() as least)), Const() if least.high + offset <= b.low:
            return maximum(add(inner, offset), b)
    return Apply(ops.MAX, (a, b))


def clamp(index: Index, low: Index, high: Index) -> Expr:
    return minimum(maximum(index, low), high)


def _sorted(a: Index, b: Index) -> list[Expr]:
    return sorted((as_index(a), as_index(b)), key=lambda index: index.order, reverse=True)


def ravel(indices: Sequence[Expr], dims: Sequence[Expr]) -> Expr:
    """The row-major position of an element."""
    position: Terms = {}
    for index, dim in zip(indices, dims, strict=True):
        position = plus(times(position, terms_of(dim)), terms_of(index))
    return from_terms(_recombine(position))


def every_index(dims: Sequence[Expr]) -> Iterable[tuple[Expr, ...]]:
    """In row-major order, for fixed sizes. If one is 0, the others may be of any length."""
    steps = ([as_index(i) for i in range(size.high)] for size in dims)
    return () if ZERO in dims else itertools.product(*steps)


def unravel(position: Expr, dims: Sequence[Expr]) -> tuple[Expr, ...]:
    """The indices of a position that lies inside `dims`."""
    indices: list[Expr] = [ZERO] * len(dims)
    wide = [axis for axis, dim in enumerate(dims) if dim is not ONE]
    for axis in reversed(wide[1:]):
        position, indices[axis] = divide(position, dims[axis])
    if wide:
        indices[wide[0]] = position
    return tuple(indices)
