"""Measures the worst error of each math function, in compiled and vectorised kernels.

    python tools/math_sweep.py [--points N] [--seed N] [function ...]
    python tools/math_sweep.py --every-float32 LOW HIGH function ...

An error is in units in the last place (ULP) of the true result. A wrong NaN or infinity counts as
an infinite error. The exit status is 1 if any function is over its bound.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import mpmath as mp
import numpy as np

import tensmith as ts
from tensmith.loops.math import FUNCTIONS
from tensmith.te import math as te_math

NAMES = [op.name for op in FUNCTIONS]
BINARY = ("arctan2", "power", "hypot", "copysign")
EXACT = ("floor", "ceil", "trunc", "rint", "copysign")
DTYPES = ("float32", "float64")
# The first x86-64 processors have no fused multiply-add. Every other supported one has.
TARGETS = {"native": ts.Target()} | (
    {"no FMA": ts.Target(cpu="x86-64")} if ts.Target().is_x86 else {}
)

LONG_DOUBLE_IS_WIDE = np.finfo(np.longdouble).nmant >= 63
# mpmath is this many times slower than a sweep can afford, so it gets that many fewer points.
MPMATH_THINNING = 40
# Few enough points to stay in the cache.
BATCH = 1 << 16

LN2 = math.log(2)
# Where an algorithm changes its formula, or a result overflows, underflows or saturates.
EXP_LIMITS = [n * LN2 for n in (126, 128, 129, 149, 150, 1022, 1024, 1025, 1074, 1075)]
BRANCHES = [
    *(LN2 / 2, 3 * LN2 / 2, 0.5, 0.625, 1, 2, 4, 6, 9, 10, 18, 20, 26.5, 27.2, 38),
    *(math.sqrt(0.5), math.sqrt(2), 1 - math.sqrt(0.5), math.sqrt(2) - 1, math.pi / 4),
    *(126, 128, 150, 1022, 1024, 1075, 2**12, 2**23, 2**24, 2**52, 2**53, *EXP_LIMITS),
]
# Of all the floats of each type, the nearest to a multiple of pi / 2.
HARDEST_ANGLES = {"float32": 16367173 * 2.0**72, "float64": 6381956970095103 * 2.0**797}


def bound(name: str) -> float:
    return 0 if name in EXACT else 4


def special_values(dtype: str) -> np.ndarray:
    info = np.finfo(dtype)
    ends = [0, info.smallest_subnormal, info.smallest_normal, info.max, math.inf, math.nan]
    whole = 2.0**info.nmant
    others = [0.5, 1, 1.5, 2, 2.5, 3, 1 - info.epsneg, 1 + info.eps, whole - 0.5, whole + 1, 1e22]
    sizes = np.array([*ends, *others], dtype)
    return np.concatenate([sizes, -sizes])


class Sampler:
    """Each method draws `count` numbers."""

    def __init__(self, dtype: str, count: int, seed: int) -> None:
        self.dtype, self.count, self.info = dtype, count, np.finfo(dtype)
        self.random = np.random.default_rng(seed)

    def bit_patterns(self) -> np.ndarray:
        return np.frombuffer(self.random.bytes(self.count * self.info.bits // 8), self.dtype)

    def signs(self) -> np.ndarray:
        return self.random.choice([-1.0, 1.0], self.count)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, self.count)

    def magnitudes(self, low: float, high: float) -> np.ndarray:
        """From 2^low to 2^high, of either sign."""
        return self.signs() * 2 ** self.uniform(low, high)

    def extremes(self) -> np.ndarray:
        subnormal = self.magnitudes(self.info.minexp - self.info.nmant, self.info.minexp + 2)
        largest = self.magnitudes(self.info.maxexp - 2, self.info.maxexp)
        return np.where(self.signs() > 0, subnormal, largest)

    def near(self, centres: Sequence[float]) -> np.ndarray:
        """From under one ULP away to a few percent, on both sides of zero."""
        offsets = self.magnitudes(-self.info.nmant - 2, -4)
        return self.signs() * self.random.choice(centres, self.count) * (1 + offsets)

    def multiples(self, step: float, bits: int) -> np.ndarray:
        """The floats next to whole multiples of `step`, up to 2^bits of them."""
        return np.rint(self.magnitudes(0, bits)).astype(np.longdouble) * step


def one_operand(name: str, draw: Sampler) -> Iterator[np.ndarray]:
    yield from (special_values(draw.dtype), draw.bit_patterns(), draw.extremes())
    yield from (draw.uniform(-1, 1), draw.uniform(-4, 4), draw.magnitudes(-30, 30))
    yield from (draw.magnitudes(-3, 10.1), draw.near(BRANCHES), draw.near([1]))
    if name in ("sin", "cos", "tan"):
        quarter_turn = np.arccos(np.longdouble(0))
        yield from (draw.multiples(quarter_turn, 30), draw.multiples(quarter_turn / 2, 24))
        yield np.arange(draw.count) * quarter_turn
        yield np.array([HARDEST_ANGLES[draw.dtype], 1e300])
    elif name in EXACT:
        yield draw.multiples(0.5, draw.info.nmant + 3)


def two_operands(name: str, draw: Sampler) -> Iterator[Sequence[np.ndarray]]:
    specials = special_values(draw.dtype)
    yield [grid.ravel() for grid in np.meshgrid(specials, specials)]
    yield draw.bit_patterns(), draw.bit_patterns()
    yield draw.uniform(-4, 4), draw.uniform(-4, 4)
    yield draw.extremes(), draw.extremes()
    for x in (
        draw.bit_patterns(),
        draw.uniform(0.5, 2),
        draw.near([1]),
        draw.near([2**0.5, 0.5**0.5]),
        draw.extremes(),
    ):
        if name == "power":
            # Exponents that put the result anywhere from underflow to overflow.
            result_bits = draw.uniform(draw.info.minexp - draw.info.nmant - 2, draw.info.maxexp + 2)
            y = result_bits / np.log2(np.abs(x.astype(draw.dtype)), dtype=np.float64)
            yield (
                np.where(draw.uniform(0, 1) < 0.9, np.abs(x), x),
                np.where(draw.signs() > 0, y, np.rint(y)),
            )
        else:
            yield x, x * draw.magnitudes(-4, 4)


@np.errstate(all="ignore")
def operands(name: str, dtype: str, points: int, seed: int) -> list[np.ndarray]:
    """About `points` values for each operand."""
    draw = Sampler(dtype, max(points // 8, 1), seed)
    groups = two_operands(name, draw) if name in BINARY else zip(one_operand(name, draw))
    return [np.concatenate(parts, dtype=dtype) for parts in zip(*groups, strict=True)]


def numpy_function(name: str) -> Callable[..., np.ndarray]:
    """Python's own for erf and erfc, which NumPy lacks."""
    return getattr(np, name, None) or np.vectorize(getattr(math, name), otypes=[np.float64])


