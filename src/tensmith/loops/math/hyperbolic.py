"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from tensmith.loops.math import coefficients
from tensmith.loops.math.exponential import exp_near_zero, reduce_by_ln2
from tensmith.loops.math.floats import by_type, format_of, with_sign_of
from tensmith.loops.math.logarithm import log1p
from tensmith.loops.math.terms import Term, minimum, muladd, odd_polynomial, sqrt, where


def _half_exp(size: Term) -> Term:
    """Finite for a while after exp itself has overflowed."""
    n, rest = reduce_by_ln2(minimum(size, by_type(size, 90, 711)))
    return n.minus_one().scale(exp_near_zero(rest))


def sinh(x: Term) -> Term:
    size = abs(x)
    half = _half_exp(size)
    near_zero = odd_polynomial(size, coefficients.SINH)
    return with_sign_of(where(size < 1, near_zero, half - 0.25 / half), x)


def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Term) -> Term:
    size = minimum(abs(x), by_type(x, 10, 20))
    n, rest = reduce_by_ln2(size + size)
    tail = 1 - 2 / muladd(exp_near_zero(rest), n.power_of_two(), 1)
    return with_sign_of(where(size < 0.625, odd_polynomial(size, coefficients.TANH), tail), x)


def _is_huge(x: Term) -> Term:
    """Here both inverses are log(2 + 2 x) to the last bit, and further up x^2 overflows."""
    return x > format_of(x).whole


def arcsinh(x: Term) -> Term:
    size = abs(x)
    square, huge = size * size, _is_huge(size)
    excess = size + square / (1 + sqrt(square + 1))
    return with_sign_of(log1p(where(huge, size, excess), doubled=huge), x)


def arccosh(x: Term) -> Term:
    above, huge = x - 1, _is_huge(x)
    excess = above + sqrt(muladd(above, above, above + above))
    return where(x < 1, math.nan, log1p(where(huge, x, excess), doubled=huge))


def arctanh(x: Term) -> Term:
    size = abs(x)
    return with_sign_of(0.5 * log1p((size + size) / (1 - size)), x)
