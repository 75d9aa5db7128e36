"""Quantising and dequantising."""

from __future__ import annotations

import numpy as np

from tensmith.dtypes import FLOAT32, INT8, INT32, UINT8, UINT32, DType
from tensmith.graph import ops
from tensmith.graph.decompose.integer_products import Shifted, operands_of, signed, unspread
from tensmith.graph.decompose.terms import Term
from tensmith.ir import Value
from tensmith.loops import operators
from tensmith.loops.math.functions import RINT
from tensmith.loops.math.rounding import WHOLE
from tensmith.te.reduction import MAX

_WHOLE_BITS = int(np.float32(WHOLE).view(np.int32))
_SIGN = 1 << 31
# How far back through element-wise operators a product is looked for.
_DEEPEST = 20


def quantize(steps: Term, zero: Term | None, dtype: DType) -> Term:
    """Halves round to even, and the result saturates."""
    steps = steps.astype(FLOAT32)
    if dtype not in (UINT8, INT8):
        rounded = steps.apply(RINT)
        return (rounded + zero.astype(FLOAT32) if zero else rounded).astype(dtype)
    # The sum's bits, as an integer, rise with `steps` over its whole range, or are negative.
    bits = (steps - -WHOLE).view(INT32)
    shift = 128 if dtype is INT8 else 0
    least = _WHOLE_BITS - shift - zero.astype(INT32) if zero else _WHOLE_BITS - shift
    unsigned = (bits.at_least(least) - least).at_most(255).astype(UINT8)
    return signed(unsigned) if dtype is INT8 else unsigned


def dequantize(x: Term, scale: Term, zero: Term | None) -> Term:
    return Shifted.of(x, zero).centred().astype(FLOAT32) * scale.astype(FLOAT32)


def in_steps(x: Term, scale: Term) -> Term:
    """`x / scale`. What follows an integer product has one multiplier, as in a QLinear operator."""
    if x.dtype is FLOAT32 and not integers_of(x) and _follows_product(x.value, _DEEPEST):
        return _times(x, 1 / scale)
    return x / scale


def _follows_product(x: Value, depth: int) -> bool:
    frontier = {x}
    for _ in range(depth):
        owners = [value.owner for value in frontier]
        if any(isinstance(op, ops.Contract) and op.type.dtype is INT32 for op in owners):
            return True
        passing = (ops.Elementwise, ops.Cast, ops.Bitcast, ops.Reshape)
        frontier = {each for op in owners if isinstance(op, passing) for each in op.operands}
    return False


def _times(x: Term, factor: Term) -> Term:
    """With the factor merged into the scales and the bias, where `x` is a sum of such terms."""
    if scaled := as_scaled(x):
        return scaled[0] * (scaled[1] * factor)
    parts = operands_of(x, operators.ADD)
    for first, second in (parts, parts[::-1]) if parts else ():
        if scaled := as_scaled(first):
            rest = _times(unspread(second), factor)
            terms = (scaled[0], scaled[1] * factor, rest)
            return Term(x.b, x.b.apply(operators.MULADD, *(term.value for term in terms)))
    return x * factor


def as_scaled(x: Term) -> tuple[Term, Term] | None:
    """Integers as floats, and what they are multiplied by."""
    match operands_of(x, operators.MUL):
        case (values, scale) if integers_of(values):
            return values, unspread(scale)
    return None


def extremes(x: Term) -> list[Term]:
    """The least and the greatest of zero and the float32 elements, in one pass by rows.

    As unsigned bits the largest is the most negative; with the sign flipped, the most positive.
    """
    b, rank = x.b, len(x.shape)
    flips = Term(b, b.constant(np.array([0, _SIGN], np.uint32)))
    bits = x.view(UINT32).reshape(*x.shape, 1) ^ flips
    rows = bits.reduce(MAX, *range(rank)[-1:])
    largest = rows.reduce(MAX, *range(rank - 1)).at_least(_SIGN) ^ flips
    return largest.view(FLOAT32).elements(2)


def integers_of(x: Term) -> Term | None:
    """The int32s that `x` was cast from."""
    cast = x.value.producer(ops.Cast)
    source = cast and Term(x.b, cast.operands[0])
    return source if source and source.dtype is INT32 else None
