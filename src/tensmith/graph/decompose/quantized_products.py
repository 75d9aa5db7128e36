"""Products of dequantised operands, which work on the integers where they can."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensmith.dtypes import FLOAT32, INT8, UINT8, DType
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import integer_products, products, windows
from tensmith.graph.decompose.arithmetic import known_scalar
from tensmith.graph.decompose.integer_products import Shifted, operands_of, unspread
from tensmith.graph.decompose.quantized import as_scaled, integers_of
from tensmith.graph.decompose.terms import Term
from tensmith.graph.decompose.windows import Window
from tensmith.graph.folding import known_elements
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops import operators
from tensmith.loops.expr import ONE, Const, Expr
from tensmith.loops.polynomial import product

# So many products of two differences of bytes cannot overflow an int32.
_MOST_TERMS = 2**31 // 255**2


@dataclass(frozen=True)
class _Quantized:
    """Bytes, a zero point and a scale, all of one rank."""

    integers: Shifted
    scale: Term

    def is_even_along(self, axes: range) -> bool:
        parameters = filter(None, (self.scale, self.integers.zero))
        return all(x.shape[axis] is ONE for x in parameters for axis in axes)

    def fits(self, axes: range) -> bool:
        """Whether it can be summed along these axes as integers."""
        terms: Expr = product(self.integers.values.shape[axis] for axis in axes)
        return self.is_even_along(axes) and terms.high <= _MOST_TERMS


def _as_quantized(x: Term) -> _Quantized | None:
    """If `x` is what `dequantize` made of bytes, perhaps with its axes rearranged."""
    b, rank = x.b, len(x.shape)

    def made_of(values: Term, zero: Term | None, scale: Term) -> _Quantized:
        def full(each: Term) -> Term:
            return each.along(rank - len(each.shape), rank)

        return _Quantized(Shifted(values, zero and full(zero)), full(scale))

    view = x.value.producer(ops.Transpose) or x.value.producer(ops.Reshape)
    if view and (inner := _as_quantized(Term(b, view.operands[0]))):
        values, zero, scale = inner.integers.values, inner.integers.zero, inner.scale
        if isinstance(view, ops.Transpose):
            order = view.order
            return made_of(
                values.transpose(*order), zero and zero.transpose(*order), scale.transpose(*order)
            )
        if inner.is_even_along(range(len(scale.shape))):
            return made_of(values.reshape(*x.shape), zero and zero.reshape(), scale.reshape())
    if (
        x.dtype is not FLOAT32
        or not (scaled := as_scaled(x))
        or not (whole := integers_of(scaled[0]))
    ):
        return None
    wide, zero = operands_of(whole, operators.SUB) or (whole, None)
    cast = wide.value.producer(ops.Cast)
    if not cast or (values := Term(b, cast.operands[0])).dtype not in (UINT8, INT8):
        return None
    if zero and not _is_in_range(zero, values.dtype):
        return None
    return made_of(values, zero and unspread(zero), scaled[1])


def _is_in_range(zero: Term, dtype: DType) -> bool:
    """Whether these int32s are sure to be values of that type, so that no sum can overflow."""
    zero, limits = unspread(zero), np.iinfo(dtype.numpy)
    if (known := known_elements(zero.value)) is not None:
        return all(isinstance(x, Const) and limits.min <= x.value <= limits.max for x in known)
    if cast := zero.value.producer(ops.Cast):
        return dtype_of(cast.operands[0]) is dtype
    match operands_of(zero, operators.ADD):
        case (moved, shift) if dtype is UINT8 and known_scalar(unspread(shift).value) == 128:
            return _is_in_range(moved, INT8)
    return False


def matmul(b: GraphBuilder, x: Value, y: Value) -> Value:
    left, right = _as_quantized(Term(b, x)), _as_quantized(Term(b, y))
    if left and right:
        rows, columns = len(left.scale.shape), len(right.scale.shape)
        are_matrices = min(rows, columns) > 1
        if are_matrices and left.fits(range(rows)[-1:]) and right.fits(range(columns)[-2:-1]):
            total = integer_products.matmul(left.integers, right.integers)
            return (total.astype(FLOAT32) * (left.scale * right.scale)).value
    return products.matmul(b, x, y)


def convolution(b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int) -> Value:
    image, filters = _as_quantized(Term(b, x)), _as_quantized(Term(b, weights))
    rank = len(shape_of(x))
    is_even = image and len(shape_of(weights)) == rank and image.is_even_along(range(rank))
    if not (image and is_even and filters and filters.fits(range(1, rank))):
        return windows.convolution(b, x, weights, window, groups)
    total = integer_products.convolution(image.integers, filters.integers, window, groups)
    scale = filters.scale.reshape(filters.scale.shape[0]).along(1, rank) * image.scale
    return (total.astype(FLOAT32) * scale).value
