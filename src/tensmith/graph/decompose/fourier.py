"""The discrete Fourier transform, as a few small matrix products.

A length of p * q is transformed as q of length p, a twist, and p of length q (Cooley and Tukey).
A prime length is one product, so it costs its square.
"""

from __future__ import annotations

import math

from tensmith.dtypes import FLOAT64, DType
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.padding import pad_axis
from tensmith.graph.decompose.terms import Term, as_real, counting, size_term, stack
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops.build import less
from tensmith.loops.expr import ONE, Const, Expr
from tensmith.loops.index import floordiv, minimum
from tensmith.loops.math.functions import COS, RINT, SIN
from tensmith.loops.polynomial import add, as_index, mul, product, sub
from tensmith.te.reduction import MAX

# Up to this length, one product is faster than two and the passes between them.
_LONGEST_FACTOR = 64
# A larger factor would need a matrix that no memory holds.
_LARGEST_TRIED = 1 << 20


def transform(
    b: GraphBuilder, x: Value, axis: int, length: Expr, *, inverse: bool, one_sided: bool
) -> Value:
    """The last axis holds real and imaginary parts, or only a real one.

    `one_sided` makes it `np.fft.rfft`, or with `inverse` `np.fft.irfft`.
    """
    b.require(less(0, length), f"a transform needs a positive length, got {length}")
    signal, half = as_real(b, x), add(floordiv(length, 2), 1)
    *outer, parts = signal.shape
    others = [n for n in range(len(outer)) if n != axis]
    taken = half if inverse and one_sided else length
    signal = Term(b, pad_axis(b, signal.value, axis, 0, sub(taken, outer[axis])))
    rows = signal.transpose(*others, len(outer), axis)
    rows = rows.reshape(product(outer[n] for n in others), parts, taken)
    if inverse and one_sided:
        # The missing half mirrors this one, so each bin that has a mirror image counts twice.
        bins = counting(b, half)
        is_mirrored = (bins > 0) & (bins * 2 < size_term(b, length))
        rows = rows * (is_mirrored.astype(rows.dtype) + 1)
        rows = Term(b, pad_axis(b, rows.value, 2, 0, sub(length, half)))
    result = _transform_rows(rows, 1 if inverse else -1)
    if inverse:
        result = result / size_term(b, length, result.dtype)
    if one_sided:
        result = result.part(1, 0, 1) if inverse else result.part(2, 0, half)
    result = result.reshape(*(outer[n] for n in others), *result.shape[1:])
    last = len(outer)
    return result.transpose(*range(axis), last, *range(axis, last)).astype(dtype_of(x)).value


def _transform_rows(x: Term, sign: int, *, may_split: bool = True) -> Term:
    """Of (row, part, time), giving (row, 2, frequency)."""
    b, (rows, parts, length) = x.b, x.shape
    p, q = _factors(b, length) if may_split else (length, ONE)
    real, imaginary = _roots(b, (p, p), p, sign, x.dtype)
    matrix = stack([stack([real, imaginary], 1), stack([-imaginary, real], 1)], 0).part(0, 0, parts)
    row, part, time, rest, new_part, frequency = range(6)
    first = b.contract(
        x.reshape(rows, parts, p, q).value,
        [row, part, time, rest],
        matrix.value,
        [part, time, new_part, frequency],
        [row, frequency, new_part, rest],
        ops.Transform,
    )
    if q is ONE:
        return Term(b, first).transpose(0, 2, 1, 3).reshape(rows, 2, length)
    u, v = (Term(b, first).at(2, n) for n in range(2))
    real, imaginary = _roots(b, (p, q), length, sign, x.dtype)
    twisted = stack([u * real - v * imaginary, u * imaginary + v * real], 2)
    second = _transform_rows(
        twisted.reshape(mul(rows, p), 2, q), sign, may_split=isinstance(q, Const)
    )
    return second.reshape(rows, p, 2, q).transpose(0, 2, 3, 1).reshape(rows, 2, length)


def _factors(b: GraphBuilder, length: Expr) -> tuple[Expr, Expr]:
    if not isinstance(length, Const):
        size, tried = size_term(b, length), counting(b, minimum(length, 1 << 16)) + 1
        fits = (size % tried).equals(0) & (tried * tried <= size)
        smaller = tried.where(fits, 1).reduce(MAX, 0)
        return smaller.as_size(), (size // smaller).as_size()
    whole = length.high
    most = min(math.isqrt(whole), _LONGEST_FACTOR // 2) * (whole > _LONGEST_FACTOR)
    tried_up_to = min(math.isqrt(whole), _LARGEST_TRIED) if most else 0
    divisors = [n for n in range(2, tried_up_to + 1) if whole % n == 0]
    first = max((n for n in divisors if n <= most), default=min(divisors, default=whole))
    return as_index(first), as_index(whole // first)


def _roots(
    b: GraphBuilder, shape: tuple[Expr, Expr], period: Expr, sign: int, dtype: DType
) -> tuple[Term, Term]:
    """The parts of exp(2 pi i * sign * j * k / period) at each (j, k), exact at quarter turns."""
    size = size_term(b, period)
    steps = counting(b, shape[0]).along(0, 2) * counting(b, shape[1]) % size
    angle = steps.astype(FLOAT64) * (sign * math.tau / size.astype(FLOAT64))
    is_quarter = (steps * 4 % size).equals(0)
    cos, sin = (angle.apply(function) for function in (COS, SIN))
    cos, sin = (part.apply(RINT).where(is_quarter, part) for part in (cos, sin))
    return cos.astype(dtype), sin.astype(dtype)
