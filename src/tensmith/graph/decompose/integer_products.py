"""Products of integers that have zero points, summed exactly in int32.

Processors multiply unsigned bytes by signed ones, so the zero points are taken out afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensmith.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from tensmith.graph import ops
from tensmith.graph.decompose import products, windows
from tensmith.graph.decompose.arithmetic import known_scalar
from tensmith.graph.decompose.terms import Term, number
from tensmith.graph.decompose.windows import Window
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO
from tensmith.loops.operators import XOR, Operator
from tensmith.loops.polynomial import as_index, product
from tensmith.te.reduction import SUM

_MOST_EXACT_TERMS = 2**24 // 255**2


@dataclass(frozen=True)
class Shifted:
    """Stands for `values - zero`. The zero point broadcasts, and None is 0."""

    values: Term
    zero: Term | None

    @classmethod
    def of(cls, values: Term, zero: Term | None) -> Shifted:
        """If the values are bytes that `signed` made, it goes back to the unsigned ones."""
        given = cls(values, zero.astype(INT32) if zero and not _is_zero(zero.value) else None)
        return given.as_bytes(UINT8) if _unsigned_source(values) else given

    def as_bytes(self, dtype: DType) -> Shifted:
        """Moved into the range of `dtype`, if they are bytes of the other sign."""
        x = self.values
        shift = {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((x.dtype, dtype))
        if shift is None:
            return self
        zero = self.zero + shift if self.zero else number(x.b, shift, INT32)
        moved = _unsigned_source(x) or x.astype(dtype) ^ shift
        return Shifted(moved, None if _is_zero(zero.value) else zero)

    def centred(self) -> Term:
        wide = self.values.astype(INT32)
        return wide - self.zero if self.zero else wide


def signed(x: Term) -> Term:
    """Unsigned bytes, less 128."""
    return (x ^ 128).astype(INT8)


def _unsigned_source(x: Term) -> Term | None:
    if x.dtype is INT8 and (cast := x.value.producer(ops.Cast)):
        match operands_of(Term(x.b, cast.operands[0]), XOR):
            case (source, mask) if (
                source.dtype is UINT8 and known_scalar(unspread(mask).value) == 128
            ):
                return source
    return None


def operands_of(x: Term, operator: Operator) -> list[Term]:
    """None, unless that operator made `x`."""
    made = x.value.producer(ops.Elementwise)
    return [Term(x.b, each) for each in made.operands] if made and made.operator is operator else []


def unspread(x: Term) -> Term:
    """What `x` was broadcast from."""
    spread = x.value.producer(ops.Broadcast)
    return unspread(Term(x.b, spread.operands[0])) if spread else x


def _is_zero(x: Value) -> bool:
    match x.owner:
        case ops.Reshape(operands=[source]) | ops.Cast(operands=[source]):
            return _is_zero(source)
        case ops.Stored(array=array):
            return not array.any()
    return known_scalar(x) == 0


def matmul(x: Shifted, w: Shifted) -> Term:
    """Neither zero point may vary along the axis that is summed."""
    b = x.values.b
    if min(len(x.values.shape), len(w.values.shape)) < 2:
        return Term(b, products.matmul(b, x.centred().value, w.centred().value))
    x, w = x.as_bytes(UINT8), w.as_bytes(INT8)
    left, right = x.values.astype(INT32), w.values.astype(INT32)
    total = Term(b, products.matmul(b, left.value, right.value))
    if x.zero:
        total -= x.zero * right.reduce(SUM, len(right.shape) - 2, keep=True)
    if w.zero:
        total -= w.zero * x.centred().reduce(SUM, len(left.shape) - 1, keep=True)
    return total


def convolution(x: Shifted, w: Shifted, window: Window, groups: int) -> Term:
    """The weights' zero point may vary only from filter to filter."""
    b, rank = x.values.b, len(x.values.shape)
    is_uneven = x.zero and product(x.zero.shape) is not ONE
    is_depthwise = groups > 1 and w.values.shape[:2] == (as_index(groups), ONE)
    if is_uneven or is_depthwise or (groups > 1 and w.as_bytes(INT8).zero):
        # Floats multiply faster than int32s, and are exact over a short window.
        are_bytes = x.values.dtype.bits == w.values.dtype.bits == 8
        is_short = product(w.values.shape[1:]).high <= _MOST_EXACT_TERMS
        is_exact = is_depthwise and are_bytes and is_short
        factors = [each.centred().astype(FLOAT32 if is_exact else INT32).value for each in (x, w)]
        return Term(b, windows.convolution(b, factors[0], factors[1], window, groups)).astype(INT32)
    x, w = x.as_bytes(UINT8), w.as_bytes(INT8)
    x = replace(x, values=_padded(x, window))
    window = replace(window, before=(ZERO,) * (rank - 2), after=(ZERO,) * (rank - 2))
    image, weights = x.values.astype(INT32), w.values.astype(INT32)
    total = Term(b, windows.convolution(b, image.value, weights.value, window, groups))
    if x.zero:
        total -= x.zero * weights.reduce(SUM, *range(1, rank)).along(1, rank)
    if w.zero:
        sums = windows.pool(b, SUM, x.centred().reduce(SUM, 1, keep=True).value, window)
        total -= w.zero.reshape(product(w.zero.shape)).along(1, rank) * Term(b, sums)
    return total


def _padded(x: Shifted, window: Window) -> Term:
    """The border holds the zero point, so that every window takes the same correction."""
    image, amounts = x.values, [(ZERO, ZERO, *each) for each in (window.before, window.after)]
    b, fill = image.b, known_scalar(x.zero.value) if x.zero else 0
    if fill is not None or not x.zero or {*amounts[0], *amounts[1]} == {ZERO}:
        return Term(b, b.pad(image.value, amounts[0], amounts[1], fill or 0))
    zero = x.zero.astype(image.dtype)
    return Term(b, b.pad((image ^ zero).value, amounts[0], amounts[1], 0)) ^ zero
