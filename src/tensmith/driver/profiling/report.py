"""Fills in the report's page. It has no scripts, and whatever comes from a model is escaped."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from tensmith.driver.profiling import plots, units

if TYPE_CHECKING:
    from tensmith.driver.profiling.profile import Profile

# The slowest kernels each get a colour, and are listed before the fold.
_COLOURS = 8
_BEFORE_THE_FOLD = 12


def render(profile: Profile, *, is_framed: bool = False) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=units.duration, size=units.size, rate=units.rate)
    environment.filters["percent"] = lambda part: f"{part:.{int(part < 0.0995)}%}"
    kernels, limits = profile.kernels, profile.limits
    ranks = {kernel: rank for rank, kernel in enumerate(kernels, 1)}
    places = [(place, kernel) for kernel in kernels for place in kernel.places if place.runs]
    return environment.get_template("report.html").render(
        profile=profile,
        is_framed=is_framed,
        limits=limits,
        ranks=ranks,
        colour=lambda kernel: f"k{ranks[kernel]}" if ranks.get(kernel, 99) <= _COLOURS else "rest",
        fold=_BEFORE_THE_FOLD,
        timeline=sorted(places, key=lambda pair: pair[0].order),
        plots=plots,
        roofline=plots.Roofline(kernels, limits),
    )
