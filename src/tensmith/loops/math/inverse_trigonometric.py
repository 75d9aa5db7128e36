"""arcsin, arccos, arctan and arctan2."""

from __future__ import annotations

import math

from tensmith.loops.math import coefficients
from tensmith.loops.math.floats import has_sign_bit, with_sign_of
from tensmith.loops.math.terms import Term, muladd, odd_polynomial, sqrt, where


def _folded_arcsin(size: Term) -> tuple[Term, Term]:
    """Whether `size` is over 1/2; and half its arccos if so, and otherwise its arcsin."""
    steep = size > 0.5
    square = where(steep, muladd(size, -0.5, 0.5), size * size)
    return steep, odd_polynomial(where(steep, sqrt(square), size), coefficients.ARCSIN, square)


def arcsin(x: Term) -> Term:
    steep, angle = _folded_arcsin(abs(x))
    return with_sign_of(where(steep, muladd(angle, -2, math.pi / 2), angle), x)


def arccos(x: Term) -> Term:
    steep, angle = _folded_arcsin(abs(x))
    from_end = where(x < 0, muladd(angle, -2, math.pi), angle + angle)
    return where(steep, from_end, math.pi / 2 - with_sign_of(angle, x))


def _folded_arctan(slope: Term, steep: Term) -> Term:
    """The arctan of a slope up to 1, or where `steep` holds of its reciprocal."""
    angle = odd_polynomial(slope, coefficients.ARCTAN)
    return where(steep, math.pi / 2 - angle, angle)


def arctan(x: Term) -> Term:
    size = abs(x)
    steep = size > 1
    return with_sign_of(_folded_arctan(where(steep, 1 / size, size), steep), x)


def arctan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    # Two zeros lie along the axis, and two infinities on the diagonal.
    slope = where(rise == run, where(run == 0, run, 1), slope)
    angle = _folded_arctan(slope, steep)
    return with_sign_of(where(has_sign_bit(x), math.pi - angle, angle), y)
