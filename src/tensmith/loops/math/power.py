"""x^y as 2^(y log2 x).

The logarithm needs about ten bits more than the result, because its error is multiplied by an
exponent of up to a thousand. float32 borrows them from float64, and float64 from a second word.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensmith.dtypes import FLOAT32, FLOAT64
from tensmith.loops.expr import Const
from tensmith.loops.math import coefficients
from tensmith.loops.math.constants import LN2, pieces
from tensmith.loops.math.exponential import exp2_near_zero
from tensmith.loops.math.floats import (
    Rounded,
    decompose,
    decompose_any,
    format_of,
    leading,
    with_sign_of,
)
from tensmith.loops.math.rounding import rint
from tensmith.loops.math.terms import Term, clamp, muladd, polynomial, rarely, where

_BY_EXPONENT: dict[float, Callable[[Term], Term]] = {
    -1: lambda x: 1 / x,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
# This power of any float but 1 is already 0 or infinity, and it keeps products finite.
_LARGEST_EXPONENT = 2.0**64


def power(x: Term, y: Term) -> Term:
    if isinstance(y.expr, Const) and y.expr.value in _BY_EXPONENT:
        return _BY_EXPONENT[y.expr.value](x)
    bounded = clamp(y, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    usual = (_narrow_power if x.dtype is FLOAT32 else _wide_power)(abs(x), bounded)
    ordinary = (x > 0) & (x < math.inf) & (y == y)
    return rarely(~ordinary, _with_special_cases(x, y, usual), usual)


def _with_special_cases(x: Term, y: Term, power_of_size: Term) -> Term:
    size = abs(x)
    finite = (size > 0) & (size < math.inf)
    result = where(finite, power_of_size, _power_of_an_end(size, y))
    fractional = rint(y) != y
    odd = ~fractional & (rint(0.5 * y) != 0.5 * y)
    result = where(odd, with_sign_of(result, x), result)
    result = where(fractional & finite & (x < 0), math.nan, result)
    return where((y == 0) | (x == 1), 1, result)


def _power_of_an_end(size: Term, y: Term) -> Term:
    """For 0, infinity or NaN, and a y that is not 0."""
    reciprocal = where(size == 0, math.inf, where(size > 0, 0, size))
    return where(y > 0, size, where(y < 0, reciprocal, y))


def _narrow_power(size: Term, y: Term) -> Term:
    significand, exponent = decompose(size.astype(FLOAT64))
    s = (significand - 1) / (significand + 1)
    log2 = muladd(s, polynomial(s * s, coefficients.NARROW_POWER_LOG2), exponent)
    product = clamp(y.astype(FLOAT64) * log2, -151, 129)
    n = Rounded(product + format_of(product).rounder)
    rest = product - n.value
    near_one = muladd(polynomial(rest, coefficients.NARROW_POWER_EXP2), rest, 1)
    return (near_one * n.power_of_two()).astype(FLOAT32)


def _wide_power(size: Term, y: Term) -> Term:
    head, tail = _log2_in_two_words(size)
    y_head = leading(y)
    # The limits bind only where the result is 0 or infinity.
    exact = clamp(y_head * head, -1080, 1030)
    small = clamp(muladd(y - y_head, head, y * tail), -0.5, 0.5)
    n = Rounded(exact + format_of(y).rounder)
    return n.scale(exp2_near_zero((exact - n.value) + small))


def _log2_in_two_words(size: Term) -> tuple[Term, Term]:
    """A head with half of float64's bits, and a tail. The sum is right to about 64."""
    significand, exponent = decompose_any(size)
    # log(significand) = 2 arctanh(s). The head of s is so short that its cube is exact.
    above = significand - 1
    inverse = 1 / (significand + 1)
    s_head, above_head = leading(above * inverse, 17), leading(above)
    residual = muladd(s_head, -2, above) - s_head * above_head - s_head * (above - above_head)
    s_tail = residual * inverse
    s = s_head + s_tail

    # 3 arctanh(s) = 3 s + s^3 + ..., in which the two large terms have exact coefficients.
    square, head_square = s * s, s_head * s_head
    linear, cubic = 3 * s_head, head_square * s_head
    higher = square * square * s * polynomial(square, coefficients.WIDE_POWER_LOG)
    rest = muladd(s_tail, muladd(s, s_head, square + head_square) + 3, higher)
    arc_head = leading(linear + cubic + rest)
    arc_tail = (linear - arc_head) + cubic + rest

    factor = 2 / (3 * LN2)
    short, remainder = pieces(factor, 26)
    exact = arc_head * short
    head = leading(exponent + exact)
    small = muladd(arc_head, remainder, arc_tail * float(factor))
    return head, (exponent - head) + exact + small
