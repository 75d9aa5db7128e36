"""Figures as people read them: three digits and a unit."""

from __future__ import annotations

from collections.abc import Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.01 else "0"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"), 1000)


def size(count: float) -> str:
    return _scaled(count / 1024, ("KiB", "MiB", "GiB"), 1024) if count > 999 else f"{count:.0f} B"


def rate(per_second: float, unit: str) -> str:
    return f"{number(per_second / 1e9)} G{unit}/s"


def _scaled(value: float, names: Sequence[str], step: int) -> str:
    if value >= 999.5 and names[1:]:
        return _scaled(value / step, names[1:], step)
    return f"{number(value)} {names[0]}"
