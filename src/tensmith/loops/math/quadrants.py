"""Reduces an angle to whole quarter turns and a remainder of at most pi / 4."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from tensmith.loops.math.constants import PI, pieces
from tensmith.loops.math.floats import Rounded, bits, by_type, flip_sign, format_of, leading
from tensmith.loops.math.terms import Term, muladd, rarely, where

# The product needs this many words of 2 / pi: one for the significand's own length, one for the
# zeros that follow the point when an angle is close to a multiple of pi / 2, one for the result.
_WINDOW_WORDS = 3


def by_quadrant(size: Term, function: Callable[[Term, Term], Term]) -> Term:
    """`function(turns, rest)` for an angle that is not negative. Two bits of `turns` are right."""
    huge = size >= 2.0 ** by_type(size, 12, 23)
    return rarely(huge, function(*_reduce_huge(size)), function(*_reduce_moderate(size)))


def _reduce_moderate(size: Term) -> tuple[Term, Term]:
    """Subtracts pi / 2 in pieces so short that all products but the last are exact."""
    form = format_of(size)
    turns = Rounded(muladd(size, float(2 / PI), form.rounder))
    # The second piece ends where the angle's own bits do, so two subtractions are exact too.
    places = by_type(size, 11, 29), form.fraction_bits + 1, by_type(size, 37, 84)
    rest = size
    for piece in pieces(PI / 2, *places):
        rest = muladd(turns.value, -piece, rest)
    return bits(turns.shifted), rest


def _reduce_huge(size: Term) -> tuple[Term, Term]:
    """Payne and Hanek's method: multiplies by only those bits of 2 / pi that matter modulo 4."""
    form, width = format_of(size), size.dtype.bits
    significand = (bits(size) & form.fraction_mask) | (1 << form.fraction_bits)
    first, second, third = _window(size)
    # The product in fixed point, with two bits before the point.
    carried = _high_product(significand, third)
    low = significand * second + carried
    high = significand * first + _high_product(significand, second)
    high = where(low < carried, high + 1, high)

    turns = (high + (1 << (width - 3))) >> (width - 2)
    high = high - (turns << (width - 2))
    negative = (high.view(form.signed) >> (width - 1)).view(form.unsigned)
    rest = _in_radians(high ^ negative, low ^ negative, size)
    # The difference turns an infinite angle into NaN.
    return turns, flip_sign(rest, negative & form.sign_mask) + (size - size)


def _window(size: Term) -> list[Term]:
    """The words of 2 / pi from the bit whose product with the last bit of `size` is 2."""
    form, width = format_of(size), size.dtype.bits
    # A word of zeros comes first, for an angle that has bits after the point.
    offset = width - 2 - form.fraction_bits
    start = (bits(size) >> form.fraction_bits) - (form.bias - offset)
    last_word = (form.bias + offset) // width
    count = last_word + _WINDOW_WORDS + 1
    digits = int(2 / PI * (1 << (width * (count - 1))))
    words = [start.like(digits >> (width * i)) for i in reversed(range(count))]
    # Vectors cannot index a table, so each bit of the index moves the words along, or does not.
    for stage in reversed(range(last_word.bit_length())):
        step = 1 << stage
        moves = (start & (step * width)) != 0
        words = [
            where(moves, words[i + step], words[i]) if i + step < len(words) else words[i]
            for i in range(step + _WINDOW_WORDS)
        ]
    shift = start & (width - 1)
    return [(a << shift) | (b >> (width - shift)) for a, b in pairwise(words)]


def _high_product(a: Term, b: Term) -> Term:
    """The upper word of the product of two words."""
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    middle = a_high * b_low + ((a_low * b_low) >> half)
    return a_high * b_high + (middle >> half) + ((a_low * b_high + (middle & mask)) >> half)


def _in_radians(high: Term, low: Term, model: Term) -> Term:
    """Converts part of a quarter turn from fixed point, with little more than one rounding."""
    dtype, width = model.dtype, model.dtype.bits
    mask = (1 << (width // 2)) - 1
    upper, middle = (high & ~mask).astype(dtype), (high & mask).astype(dtype)
    lower = low.astype(dtype) * 2.0**-width
    head = leading(upper + middle + lower)
    tail = (upper - head) + middle + lower
    short, remainder = pieces(PI / 2, by_type(model, 11, 25))
    return muladd(head, short, muladd(head, remainder, tail * float(PI / 2))) * 2.0 ** (2 - width)
