"""Taking floats apart and putting them together, with no slow conversion to an integer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from tensmith.loops.math.terms import Term, where


@dataclass(frozen=True)
class Format:
    dtype: DType
    signed: DType
    unsigned: DType
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def whole(self) -> float:
        """From here up every float is an integer."""
        return 2.0**self.fraction_bits

    @property
    def rounder(self) -> float:
        """Adding this leaves a small number's nearest integer in the low bits of the sum."""
        return 1.5 * self.whole

    @property
    def sign_mask(self) -> int:
        return 1 << (self.dtype.bits - 1)

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1


_FORMATS = {
    FLOAT32: Format(FLOAT32, INT32, UINT32, 23, 127),
    FLOAT64: Format(FLOAT64, INT64, UINT64, 52, 1023),
}


def format_of(x: Term) -> Format:
    return _FORMATS[x.dtype]


def bits(x: Term) -> Term:
    return x.view(format_of(x).unsigned)


def sign_bit(x: Term) -> Term:
    return bits(x) & format_of(x).sign_mask


def has_sign_bit(x: Term) -> Term:
    return x.view(format_of(x).signed) < 0


def flip_sign(x: Term, sign: Term) -> Term:
    return (bits(x) ^ sign).view(x.dtype)


def with_sign_of(magnitude: Term, x: Term) -> Term:
    """`magnitude` must not be negative."""
    return (bits(magnitude) | sign_bit(x)).view(x.dtype)


def leading(x: Term, count: int | None = None) -> Term:
    """The first `count` bits of x. By default half, so that the product of two is exact."""
    precision = format_of(x).fraction_bits + 1
    return (bits(x) & -(1 << (precision - (count or precision // 2)))).view(x.dtype)


class Rounded:
    """An integer, made by adding the format's `rounder` to a small float."""

    def __init__(self, shifted: Term) -> None:
        self.shifted = shifted
        self.format = format_of(shifted)

    @property
    def value(self) -> Term:
        return self.shifted - self.format.rounder

    def power_of_two(self) -> Term:
        """It must be a normal number."""
        return self._with_exponent(bits(self.shifted))

    def scale(self, x: Term) -> Term:
        """x times 2 to this power, which may itself overflow or underflow: each half does not."""
        # The rounder's own bits, halved or not, are shifted out at the top.
        whole = bits(self.shifted)
        half = whole >> 1
        return x * self._with_exponent(half) * self._with_exponent(whole - half)

    def scale_normal(self, x: Term) -> Term:
        """x times 2 to this power, if both x and the result are normal numbers."""
        return (bits(x) + (bits(self.shifted) << self.format.fraction_bits)).view(x.dtype)

    def minus_one(self) -> Rounded:
        return Rounded(self.shifted - 1)

    def _with_exponent(self, exponent: Term) -> Term:
        return ((exponent + self.format.bias) << self.format.fraction_bits).view(self.format.dtype)


def decompose(x: Term) -> tuple[Term, Term]:
    """m and e with x = m 2^e and sqrt(1/2) <= m < sqrt(2), for a positive normal x."""
    form = format_of(x)
    lowest = bits(x.like(math.sqrt(0.5)))
    moved = bits(x) + (bits(x.like(1)) - lowest)
    significand = ((moved & form.fraction_mask) + lowest).view(x.dtype)
    exponent = ((moved >> form.fraction_bits) | bits(x.like(form.whole))).view(x.dtype)
    return significand, exponent - (form.whole + form.bias)


def decompose_any(x: Term) -> tuple[Term, Term]:
    """`decompose` for subnormal numbers too."""
    form = format_of(x)
    subnormal = x < form.smallest_normal
    significand, exponent = decompose(where(subnormal, x * form.whole, x))
    return significand, where(subnormal, exponent - form.fraction_bits, exponent)


def by_type(x: Term, narrow: float, wide: float) -> float:
    """One constant for float32 and another for float64."""
    return narrow if x.dtype is FLOAT32 else wide
