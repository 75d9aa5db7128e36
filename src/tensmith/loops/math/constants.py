"""Constants to more bits than a float holds."""

from __future__ import annotations

from fractions import Fraction

# Reducing the largest float64 reads 2 / pi up to bit 1,216.
_BITS = 1300


def _arc_of_reciprocal(n: int, sign: int) -> Fraction:
    """arctanh(1 / n) if `sign` is 1, and arctan(1 / n) if it is -1."""
    total, power, step = 0, (1 << _BITS) // n, 0
    while power:
        total += sign**step * (power // (2 * step + 1))
        power //= n * n
        step += 1
    return Fraction(total, 1 << _BITS)


PI = 16 * _arc_of_reciprocal(5, -1) - 4 * _arc_of_reciprocal(239, -1)
LN2 = 2 * _arc_of_reciprocal(3, 1)
LN10 = 3 * LN2 + 2 * _arc_of_reciprocal(9, 1)


def pieces(value: Fraction, *places: float) -> list[float]:
    """Floats that add up to `value`: one that ends at each binary place, and then the rest.

    A piece with few bits has an exact product with another short number.
    """
    found = []
    for place in places:
        unit = Fraction(2.0**-place)
        piece = round(value / unit) * unit
        found.append(float(piece))
        value -= piece
    return [*found, float(value)]
