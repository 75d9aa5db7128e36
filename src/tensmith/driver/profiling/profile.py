"""What `module.profile` gives: the time of each kernel, and the memory plan."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from tensmith.abi import ENTRY
from tensmith.driver.artifact import Artifact
from tensmith.driver.profiling import units
from tensmith.driver.profiling.limits import Limits, measure_limits
from tensmith.driver.profiling.listing import (
    Listing,
    as_calls,
    calls_in,
    kernels_in,
    places_of,
    type_text,
)
from tensmith.driver.profiling.report import render
from tensmith.driver.profiling.timing import Tally, time_sites
from tensmith.errors import UnsupportedError
from tensmith.loops.passes.memory import plan_memory, size_in_bytes
from tensmith.loops.sizes import size_at
from tensmith.loops.stmt import Function, Site, buffers_written
from tensmith.runtime import archive
from tensmith.runtime.module import FilePath, Module, as_path
from tensmith.target import Target


@dataclass(frozen=True)
class Place:
    """One of the places in the program at which a kernel runs. `order` counts from the start."""

    order: int
    sources: tuple[str, ...]
    seconds: float
    runs: int


@dataclass(frozen=True, eq=False)
class KernelProfile:
    """The figures are totals for one call of the module. `share` is of that call's time."""

    name: str
    result: str
    seconds: float
    share: float
    runs: int
    operations: int
    bytes: int
    places: tuple[Place, ...] = field(repr=False)
    listing: Listing = field(repr=False)
    target: Target = field(repr=False)

    @property
    def sources(self) -> tuple[str, ...]:
        """The nodes or lines that it fused, wherever it runs."""
        return tuple(dict.fromkeys(source for place in self.places for source in place.sources))

    @property
    def schedule(self) -> str:
        """Empty for a kernel that is no tensor expression, such as a sort."""
        return self.listing.schedule

    def nearness(self, limits: Limits) -> tuple[float, str] | None:
        """The part that it reaches of the limit that binds it: "peak", "memory" or "cache"."""
        if not (self.seconds and (self.operations or self.bytes)):
            return None
        arithmetic = self.operations / self.seconds / limits.peak
        moving = self.bytes / self.seconds
        if moving > limits.memory_bandwidth:
            return max((arithmetic, "peak"), (moving / limits.cache_bandwidth, "cache"))
        return max((arithmetic, "peak"), (moving / limits.memory_bandwidth, "memory"))

    @property
    def loops(self) -> str:
        return self.listing.loops()

    @property
    def assembly(self) -> str:
        """Empty if a C compiler makes it."""
        return self.listing.assembly(self.target) if self.target.backend == "llvm" else ""


@dataclass(frozen=True)
class Intermediate:
    """It holds `bytes` of the arena from `offset`, for these `steps` of the program."""

    type: str
    offset: int
    bytes: int
    steps: range
    writer: KernelProfile | None = field(repr=False)


@dataclass(frozen=True)
class Memory:
    """`grows` if there is more, whose size depends on data."""

    weights: int
    arena: int
    intermediates: tuple[Intermediate, ...] = field(repr=False)
    grows: bool


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Medians over `calls` calls. `kernels` has the slowest first."""

    name: str
    seconds: float
    calls: int
    kernels: tuple[KernelProfile, ...]
    memory: Memory
    sizes: Mapping[str, int]
    data_sizes: Mapping[str, int]
    target: Target
    threads: int

    @property
    def operations(self) -> int:
        return sum(kernel.operations for kernel in self.kernels)

    @property
    def limits(self) -> Limits:
        """They are measured once in a process, which takes about a second."""
        return measure_limits(self.target, self.threads)

    def html(self) -> str:
        return render(self)

    def save(self, path: FilePath) -> None:
        """Writes the report: one page, which needs no other file and no network."""
        destination, page = as_path(path), self.html().encode(errors="backslashreplace")
        archive.write(destination, [archive.as_bytes(page)])

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook's.
        page = html.escape(render(self, is_framed=True))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:52em;border:0"></iframe>'

    def __repr__(self) -> str:
        return self.table()

    def table(self, most: int | None = None) -> str:
        """A line for each kernel, or for the `most` slowest."""
        row = "{:>9} {:>6} {:>5} {:>8}  {}".format
        lines = [row("time", "share", "runs", "Gop/s", "kernel")]
        shown, rest = self.kernels[:most], self.kernels[most:] if most else ()
        for x in shown:
            rate = units.number(x.operations / x.seconds / 1e9) if x.seconds else ""
            title = f"{x.name} -> {x.result}"
            lines.append(row(units.duration(x.seconds), f"{x.share:.1%}", x.runs, rate, title))
        if rest:
            seconds = sum(x.seconds for x in rest)
            share = f"{seconds / self.seconds:.1%}"
            lines.append(row(units.duration(seconds), share, "", "", f"{len(rest)} more"))
        return "\n".join([*lines, f"{units.duration(self.seconds):>9} for the whole call"])


def profile(module: Module, args: Sequence[Any], named: Mapping[str, Any]) -> Profile:
    artifact = module.origin
    assert isinstance(artifact, Artifact)
    executable, name = artifact.executable, module[ENTRY].name
    if executable.backend not in ("llvm", "c"):
        raise UnsupportedError(f"profile times code for CPUs, not for {executable.backend!r}")
    if obstacle := executable.machine.obstacle():
        raise UnsupportedError(f"the module cannot be profiled here: {obstacle}")
    main = as_calls(next(x.main for x in artifact.stages() if x.main.name == name))
    timing = time_sites(module, main, args, named)
    target = executable.machine.target(executable.backend)
    # A sum of medians can pass the median of sums.
    seconds = max(timing.seconds, sum(tally.seconds for tally in timing.sites.values()))
    sizes = {**timing.sizes, **timing.data_sizes}
    kernels = [_kernel(x, timing.sites, seconds, sizes, target) for x in kernels_in(main)]
    kernels.sort(key=lambda kernel: -kernel.seconds)
    memory = _memory(main, kernels, timing.sizes, executable.weights.nbytes)
    facts = (timing.sizes, timing.data_sizes, target, module.threads)
    return Profile(name, seconds, timing.calls, tuple(kernels), memory, *facts)


def _kernel(
    listing: Listing,
    tallies: Mapping[Site, Tally],
    whole: float,
    sizes: Mapping[str, int],
    target: Target,
) -> KernelProfile:
    own = {site: tallies[site] for site in listing.sites}
    places = tuple(Place(x.number, places_of(x), y.seconds, y.runs) for x, y in own.items())
    seconds, runs, operations, size = map(sum, zip(*map(astuple, own.values()), strict=True))
    figures = (seconds, seconds / whole, runs, operations, size)
    return KernelProfile(
        listing.title, listing.result_type(sizes), *figures, places, listing, target
    )


def _memory(
    main: Function, kernels: Sequence[KernelProfile], sizes: Mapping[str, int], weights: int
) -> Memory:
    plan = plan_memory(main)
    by_site = {site: kernel for kernel in kernels for site in kernel.listing.sites}
    calls = reversed(list(calls_in(main.body)))
    writers = {x: by_site[call.site] for call in calls if call.site for x in buffers_written(call)}
    intermediates = tuple(
        Intermediate(
            type_text(buffer, sizes),
            size_at(offset, sizes).high,
            size_at(size_in_bytes(buffer), sizes).high,
            plan.lives[buffer],
            writers.get(buffer),
        )
        for buffer, offset in plan.temporaries.offsets.items()
    )
    return Memory(
        weights, size_at(plan.temporaries.size, sizes).high, intermediates, bool(plan.slots)
    )
