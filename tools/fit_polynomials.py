"""Fits the math functions' polynomials and writes src/tensmith/loops/math/coefficients.py.

    python tools/fit_polynomials.py [--check]

Each is a weighted minimax fit by Remez's exchange. All arithmetic is mpmath's, so the file comes
out the same on every machine.
"""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/tensmith/loops/math/coefficients.py"
WORKING_BITS = 320
POINTS_PER_TERM = 40
EXCHANGES = 12

Curve = Callable[[mp.mpf], mp.mpf]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error in the polynomial into a relative error in the function's result."""

    name: str
    meaning: str
    curve: Curve
    weight: Curve
    shapes: dict[str, tuple[int, Interval]]
    # How many times smaller than elsewhere the error is to be at the interval's upper end.
    emphasis_at_end: float = 1


def both(narrow_terms: int, wide_terms: int, interval: Interval) -> dict[str, tuple[int, Interval]]:
    return {"float32": (narrow_terms, interval), "float64": (wide_terms, interval)}


def odd(name: str, function: Curve, label: str, shapes: dict[str, tuple[int, Interval]]) -> Fit:
    """For a function that is evaluated as x + x^3 P(x^2)."""

    def ratio(square: mp.mpf) -> mp.mpf:
        return function(mp.sqrt(square)) / mp.sqrt(square)

    meaning = f"({label}(x) - x) / x^3 in x^2"
    return Fit(name, meaning, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), shapes)


def log_of_scaled_erfc(q: mp.mpf) -> mp.mpf:
    x = 2 * (1 + q) / (1 - q)
    return mp.log((2 * x + 1) * mp.erfc(x)) + x * x


def fits() -> Iterator[Fit]:
    """Intervals are a little wider than in theory, since the reductions round."""
    half_ln2, half, eighth_turn_squared = (-0.3467, 0.3467), (-0.5002, 0.5002), (0, 0.618)
    # With m between sqrt(1/2) and sqrt(2): m - 1, and the square of (m - 1) / (m + 1).
    near_one, quotient_squared = (-0.293, 0.4143), (0, 0.02944)

    def exp_remainder(x: mp.mpf) -> mp.mpf:
        return (mp.expm1(x) - x) / x**2

    def exp2_slope(x: mp.mpf) -> mp.mpf:
        return (2**x - 1) / x

    def arctanh_ratio(square: mp.mpf) -> mp.mpf:
        return mp.atanh(mp.sqrt(square)) / mp.sqrt(square)

    def erf_ratio(square: mp.mpf) -> mp.mpf:
        return mp.erf(mp.sqrt(square)) / mp.sqrt(square)

    yield Fit(
        "EXP", "(exp(x) - 1 - x) / x^2",
        exp_remainder, lambda x: x**2 / mp.exp(x), both(5, 10, half_ln2),
    )  # fmt: skip
    yield Fit(
        "EXPM1", "(exp(x) - 1 - x) / x^2, weighted for exp(x) - 1",
        exp_remainder, lambda x: x**2 / abs(mp.expm1(x)), both(5, 10, half_ln2),
    )  # fmt: skip
    yield Fit("EXP2", "(2^x - 1) / x", exp2_slope, lambda x: abs(x) / 2**x, both(6, 11, half))
    yield Fit(
        "LOG1P", "(log(1 + x) - x) / x^2",
        lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / abs(mp.log1p(x)),
        {"float32": (8, near_one)},
    )  # fmt: skip
    yield Fit(
        "LOG_OF_QUOTIENT", "2 (arctanh(x) - x) / x^3 in x^2",
        lambda z: 2 * (arctanh_ratio(z) - 1) / z, lambda z: z / 2,
        {"float64": (7, quotient_squared)},
    )  # fmt: skip
    yield Fit(
        "NARROW_POWER_LOG2", "2 arctanh(x) / (x ln 2) in x^2, for a float32 result",
        lambda z: 2 * arctanh_ratio(z) / mp.ln2, lambda z: mp.ln2 / 2,
        {"float64": (5, quotient_squared)},
    )  # fmt: skip
    yield Fit(
        "NARROW_POWER_EXP2", "(2^x - 1) / x, for a float32 result",
        exp2_slope, lambda x: abs(x) / 2**x, {"float64": (6, half)},
    )  # fmt: skip
    yield Fit(
        "WIDE_POWER_LOG", "(3 arctanh(x) - 3 x - x^3) / x^5 in x^2",
        lambda z: (3 * arctanh_ratio(z) - 3 - z) / z**2, lambda z: z**2 / 3,
        {"float64": (7, quotient_squared)},
    )  # fmt: skip
    yield Fit(
        "CBRT", "cbrt(1 + x), to half the type's bits",
        lambda x: mp.cbrt(1 + x), lambda x: 1 / mp.cbrt(1 + x), both(5, 10, near_one),
    )  # fmt: skip
    yield odd("SIN", mp.sin, "sin", both(3, 6, eighth_turn_squared))
    yield Fit(
        "COS", "(cos(x) - 1) / x^2 in x^2",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)),
        both(4, 7, eighth_turn_squared),
    )  # fmt: skip
    yield odd("TAN", mp.tan, "tan", both(7, 14, eighth_turn_squared))
    yield odd("ARCSIN", mp.asin, "arcsin", both(5, 12, (0, 0.25)))
    yield odd("ARCTAN", mp.atan, "arctan", both(8, 20, (0, 1)))
    yield odd("SINH", mp.sinh, "sinh", both(4, 7, (0, 1)))
    yield odd("TANH", mp.tanh, "tanh", both(5, 11, (0, 0.625**2)))
    yield Fit(
        "ERF", "erf(x) / x - 1 in x^2",
        lambda z: erf_ratio(z) - 1, lambda z: 1 / erf_ratio(z), both(6, 12, (0, 1)),
    )  # fmt: skip
    yield Fit(
        "ERF_TAIL", "The fourth root of erfc(1 + x)",
        lambda x: mp.root(mp.erfc(1 + x), 4), lambda x: 4 * mp.erfc(1 + x) ** 0.75 / mp.erf(1 + x),
        {"float32": (8, (0, 3)), "float64": (21, (0, 5))},
        emphasis_at_end=16,  # So that erf ends at exactly 1.
    )  # fmt: skip
    yield Fit(
        "ERFC", "log((2 x + 1) erfc(x)) + x^2 in (x - 2) / (x + 2)",
        log_of_scaled_erfc, lambda q: mp.mpf(1),
        {"float32": (11, (-0.601, 0.673)), "float64": (25, (-0.601, 0.865))},
    )  # fmt: skip