def needs_mpmath(name: str, dtype: str) -> bool:
    wide_enough = LONG_DOUBLE_IS_WIDE and hasattr(np, name)
    return dtype == "float64" and name not in EXACT and not wide_enough


@dataclass(frozen=True)
class Truth:
    """A true result: its nearest float, and how many ULP it lies above that."""

    nearest: np.ndarray
    excess: np.ndarray
    unit: np.ndarray

    def errors(self, got: np.ndarray) -> np.ndarray:
        measured = np.abs((got.astype(np.float64) - self.nearest) / self.unit - self.excess)
        same = (got == self.nearest) | (np.isnan(got) & np.isnan(self.nearest))
        return np.where(np.isfinite(measured), measured, np.where(same, 0, np.inf))


def unit_in_last_place(values: np.ndarray, dtype: str) -> np.ndarray:
    info = np.finfo(dtype)
    _, exponent = np.frexp(np.maximum(np.abs(values), info.smallest_normal))
    return np.ldexp(1.0, exponent - 1 - info.nmant)


def truth(name: str, arguments: Sequence[np.ndarray]) -> Truth:
    dtype = arguments[0].dtype.name
    if needs_mpmath(name, dtype):
        return truth_by_mpmath(name, arguments)
    wide = np.float64 if dtype == "float32" else np.longdouble
    exact = numpy_function(name)(*(argument.astype(wide) for argument in arguments))
    nearest, unit = exact.astype(dtype), unit_in_last_place(exact, dtype)
    return Truth(nearest, ((exact - nearest) / unit).astype(np.float64), unit)


