"""The exact functions: rounding to an integer, and copying a sign."""

from __future__ import annotations

from tensmith.loops.math.floats import format_of, with_sign_of
from tensmith.loops.math.terms import Term, where

# Adding this to a float32 under 2^22 rounds it, and leaves the integer in the sum's low bits.
WHOLE = 1.5 * 2**23


def _nearest(size: Term) -> Term:
    whole = format_of(size).whole
    return where(size < whole, (size + whole) - whole, size)


def rint(x: Term) -> Term:
    return with_sign_of(_nearest(abs(x)), x)


def floor(x: Term) -> Term:
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Term) -> Term:
    return -floor(-x)


def trunc(x: Term) -> Term:
    size = abs(x)
    nearest = _nearest(size)
    return with_sign_of(where(nearest > size, nearest - 1, nearest), x)


def copysign(x: Term, sign: Term) -> Term:
    return with_sign_of(abs(x), sign)
