"""Softmax and the normalisations. Halves are computed with as float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.reductions import mean, reduce
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops.math.functions import LOG
from tensmith.loops.operators import ABS, ADD, DIV, EXP, LT, MUL, SQRT, SUB
from tensmith.te.reduction import MAX, SUM


def softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    weights = b.apply(EXP, _below_peak(b, x, axes))
    result = b.apply(MUL, weights, b.apply(DIV, 1, reduce(b, SUM, weights, axes)))
    return b.cast(result, dtype_of(x))


def log_softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    shifted = _below_peak(b, x, axes)
    total = reduce(b, SUM, b.apply(EXP, shifted), axes)
    return b.cast(b.apply(SUB, shifted, b.apply(LOG, total)), dtype_of(x))


def _below_peak(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    wide = widen(b, x)
    return b.apply(SUB, wide, reduce(b, MAX, wide, axes))


def log_sum_exp(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the reduced axes, with size 1."""
    wide = widen(b, x)
    peak = reduce(b, MAX, wide, axes)
    # An infinite peak would leave NaN when taken from itself.
    peak = b.select(b.apply(LT, b.apply(ABS, peak), math.inf), peak, b.scalar(0, dtype_of(wide)))
    total = reduce(b, SUM, b.apply(EXP, b.apply(SUB, wide, peak)), axes)
    return b.cast(b.apply(ADD, b.apply(LOG, total), peak), dtype_of(x))


def standardize(
    b: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1; its mean; and the reciprocal of its deviation.

    The last two stay in float32 if `x` is a half.
    """
    wide = widen(b, x)
    centre = mean(b, wide, axes)
    centred = b.apply(SUB, wide, centre)
    scale = inverse_root_mean_square(b, centred, axes, epsilon)
    return b.cast(b.apply(MUL, centred, scale), dtype_of(x)), centre, scale


def inverse_root_mean_square(
    b: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float
) -> Value:
    """What RMS normalisation multiplies by. It is float32 if `x` is a half."""
    wide = widen(b, x)
    mean_square = mean(b, b.apply(MUL, wide, wide), axes)
    return b.apply(DIV, 1, b.apply(SQRT, b.apply(ADD, mean_square, epsilon)))
