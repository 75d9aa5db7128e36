"""exp, exp2 and expm1: a polynomial near 0, times a power of two."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensmith.loops.math import coefficients
from tensmith.loops.math.constants import LN2, pieces
from tensmith.loops.math.floats import Rounded, by_type, format_of, with_sign_of
from tensmith.loops.math.terms import Term, clamp, minimum, muladd, polynomial, rarely, where


def ln2_pieces(x: Term) -> list[float]:
    """The first has an exact product with any exponent of x's type."""
    return pieces(LN2, by_type(x, 15, 40))


def reduce_by_ln2(x: Term, extra: Term | None = None) -> tuple[Rounded, Term]:
    """n and r with x + extra = n ln 2 + r and |r| <= ln(2) / 2. `extra` is below 1."""
    total = x if extra is None else x + extra
    n = Rounded(muladd(total, float(1 / LN2), format_of(x).rounder))
    high, low = ln2_pieces(x)
    exact = muladd(n.value, -high, x)
    if extra is None:
        return n, muladd(n.value, -low, exact)
    return n, exact + muladd(n.value, -low, extra)


def exp_near_zero(x: Term) -> Term:
    return muladd(muladd(polynomial(x, coefficients.EXP), x, 1), x, 1)


def exp2_near_zero(x: Term) -> Term:
    return muladd(polynomial(x, coefficients.EXP2), x, 1)


def exp(x: Term) -> Term:
    n, rest = reduce_by_ln2(x)
    near_zero = exp_near_zero(rest)
    # A masked score is far below the limit, and must not underflow: that is slow on many cores.
    counts = ~(x < by_type(x, -104, -746))
    is_extreme = counts & ~(abs(x) < by_type(x, 86, 707))
    extreme = where(x > by_type(x, 89, 710), math.inf, n.scale(near_zero))
    return rarely(is_extreme, extreme, where(counts, n.scale_normal(near_zero), 0))


def exp_by_scaling(x: Term, scale: Callable[[Term, Term], Term]) -> Term:
    """`exp` with no branch, given a way to multiply by any power of two."""
    n, rest = reduce_by_ln2(minimum(x.like(by_type(x, 89, 710)), x))
    return scale(where(~(x < by_type(x, -104, -746)), exp_near_zero(rest), 0), n.value)


def exp2(x: Term) -> Term:
    x = clamp(x, by_type(x, -151, -1076), by_type(x, 128, 1024))
    n = Rounded(x + format_of(x).rounder)
    return n.scale(exp2_near_zero(x - n.value))


def expm1(x: Term) -> Term:
    n, rest = reduce_by_ln2(clamp(x, by_type(x, -18, -38), by_type(x, 89, 710)))
    near_zero = muladd(rest * rest, polynomial(rest, coefficients.EXPM1), rest)
    # 2^n overflows a little before the result does, so half the result is made first.
    half = n.minus_one().power_of_two()
    scaled = 2 * muladd(half, near_zero, half - 0.5)
    return with_sign_of(where(n.value == 0, near_zero, scaled), x)