class Grid:
    """A curve and its weight at Chebyshev's points, which crowd where the error swings fastest."""

    def __init__(self, fit: Fit, terms: int, interval: Interval) -> None:
        low, high = map(mp.mpf, interval)
        count = POINTS_PER_TERM * terms
        angles = [mp.pi * (i + 0.5) / count for i in range(count)]
        self.points = [(low + high - (high - low) * mp.cos(angle)) / 2 for angle in angles]
        self.values = list(map(fit.curve, self.points))
        self.weights = list(map(fit.weight, self.points))
        self.weights[-1] *= fit.emphasis_at_end

    def errors(self, coefficients: Sequence[mp.mpf]) -> list[mp.mpf]:
        rows = zip(self.points, self.values, self.weights, strict=True)
        return [weight * (mp.polyval(coefficients[::-1], x) - value) for x, value, weight in rows]


def minimax(grid: Grid, terms: int) -> list[mp.mpf]:
    chosen = [int((i + 0.4) * len(grid.points) / (terms + 1)) for i in range(terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [*(grid.points[i] ** power for power in range(terms)), (-1) ** turn / grid.weights[i]]
            for turn, i in enumerate(chosen)
        ]
        coefficients = list(mp.lu_solve(rows, [grid.values[i] for i in chosen]))[:terms]
        peaks = alternating_peaks(grid.errors(coefficients), terms + 1)
        if peaks == chosen:
            break
        chosen = peaks
    return coefficients


def alternating_peaks(errors: Sequence[mp.mpf], count: int) -> list[int]:
    runs = groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def round_in_turn(grid: Grid, exact: Sequence[mp.mpf], dtype: str) -> list[np.floating]:
    """Lowest power first. The powers above make up for each rounding, by least squares."""
    terms = len(exact)
    pairs = list(zip(grid.points, grid.weights, strict=True))
    moments = [mp.fsum(weight**2 * x**power for x, weight in pairs) for power in range(2 * terms)]
    remaining, rounded = list(exact), []
    for power in range(terms):
        rounded.append(np.dtype(dtype).type(float(remaining[power])))
        change = float(rounded[-1]) - remaining[power]
        if above := range(power + 1, terms):
            gram = [[moments[i + j] for j in above] for i in above]
            steps = mp.lu_solve(gram, [change * moments[i + power] for i in above])
            for i, step in zip(above, steps, strict=True):
                remaining[i] -= step
    return rounded


def table(fit: Fit) -> Iterator[str]:
    yield f"# {fit.meaning}"
    yield f"{fit.name} = {{"
    for dtype, (terms, interval) in fit.shapes.items():
        grid = Grid(fit, terms, interval)
        rounded = round_in_turn(grid, minimax(grid, terms), dtype)
        worst = max(map(abs, grid.errors([mp.mpf(float(c)) for c in rounded])))
        bits = float(mp.log(worst, 2))
        yield f"    # From {interval[0]} to {interval[1]}; relative error 2^{bits:.1f}."
        yield f"    {dtype.upper()}: ("
        numbers = " ".join(f"{np.format_float_scientific(c, trim='0')}," for c in rounded)
        yield from textwrap.wrap(numbers, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
        yield "    ),"
    yield "}  # fmt: skip"


def source() -> str:
    header = (
        '"""Polynomials, lowest power first. Written by tools/fit_polynomials.py: edit that."""\n\n'
        "from tensmith.dtypes import FLOAT32, FLOAT64"
    )
    with mp.workprec(WORKING_BITS):
        return "\n\n".join([header, *("\n".join(table(fit)) for fit in fits())]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the math functions' polynomials.")
    parser.add_argument("--check", action="store_true", help="compare with the file; write nothing")
    if not parser.parse_args().check:
        OUTPUT.write_text(source())
    elif OUTPUT.read_text() != source():
        sys.exit(f"{OUTPUT} differs from the fits")


if __name__ == "__main__":
    main()
