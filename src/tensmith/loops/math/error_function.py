"""erf and erfc."""

from __future__ import annotations

from tensmith.loops.math import coefficients
from tensmith.loops.math.exponential import exp_near_zero, reduce_by_ln2
from tensmith.loops.math.floats import by_type, leading, with_sign_of
from tensmith.loops.math.terms import Term, minimum, muladd, polynomial, where


def erf(x: Term) -> Term:
    size = minimum(abs(x), by_type(x, 4, 6))
    near_zero = muladd(size, polynomial(size * size, coefficients.ERF), size)
    # The fourth root of erfc falls gently enough for a polynomial, which spares an exponential.
    root = polynomial(size - 1, coefficients.ERF_TAIL)
    square = root * root
    return with_sign_of(where(size < 1, near_zero, muladd(-square, square, 1)), x)


def erfc(x: Term) -> Term:
    """Away from 0 it is exp(c - x^2) / (2 x + 1), where c is small and changes slowly."""
    size = minimum(abs(x), by_type(x, 10.2, 27.5))
    correction = polynomial((size - 2) / (size + 2), coefficients.ERFC)
    # exp magnifies the rounding of x^2, so the bulk of the square is kept exact.
    head = leading(size)
    n, rest = reduce_by_ln2(-head * head, muladd(head - size, head + size, correction))
    tail = n.scale(exp_near_zero(rest) / muladd(size, 2, 1))
    near_zero = 1 - muladd(x, polynomial(x * x, coefficients.ERF), x)
    return where(size < 0.5, near_zero, where(x < 0, 2 - tail, tail))
