"""Softmax and the normalisations. Halves are computed with as float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensmith.dtypes import FLOAT16, FLOAT32
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.arithmetic import power, widen
from tensmith.graph.decompose.padding import pad_axis
from tensmith.graph.decompose.reductions import mean, reduce
from tensmith.graph.decompose.terms import Term
from tensmith.graph.decompose.windows import Window, in_groups, pool
from tensmith.graph.types import as_shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.math.functions import LOG, LOG1P
from tensmith.loops.operators import ABS, ADD, DIV, EXP, LT, MUL, SQRT, SUB
from tensmith.loops.polynomial import product
from tensmith.te.reduction import MAX, SUM, Reducer

_MOST_WRITTEN_OUT = 16


def softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    weights = b.apply(EXP, _below_peak(b, x, axes))
    result = b.apply(MUL, weights, b.apply(DIV, 1, reduce(b, SUM, weights, axes)))
    return b.cast(result, dtype_of(x))


def softmax_in_halves(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    """The exponentials and their total are rounded to float16, unless the total would overflow."""
    weights = Term(b, _below_peak(b, x, axes)).apply(EXP).astype(FLOAT16).astype(FLOAT32)
    total = weights.reduce(SUM, *axes, keep=True)
    rounded = total.astype(FLOAT16).astype(FLOAT32)
    return (weights / rounded.where(rounded < math.inf, total)).astype(FLOAT16).value


def masked_softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    """A row that holds only minus infinity gives zeros, where `softmax` gives NaN."""
    wide = widen(b, x)
    peak = b.apply("max", reduce(b, MAX, wide, axes), float(np.finfo(dtype_of(wide).numpy).min))
    weights = b.apply(EXP, b.apply(SUB, wide, peak))
    # In any other row the peak's own weight is 1, so the total is at least that.
    total = b.apply("max", reduce(b, SUM, weights, axes), 1)
    return b.cast(b.apply(MUL, weights, b.apply(DIV, 1, total)), dtype_of(x))


def log_softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    # The distance below the peak is written in two ways, so that it is not stored for both uses.
    row = Term(b, widen(b, x))
    peak = row.reduce(MAX, *axes, keep=True)
    return ((0 - _log_total(row, peak, axes)) - (peak - row)).astype(dtype_of(x)).value


def _log_total(row: Term, peak: Term | float, axes: Sequence[int]) -> Term:
    # Summed with the peak's 1, the others would be lost when the peak is nearly certain.
    shifted = row - peak
    others = shifted.apply(EXP).where(shifted.differs(0), 0).reduce(SUM, *axes, keep=True)
    peaks = row.equals(peak).astype(row.dtype).reduce(SUM, *axes, keep=True)
    return (others + (peaks - 1)).apply(LOG1P)


def logarithm(b: GraphBuilder, x: Value) -> Value:
    """Where `x` is the total of a softmax that is written out, as accurate as `log_softmax`."""
    match _reduced(x, SUM):
        case (Value(owner=ops.Elementwise(operands=[shifted]) as exponential), axes) if (
            exponential.operator is EXP and _is_below_peak(shifted, axes)
        ):
            return _log_total(Term(b, widen(b, shifted)), 0, axes).astype(dtype_of(x)).value
    return b.apply(LOG, x)


def _is_below_peak(x: Value, axes: tuple[int, ...]) -> bool:
    difference = x.producer(ops.Elementwise)
    if not difference or difference.operator is not SUB:
        return False
    row, spread = difference.operands
    repeated = spread.producer(ops.Broadcast)
    return repeated is not None and _reduced(repeated.operands[0], MAX) == (row, axes)


def _reduced(x: Value, reducer: Reducer) -> tuple[Value, tuple[int, ...]] | None:
    """What `x` is such a reduction of, perhaps widened from a half, and along which axes."""
    narrowed = x.producer(ops.Cast) if dtype_of(x).is_half else None
    found = (narrowed.operands[0] if narrowed else x).producer(ops.Reduce)
    if not found or found.reducer is not reducer:
        return None
    widened = found.operands[0].producer(ops.Cast) if narrowed else None
    return (widened or found).operands[0], found.axes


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


def standardize_groups(b: GraphBuilder, x: Value, groups: int, epsilon: float) -> Value:
    """Each group of channels in each image. The result has the channels' axis split in two."""
    if len(shape := shape_of(x)) < 2:
        raise b.error(f"expected a batch and channels, got {x.type}")
    grouped = b.reshape(x, [shape[0], *in_groups(b, shape[1], groups), *shape[2:]])
    return standardize(b, grouped, range(2, len(shape) + 1), epsilon)[0]


def vector_norm(b: GraphBuilder, x: Value, axes: Sequence[int], order: float) -> Value:
    """For a finite order other than 0. Keeps the reduced axes, with size 1."""
    wide = widen(b, x)
    powers = power(b, wide if order == 2 else b.apply(ABS, wide), order)
    return b.cast(power(b, reduce(b, SUM, powers, axes), 1 / order), dtype_of(x))


def local_response(
    b: GraphBuilder, x: Value, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """Divides by a power of the mean square of `size` channels, the odd one out coming after."""
    wide = Term(b, widen(b, x))
    before, after = (min(side, wide.shape[1].high) for side in ((size - 1) // 2, size // 2))
    if (width := before + 1 + after) <= _MOST_WRITTEN_OUT:
        padded = Term(b, pad_axis(b, wide.value, 1, before, after))
        near = [padded.part(1, offset, wide.shape[1]) for offset in range(width)]
        total = sum((channel * channel for channel in near[1:]), near[0] * near[0])
    else:
        batch, channels, *image = wide.shape
        squares = (wide * wide).reshape(batch, 1, channels, product(image))
        window = Window((width, 1), (1, 1), (1, 1), as_shape([before, 0]), as_shape([after, 0]))
        total = Term(b, pool(b, SUM, squares.value, window)).reshape(*wide.shape)
    base = total * (alpha / size) + bias
    if beta == 0.75:
        # The usual exponent costs two square roots, far less than the general power.
        root = base.apply(SQRT)
        return (wide / (root * root.apply(SQRT))).astype(dtype_of(x)).value
    return (wide * power(b, base.value, -beta)).astype(dtype_of(x)).value
