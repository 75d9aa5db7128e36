"""sin, cos and tan."""

from __future__ import annotations

from tensmith.loops.math import coefficients
from tensmith.loops.math.floats import flip_sign, format_of, sign_bit
from tensmith.loops.math.quadrants import by_quadrant
from tensmith.loops.math.terms import Term, muladd, odd_polynomial, polynomial, where


def _sine(turns: Term, rest: Term) -> Term:
    square = rest * rest
    sine = odd_polynomial(rest, coefficients.SIN)
    cosine = muladd(square, polynomial(square, coefficients.COS), 1)
    second_half = (turns << (rest.dtype.bits - 2)) & format_of(rest).sign_mask
    return flip_sign(where((turns & 1) == 0, sine, cosine), second_half)


def _tangent(turns: Term, rest: Term) -> Term:
    tangent = odd_polynomial(rest, coefficients.TAN)
    return where((turns & 1) == 0, tangent, -1 / tangent)


def sin(x: Term) -> Term:
    return flip_sign(by_quadrant(abs(x), _sine), sign_bit(x))


def cos(x: Term) -> Term:
    return by_quadrant(abs(x), lambda turns, rest: _sine(turns + 1, rest))


def tan(x: Term) -> Term:
    return flip_sign(by_quadrant(abs(x), _tangent), sign_bit(x))
