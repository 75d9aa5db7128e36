"""Works out where things go in the report's plots. Coordinates are pixels, from the top left."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensmith.driver.profiling.limits import Limits
    from tensmith.driver.profiling.profile import Intermediate, KernelProfile, Memory

WIDTH, HEIGHT = 540, 340
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 14, 22, HEIGHT - 42
_SMALLEST_DOT, _LARGEST_DOT = 3, 13
# Tiny kernels would stretch the axes, and crowd the others into a corner.
_LEAST_SHARE = 0.001

Point = tuple[float, float]


@dataclass(frozen=True)
class Scale:
    """Logarithmic, from ten to the power `low` to ten to the power `high`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, value: float) -> float:
        part = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + part * (self.stop - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        digits = (1, 2, 5) if self.high - self.low < 3.2 else (1,)
        powers = range(math.floor(self.low), math.floor(self.high) + 1)
        values = [(digit * 10.0**n, max(-n, 0)) for n in powers for digit in digits]
        inside = [(x, places) for x, places in values if self.low <= math.log10(x) <= self.high]
        return [(self(x), f"{x:,.{places}f}") for x, places in inside]


class Roofline:
    """Operations for each byte moved, against billions of operations a second."""

    def __init__(self, kernels: Sequence[KernelProfile], limits: Limits) -> None:
        working = [x for x in kernels if x.operations and x.bytes]
        shown = [x for x in working if x.share >= _LEAST_SHARE]
        self.leaves_some_out = shown != working
        points = {x: (x.operations / x.bytes, x.operations / x.seconds / 1e9) for x in shown}
        peak, slopes = limits.peak / 1e9, (limits.memory_bandwidth, limits.cache_bandwidth)
        across = [*(x for x, _ in points.values()), *(limits.peak / slope for slope in slopes)]
        least = min(across) / 3
        up = [*(y for _, y in points.values()), peak, least * min(slopes) / 1e9]
        self.x = Scale(math.log10(least), math.log10(max(across) * 2.5), LEFT, RIGHT)
        self.y = Scale(math.log10(min(up) / 1.5), math.log10(max(up) * 1.6), BOTTOM, TOP)
        self.peak = self.y(peak)
        self.memory, self.cache = (self._slope(x / 1e9, least, peak) for x in slopes)
        most = max((kernel.seconds for kernel in shown), default=0)
        self.dots = [
            (kernel, self.x(x), self.y(y), _radius(kernel.seconds / most))
            for kernel, (x, y) in points.items()
        ]

    def _slope(self, bandwidth: float, least: float, peak: float) -> tuple[Point, Point, float]:
        """Its two ends, and its angle in degrees."""
        start, stop = (LEFT, self.y(least * bandwidth)), (self.x(peak / bandwidth), self.peak)
        return start, stop, math.degrees(math.atan2(stop[1] - start[1], stop[0] - start[0]))


def _radius(part: float) -> float:
    return round(max(_LARGEST_DOT * math.sqrt(part), _SMALLEST_DOT), 1)


def boxes(memory: Memory) -> list[tuple[Intermediate, float, float, float, float]]:
    """For each intermediate: x, y, width and height. Steps go across, and addresses go up."""
    steps = max((each.steps.stop for each in memory.intermediates), default=1)
    across, up = (RIGHT - LEFT) / steps, (BOTTOM - TOP) / max(memory.arena, 1)
    return [
        (
            each,
            round(LEFT + each.steps.start * across, 2),
            round(BOTTOM - (each.offset + each.bytes) * up, 2),
            round(len(each.steps) * across, 2),
            round(max(each.bytes * up, 1), 2),
        )
        for each in memory.intermediates
    ]
