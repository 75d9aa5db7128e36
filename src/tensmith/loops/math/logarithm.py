"""Logarithms: the exponent, plus a polynomial in the significand."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensmith.dtypes import FLOAT32
from tensmith.loops.math import coefficients
from tensmith.loops.math.constants import LN2, LN10, pieces
from tensmith.loops.math.exponential import ln2_pieces
from tensmith.loops.math.floats import (
    bits,
    by_type,
    decompose,
    decompose_any,
    format_of,
    with_sign_of,
)
from tensmith.loops.math.terms import Term, maximum, muladd, polynomial, rarely, where


def _log1p_near_zero(x: Term) -> Term:
    if x.dtype is FLOAT32:
        return muladd(x * x, polynomial(x, coefficients.LOG1P), x)
    # A division saves float64 a dozen terms: log(1 + x) = 2 arctanh(s), and 2 s = x - s x.
    s = x / (x + 2)
    square = s * s
    return muladd(s, muladd(square, polynomial(square, coefficients.LOG_OF_QUOTIENT), -x), x)


def _natural(fraction: Term, exponent: Term) -> Term:
    high, low = ln2_pieces(fraction)
    return muladd(exponent, high, muladd(exponent, low, _log1p_near_zero(fraction)))


def _binary(fraction: Term, exponent: Term) -> Term:
    return muladd(_log1p_near_zero(fraction), float(1 / LN2), exponent)


def _decimal(fraction: Term, exponent: Term) -> Term:
    high, low = pieces(LN2 / LN10, by_type(fraction, 15, 40))
    rest = muladd(_log1p_near_zero(fraction), float(1 / LN10), exponent * low)
    return muladd(exponent, high, rest)


def _outside_the_domain(x: Term) -> Term:
    """Any logarithm of zero, infinity, NaN or a negative number."""
    return where(x == 0, -math.inf, where(x < 0, math.nan, x))


def _logarithm(x: Term, combine: Callable[[Term, Term], Term]) -> Term:
    def of(significand: Term, exponent: Term) -> Term:
        return combine(significand - 1, exponent)

    # As unsigned integers, the positive normal numbers are one range.
    first, end = bits(x.like(format_of(x).smallest_normal)), bits(x.like(math.inf))
    unusual = bits(x) - first >= end - first
    careful = where((x > 0) & (x < math.inf), of(*decompose_any(x)), _outside_the_domain(x))
    return rarely(unusual, careful, of(*decompose(x)))


def log(x: Term) -> Term:
    return _logarithm(x, _natural)


def log2(x: Term) -> Term:
    return _logarithm(x, _binary)


def log10(x: Term) -> Term:
    return _logarithm(x, _decimal)


def log1p(x: Term, doubled: Term | None = None) -> Term:
    """log(1 + x), or log(2 + 2 x) where `doubled` holds."""
    total = x + 1
    significand, exponent = decompose(total)
    # What the sum lost to rounding goes back in, over 2^exponent. At the largest exponent these
    # bits wrap round to minus infinity.
    inverse = (bits(x.like(1)) + bits(significand) - bits(total)).view(x.dtype)
    fraction = muladd(x - (total - 1), maximum(inverse, 0), significand - 1)
    if doubled is not None:
        exponent = where(doubled, exponent + 1, exponent)
    usual = with_sign_of(_natural(fraction, exponent), x)
    return rarely(~((total > 0) & (total < math.inf)), _outside_the_domain(total), usual)
