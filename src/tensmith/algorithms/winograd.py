"""Winograd's minimal filtering, for convolutions with 3x3 windows one step apart.

The image is cut into overlapping tiles. Once tiles and weights are both transformed, a tile of
m x m results takes (m + 2)^2 multiplications for each channel in place of 9 m^2.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensmith.algorithms.products import Product, Window, stored
from tensmith.dtypes import FLOAT32, FLOAT64, DType
from tensmith.loops.build import cast, equal, load, select
from tensmith.loops.estimates import estimate, steps
from tensmith.loops.expr import Const, Expr, Var
from tensmith.loops.index import ceildiv, floordiv, minimum, mod
from tensmith.loops.math.terms import Term, muladd
from tensmith.loops.polynomial import add, as_index, mul, sub
from tensmith.loops.walk import substitute
from tensmith.target import Target
from tensmith.te.reduction import SUM, reduce
from tensmith.te.tensor import Constant

_TAPS = 3
# Cycles: for each element of a transformed tile, to be made, stored and read again; and for each
# byte of weights, to come from memory.
_TRANSFORM_CYCLES = 0.7
_BYTE_CYCLES = 0.25


Transform = Callable[..., list[Term]]


@dataclass(frozen=True)
class _Method:
    """Along one axis, `size` results are `gather(spread(pixels) * (filtering @ taps))`."""

    size: int
    filtering: Sequence[Sequence[float]]
    spread: Transform
    gather: Transform


def _spread_4(a: Term, b: Term, c: Term, d: Term) -> list[Term]:
    return [a - c, b + c, c - b, d - b]


def _gather_2(zero: Term, one: Term, minus_one: Term, last: Term) -> list[Term]:
    return [zero + (one + minus_one), (one - minus_one) + last]


def _spread_6(a: Term, b: Term, c: Term, d: Term, e: Term, f: Term) -> list[Term]:
    even, odd, near_even, near_odd = muladd(c, -4, e), muladd(b, -4, d), e - c, d - b
    doubled = [muladd(near_odd, twice, near_even) for twice in (2, -2)]
    return [
        muladd(a - c, 4, near_even),
        even + odd,
        even - odd,
        *doubled,
        muladd(near_odd, -4, f - d),
    ]


def _gather_4(zero: Term, a: Term, b: Term, c: Term, d: Term, last: Term) -> list[Term]:
    even, odd, far_even, far_odd = a + b, a - b, c + d, c - d
    return [
        zero + even + far_even,
        muladd(far_odd, 2, odd),
        muladd(far_even, 4, even),
        muladd(far_odd, 8, odd) + last,
    ]


def _filtering(*points: tuple[int, int]) -> list[list[float]]:
    """The taps as a polynomial, at each point over its divisor, and then at infinity."""
    return [*([x**n / divisor for n in range(_TAPS)] for x, divisor in points), [0, 0, 1]]


_METHODS = (
    _Method(2, _filtering((0, 1), (1, 2), (-1, 2)), _spread_4, _gather_2),
    _Method(4, _filtering((0, 4), (1, -6), (-1, -6), (2, 24), (-2, 24)), _spread_6, _gather_4),
)


def by_winograd(whole: Product, target: Target, factors: DType) -> Expr | None:
    """`factors` is what the transformed values will be rounded to."""
    windows = whole.rows.windows
    if target.gpu:
        # The costs here are a CPU's.
        return None
    if len(windows) != 2 or len(whole.summed) != 3 or not all(map(_suits, windows.values())):
        return None
    if any(window.position in whole.panel.axes for window in windows.values()):
        return None
    # The larger tile magnifies rounding errors too much for anything narrower than float32.
    methods = _METHODS if factors is FLOAT32 else _METHODS[:1]
    method = min([None, *methods], key=lambda method: _cycles(whole, method, target, factors))
    return _transformed(whole, windows, method) if method else None


def _suits(window: Window) -> bool:
    return window.tap.extent is as_index(_TAPS) and window.index is add(window.position, window.tap)


def _cycles(whole: Product, method: _Method | None, target: Target, factors: DType) -> float:
    positions = [window.position for window in whole.rows.windows.values()]
    # A batch whose size only the call knows is often a single image.
    batch = steps(x for x in whole.rows.kept if isinstance(x.extent, Const))
    filters = steps(x for x in whole.panel.kept if x not in whole.rows.kept)
    channels, size = steps([whole.depth]), method.size if method else 1
    tiles = batch * int(np.prod([-(-max(estimate(x.extent), 1) // size) for x in positions]))
    points = (size + _TAPS - 1) ** 2
    weights = steps(whole.panel.axes) * points / _TAPS**2
    arithmetic = tiles * points * channels * filters / (2 * target.lanes(factors))
    cycles = max(arithmetic, weights * factors.bytes * _BYTE_CYCLES)
    moved = tiles * points * (channels + filters) + (0 if whole.panel.is_constant else 8 * weights)
    return cycles + (moved * _TRANSFORM_CYCLES if method else 0)


def _transformed(whole: Product, windows: Mapping[Var, Window], method: _Method) -> Expr:
    size, span, name = method.size, method.size + _TAPS - 1, whole.name
    points = [Var("point", as_index(span)) for _ in windows]
    tiles = [Var("tile", ceildiv(x.position.extent, size)) for x in windows.values()]

    table = Constant(f"{name}_filtering", np.array(method.filtering))
    across, down = (
        Term(load(table, (p, x.tap))) for p, x in zip(points, windows.values(), strict=True)
    )
    weights = Term(cast(whole.panel.value, FLOAT64)) * (across * down)
    weights = Term(reduce(SUM, whole.summed[:-1], weights.expr)).astype(FLOAT32)
    panel = stored(f"{name}_weights", weights.expr, (*points, *whole.panel.kept, whole.depth))

    def pixel(*offsets: int) -> Term:
        """Past the image's end any pixel will do, since it reaches only results past the end."""
        places = {
            axis: minimum(add(mul(tile, size), offset), sub(axis.extent, 1))
            for axis, tile, offset in zip(windows, tiles, offsets, strict=True)
        }
        return Term(substitute(whole.rows.value, places))

    patch = [[pixel(i, j) for j in range(span)] for i in range(span)]
    image = _both_ways(method.spread, patch, points)
    rows = stored(f"{name}_tiles", image, (*whole.rows.kept, *tiles, *points, whole.depth))

    sums = reduce(SUM, (whole.depth,), (Term(rows) * Term(panel)).expr)
    columns = [x for x in whole.panel.kept if x not in whole.rows.kept]
    sums = stored(f"{name}_sums", sums, (*whole.rows.kept, *tiles, *points, *columns))
    positions = [window.position for window in windows.values()]
    sums = substitute(sums, {x: floordiv(y, size) for x, y in zip(tiles, positions, strict=True)})
    patch = [
        [
            Term(substitute(sums, {points[0]: as_index(i), points[1]: as_index(j)}))
            for j in range(span)
        ]
        for i in range(span)
    ]
    return _both_ways(method.gather, patch, [mod(x, size) for x in positions])


def _both_ways(transform: Transform, patch: list[list[Term]], picks: Sequence[Expr]) -> Expr:
    """One element of the patch, transformed along both axes. Unrolled, they share their work."""
    half = [transform(*column) for column in zip(*patch, strict=True)]
    rows = [_picked(transform(*row), picks[1]) for row in zip(*half, strict=True)]
    return _picked(rows, picks[0]).expr


def _picked(choices: Sequence[Term], number: Expr) -> Term:
    result = choices[-1].expr
    for place, choice in reversed(list(enumerate(choices[:-1]))):
        result = select(equal(number, place), choice.expr, result)
    return Term(result)
