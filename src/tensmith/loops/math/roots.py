"""cbrt and hypot."""

from __future__ import annotations

import math

from tensmith.loops.math import coefficients
from tensmith.loops.math.floats import (
    Rounded,
    bits,
    decompose_any,
    format_of,
    leading,
    with_sign_of,
)
from tensmith.loops.math.terms import Term, clamp, muladd, polynomial, sqrt, where


def cbrt(x: Term) -> Term:
    size = abs(x)
    significand, exponent = decompose_any(size)
    third = Rounded(muladd(exponent, 1 / 3, format_of(x).rounder))
    left_over = muladd(third.value, -3, exponent)
    cube = significand * Rounded(left_over + format_of(x).rounder).power_of_two()
    factor = where(left_over == 0, 1, where(left_over < 0, x.like(0.5 ** (1 / 3)), 2 ** (1 / 3)))
    guess = polynomial(significand - 1, coefficients.CBRT) * factor
    # One step of Newton's method doubles the bits.
    root = muladd(cube / (guess * guess) - guess, 1 / 3, guess)
    return where((size > 0) & (size < math.inf), with_sign_of(root * third.power_of_two(), x), x)


def hypot(x: Term, y: Term) -> Term:
    form, x, y = format_of(x), abs(x), abs(y)
    # Measured in a power of two near the longer side, no square that matters leaves the range.
    longer = clamp(where(x > y, x, y), form.smallest_normal, 1 / form.smallest_normal)
    unit = leading(longer, 1)
    inverse = (2 * bits(x.like(1)) - bits(unit)).view(x.dtype)
    a, b = x * inverse, y * inverse
    return where((x == math.inf) | (y == math.inf), math.inf, sqrt(muladd(a, a, b * b)) * unit)
