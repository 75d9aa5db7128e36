"""Division, remainder, minimum and maximum of indices, and addresses built from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensmith.loops import operators as ops
from tensmith.loops.expr import ONE, ZERO, Apply, Expr
from tensmith.loops.polynomial import (
    Index,
    add,
    as_index,
    atoms_of,
    constant_of,
    divide_terms,
    from_terms,
    mul,
    replace_atoms,
    sub,
    terms_of,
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
    whole, rest = _take_multiples(_recombine(as_index(a)), divisor)
    quotient, remainder = _divide_rest(rest, divisor)
    return add(whole, quotient), remainder


def exact_quotient(a: Expr, divisor: Expr) -> Expr | None:
    """`a / divisor`, if the polynomials divide exactly."""
    if divisor is ZERO:
        return None
    quotient, rest = _take_multiples(a, divisor)
    return quotient if rest is ZERO else None


def _take_multiples(a: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(whole, rest)` with `a == whole * divisor + rest`."""
    terms = terms_of(divisor)
    leading = max(terms, key=len)
    quotient, _ = divide_terms(a, leading, terms[leading])
    if (constant := constant_of(divisor)) is not None:
        quotient[()] = terms_of(a).get((), 0) // constant
    whole = from_terms(quotient)
    rest = sub(a, mul(whole, divisor))
    return (whole, rest) if len(terms_of(rest)) <= len(terms_of(a)) else (ZERO, a)


def _divide_rest(a: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    if a is ZERO or is_within(a, divisor):
        return ZERO, a
    if (constant := constant_of(divisor)) is not None:
        # In (step * high + low) // (step * n), a low part under one step cannot carry.
        steps = {math.gcd(c, constant) for atoms, c in terms_of(a).items() if atoms} - {1}
        for step in sorted(steps, reverse=True):
            high, low = _take_multiples(a, as_index(step))
            if is_within(low, as_index(step)):
                quotient, remainder = divide(high, constant // step)
                return quotient, add(mul(remainder, step), low)
    offset = terms_of(a).get((), 0)
    match sub(a, offset):
        case Apply(ops.FLOORDIV, (inner, first)):
            shifted = add(inner, mul(first, offset))
            return floordiv(shifted, mul(first, divisor)), Apply(ops.MOD, (a, divisor))
        case Apply(ops.MOD, (inner, period)) if not offset and (
            count := exact_quotient(period, divisor)
        ):
            quotient, remainder = divide(inner, divisor)
            return mod(quotient, count), remainder
    return Apply(ops.FLOORDIV, (a, divisor)), Apply(ops.MOD, (a, divisor))


def _recombine(index: Expr) -> Expr:
    """Turns `(x // d) * d + x % d` back into `x`."""
    count = _divisions(index)
    if count > 1:
        for atom in atoms_of(index):
            if isinstance(atom, Apply) and atom.op is ops.MOD:
                a, divisor = atom.args
                joined = replace_atoms(index, {atom: sub(a, mul(floordiv(a, divisor), divisor))})
                if _divisions(joined) < count:
                    return _recombine(joined)
    return index


def _divisions(index: Expr) -> int:
    return sum(
        (atom.op in (ops.FLOORDIV, ops.MOD)) + sum(map(_divisions, atom.args))
        for atom in atoms_of(index)
        if isinstance(atom, Apply)
    )


def minimum(a: Index, b: Index) -> Expr:
    a, b = _sorted(a, b)
    return a if at_most(a, b) else b if at_most(b, a) else Apply(ops.MIN, (a, b))


def maximum(a: Index, b: Index) -> Expr:
    a, b = _sorted(a, b)
    return a if at_most(b, a) else b if at_most(a, b) else Apply(ops.MAX, (a, b))


def clamp(index: Index, low: Index, high: Index) -> Expr:
    return minimum(maximum(index, low), high)


def _sorted(a: Index, b: Index) -> list[Expr]:
    return sorted((as_index(a), as_index(b)), key=lambda index: index.order, reverse=True)


def ravel(indices: Sequence[Expr], dims: Sequence[Expr]) -> Expr:
    """The row-major position of an element."""
    position: Expr = ZERO
    for index, dim in zip(indices, dims, strict=True):
        position = add(mul(position, dim), index)
    return _recombine(position)


def unravel(position: Expr, dims: Sequence[Expr]) -> tuple[Expr, ...]:
    """The indices of a position that lies inside `dims`."""
    indices: list[Expr] = [ZERO] * len(dims)
    wide = [axis for axis, dim in enumerate(dims) if dim is not ONE]
    for axis in reversed(wide[1:]):
        position, indices[axis] = divide(position, dims[axis])
    if wide:
        indices[wide[0]] = position
    return tuple(indices)