def truth_by_mpmath(name: str, arguments: Sequence[np.ndarray]) -> Truth:
    """For float64. mpmath has no signed zeros or overflow, so those results stay NumPy's."""
    function = {
        "exp2": lambda x: 2**x,
        "log2": lambda x: mp.log(x, 2),
        "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    }.get(name) or getattr(mp, name.replace("arc", "a"))
    nearest = numpy_function(name)(*arguments)
    excess, unit = np.zeros_like(nearest), unit_in_last_place(nearest, "float64")
    ordinary = np.all([np.isfinite(x) & (x != 0) for x in (nearest, *arguments)], axis=0)
    if name in ("erf", "erfc"):
        # Further out the result is whole to a thousand bits, and mpmath's series overflows.
        ordinary &= np.abs(arguments[0]) < 30
    with mp.workprec(90):
        for i in np.flatnonzero(ordinary):
            exact = function(*(mp.mpf(float(argument[i])) for argument in arguments))
            excess[i] = (exact - float(nearest[i])) / float(unit[i])
    return Truth(nearest, excess, unit)


def compile_function(name: str, dtype: str, target: ts.Target) -> ts.Module:
    shape = (ts.dim("n"),)
    inputs = [ts.placeholder(shape, dtype, label) for label in "xy"[: 1 + (name in BINARY)]]
    result = ts.compute(shape, lambda i: getattr(te_math, name)(*(x[i] for x in inputs)))
    schedule = ts.Schedule([result])
    schedule[result].vectorize(schedule[result].axes[0], target.lanes(result.dtype))
    return ts.compile([*inputs, result], schedule=schedule, target=target)


@dataclass(frozen=True)
class Worst:
    error: float
    at: tuple[np.floating, ...]

    def __str__(self) -> str:
        return f"{self.error:.2f} at {', '.join(map(str, self.at))}"


def measure(
    name: str, modules: Sequence[ts.Module], arguments: Sequence[np.ndarray]
) -> list[Worst]:
    """One for each module."""
    found = []
    with np.errstate(all="ignore"):
        expected = truth(name, arguments)
        for module in modules:
            errors = expected.errors(module(*arguments))
            i = errors.argmax()
            found.append(Worst(errors[i], tuple(argument[i] for argument in arguments)))
    return found


def worst_errors(
    name: str, dtype: str, modules: Sequence[ts.Module], points: int, seed: int = 0
) -> list[Worst]:
    if needs_mpmath(name, dtype):
        points //= MPMATH_THINNING
    return measure(name, modules, operands(name, dtype, points, seed))


def worst_of_every_float32(
    name: str, modules: Sequence[ts.Module], ends: Sequence[float]
) -> list[Worst]:
    """Floats of one sign are in the order of their bits."""
    first, last = sorted(map(int, np.array(ends, np.float32).view(np.uint32)))
    batches = (
        np.arange(start, min(start + BATCH, last + 1), dtype=np.uint32).view(np.float32)
        for start in range(first, last + 1, BATCH)
    )
    by_module = zip(*(measure(name, modules, [x]) for x in batches), strict=True)
    return [max(found, key=lambda worst: worst.error) for found in by_module]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Measures the math functions' worst errors.")
    parser.add_argument("functions", nargs="*", default=NAMES, help="default: all")
    parser.add_argument("--points", type=int, default=1_000_000, help="per function and type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every-float32", nargs=2, type=float, metavar=("LOW", "HIGH"))
    options = parser.parse_args()
    if unknown := [name for name in options.functions if name not in NAMES]:
        parser.error(f"no such function: {', '.join(unknown)}")
    if ends := options.every_float32:
        if set(options.functions) & set(BINARY):
            parser.error("--every-float32 is for functions of one operand")
        if np.signbit(ends[0]) != np.signbit(ends[1]):
            parser.error("--every-float32 takes two numbers of one sign")
    return options


def main() -> None:
    options = parse_options()
    within_bounds = True
    for name in options.functions:
        for dtype in ["float32"] if options.every_float32 else DTYPES:
            modules = [compile_function(name, dtype, target) for target in TARGETS.values()]
            if options.every_float32:
                found = worst_of_every_float32(name, modules, options.every_float32)
            else:
                found = worst_errors(name, dtype, modules, options.points, options.seed)
            cells = [f"{label} {worst!s:32}" for label, worst in zip(TARGETS, found, strict=True)]
            print(f"{name:9}{dtype}  {'  '.join(cells)}".rstrip(), flush=True)
            within_bounds &= all(worst.error <= bound(name) for worst in found)
    sys.exit(0 if within_bounds else 1)


if __name__ == "__main__":
    main()
