"""Quantises a contraction's factors to bytes, each by the range of its own elements.

The weights get a scale for each column. The other factor gets a scale and a zero point for each
row, or for each image where windows overlap, so no calibration is needed.
"""

from __future__ import annotations

import numpy as np

from tensmith.algorithms.products import Factor, Product, stored
from tensmith.algorithms.words import byte_dot, dot_product, sum_of
from tensmith.dtypes import FLOAT32, INT8, INT32, UINT8, UINT32
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, load
from tensmith.loops.expr import Expr
from tensmith.loops.math.rounding import WHOLE, ceil
from tensmith.loops.math.terms import Term, muladd, where
from tensmith.loops.polynomial import product
from tensmith.target import Target
from tensmith.te.intrinsics import dot_u8_i8
from tensmith.te.reduction import Reducer, reduce_tuples
from tensmith.te.tensor import family_of

_MOST_TERMS = 2**31 // (255 * 127)
# The reciprocal of a smaller range could overflow.
_LEAST_RANGE = 256 * float(np.finfo(np.float32).tiny)
# On a float's bits: as unsigned the largest is the most negative, and as signed the most positive.
# Both take one instruction, start from zero, and are reached by any NaN of their sign.
_EXTREMES = Reducer(
    "extremes",
    lambda _: [1 << 31, 0],
    lambda a, b: [apply(ops.MAX, x, y) for x, y in zip(a, b, strict=True)],
)


def in_int8(whole: Product, target: Target) -> Expr | None:
    if product(axis.extent for axis in whole.summed).high > _MOST_TERMS:
        return None
    dot = byte_dot(target) or dot_u8_i8
    dtype = INT8 if dot.factors[0] is INT8 else UINT8

    low, high = _extremes(whole.rows)
    # One step of the 255 is spare, so that the zero point can be a whole number.
    # Half the range cannot overflow.
    inverse, scale = _steps(high * 0.5 - low * 0.5)
    zero = ceil(-low * inverse) + np.iinfo(dtype.numpy).min
    inverse, offset, scale, zero = _kept(whole, whole.rows, inverse, zero + WHOLE, scale, -zero)
    rows = muladd(Term(whole.rows.value), inverse, offset).view(INT32).astype(dtype)

    low, high = _extremes(whole.panel)
    largest = Term(apply(ops.MAX, (-low).expr, high.expr))
    inverse, own_scale = _kept(whole, whole.panel, *_steps(largest))
    panel = muladd(Term(whole.panel.value), inverse, WHOLE).view(INT32).astype(INT8)

    total = Term(dot_product(whole, dot, rows.expr, panel.expr)).astype(FLOAT32)
    sums = Term(sum_of(whole, panel.astype(INT32).expr)).astype(FLOAT32)
    sums = Term(stored(f"{whole.name}_sums", sums.expr, whole.axes))
    return (muladd(zero, sums, total) * own_scale * scale).expr


def _extremes(factor: Factor) -> list[Term]:
    """The least and the greatest of zero and the elements that share a scale."""
    others = [axis for axis in factor.axes if axis not in factor.kept]
    bits = [Term(factor.value).view(dtype).expr for dtype in (UINT32, INT32)]
    return [Term(x).view(FLOAT32) for x in reduce_tuples(_EXTREMES, others, bits)]


def _steps(span: Term) -> tuple[Term, Term]:
    """With 127 to the span: steps to a unit, and the size of one, which keeps NaN and infinity."""
    return where(span > _LEAST_RANGE, 127 / span, 0), span / 127


def _kept(whole: Product, factor: Factor, *values: Term) -> list[Term]:
    """The values, which share a reduction, as read from one stage."""
    tensors = family_of(f"{whole.name}_scale", factor.kept, [x.expr for x in values])
    return [Term(load(tensor, factor.kept)) for tensor in tensors]
