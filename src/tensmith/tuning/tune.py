"""`ts.tune`: finds the kernels of a program, and searches round their automatic schedules."""

from __future__ import annotations

import math
import numbers
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tensmith.autoschedule.wins import Choice, Wins
from tensmith.concurrency import cached_property
from tensmith.driver import wins
from tensmith.driver.compile import compile
from tensmith.driver.jit import Jitted
from tensmith.driver.samples import sample_input, sample_sizes
from tensmith.errors import ArgumentError
from tensmith.loops.sizes import size_at
from tensmith.runtime.module import Module
from tensmith.schedule import Schedule
from tensmith.target import Target, as_target
from tensmith.te.tensor import Tensor

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from tensmith.driver.profiling.profile import KernelProfile, Profile
    from tensmith.tuning.search import Search

# A kernel with less of the call's time than this is left alone.
_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class TunedKernel:
    """`seconds` is its time in one call, before tuning. With no win, `speedup` is 1.

    The counts are of this run's candidates. With a `problem`, the kernel could not be tuned.
    """

    name: str
    result: str
    seconds: float
    speedup: float
    tried: int
    wrong: int
    crashed: int
    problem: str | None
    schedule: Schedule = field(repr=False)


@dataclass(frozen=True, repr=False)
class Tuning:
    """`seconds` is the time of a call before tuning, at these `sizes`."""

    kernels: tuple[TunedKernel, ...]
    seconds: float
    sizes: Mapping[str, int]
    _compile: Callable[[], Any]

    @property
    def speedup(self) -> float:
        """What the kernels' own gains add up to for the whole call."""
        saved = sum(x.seconds - x.seconds / x.speedup for x in self.kernels)
        return self.seconds / (self.seconds - saved)

    @cached_property
    def module(self) -> Any:
        """The source, compiled with the wins."""
        return self._compile()

    def __repr__(self) -> str:
        row = "{:>6} {:>6} {:>8}  {}".format
        lines = [row("share", "tried", "speedup", "kernel")]
        for x in self.kernels:
            title = f"{x.name} -> {x.result}" + (f" (not tuned: {x.problem})" if x.problem else "")
            gain = f"{x.speedup:.2f}x" if x.speedup > 1 else "-"
            lines.append(row(f"{x.seconds / self.seconds:.1%}", x.tried, gain, title))
        tried = sum(x.tried for x in self.kernels)
        return "\n".join([*lines, row("", tried, f"{self.speedup:.2f}x", "in all")])


def tune(
    source: object,
    seconds: float = 60,
    executor: Executor | None = None,
    *,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    progress: Callable[[Tuning], object] | None = None,
    **options: Any,
) -> Tuning:
    """Looks for faster schedules for about `seconds`, and stores the wins for later compiles.

    `source` and `options` are as for `ts.compile`; a function from `ts.jit` will do too. Kernels
    are timed at the sizes of `inputs`, or else of made-up ones with these named `sizes`. Batches
    of candidates run through `executor` if there is one, and `progress` is called after each.
    """
    from tensmith.tuning.dispatch import run_searches  # noqa: PLC0415 (keeps `import` quick)

    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise ArgumentError(f"seconds must be a positive number, got {seconds!r}")
    deadline = time.monotonic() + seconds
    executor = _as_executor(executor)
    if isinstance(source, Jitted):
        options = {**source.options, **options}
    target = as_target(options.pop("target", "cpu"))
    build = partial(_build, source, options)
    choices: list[Choice] = []

    def watch(choice: Choice) -> Schedule:
        choices.append(choice)
        return choice.schedule

    profile = _profile(build(replace(target, reviser=watch)), source, inputs, sizes)
    searches = _searches(profile, choices, target)

    def result() -> Tuning:
        kernels = tuple(_summary(kernel, search) for search, kernel in searches.items())
        found = {search.key: search.win() for search in searches}
        steps = {key: x for key, x in {**wins.stored_wins(target), **found}.items() if x}
        tuned = partial(build, replace(target, reviser=Wins(steps)))
        return Tuning(kernels, profile.seconds, profile.sizes, tuned)

    room = {search: _room(kernel, profile) for search, kernel in searches.items()}
    # However long compiling took, half the time is left for the search.
    deadline = max(deadline, time.monotonic() + seconds / 2)
    run_searches(room, deadline, executor, lambda: progress and progress(result()))
    return result()


def _as_executor(executor: Any) -> Executor | None:
    """A Dask client stands for its executor."""
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if executor is None or (hasattr(executor, "submit") and not isinstance(executor, type)):
        chosen: Executor | None = executor
        return chosen
    raise ArgumentError(f"executor must be a concurrent.futures.Executor, got {executor!r}")


def _build(source: object, options: Mapping[str, Any], target: Target) -> Module | Jitted:
    if isinstance(source, Jitted):
        return Jitted(source.function, {**options, "target": target})
    if isinstance(source, Module):
        raise ArgumentError("ts.tune takes what a module was compiled from, not the module")
    if options.get("schedule"):
        raise ArgumentError("ts.tune starts from the automatic schedule, so it takes no schedule=")
    return compile(source, target=target, **options)


def _profile(
    module: Module | Jitted,
    source: object,
    inputs: Sequence[Any] | Mapping[str, Any] | None,
    sizes: Mapping[str, int] | None,
) -> Profile:
    if inputs is None:
        if isinstance(module, Jitted):
            raise ArgumentError("to tune a jitted function, give its arguments as inputs=(...)")
        has_batch = not isinstance(source, list | tuple)
        chosen = sample_sizes(module.inputs, sizes or {}, has_batch=has_batch)
        inputs = [sample_input(spec, chosen, seed) for seed, spec in enumerate(module.inputs)]
    elif sizes:
        raise ArgumentError("give inputs= or sizes=, not both")
    if not isinstance(inputs, Mapping | list | tuple):
        inputs = [inputs]
    profile: Profile = (
        module.profile(**inputs) if isinstance(inputs, Mapping) else module.profile(*inputs)
    )
    return profile


def _searches(
    profile: Profile, choices: Sequence[Choice], target: Target
) -> dict[Search, KernelProfile]:
    from tensmith.tuning.jobs import Job  # noqa: PLC0415
    from tensmith.tuning.search import Search  # noqa: PLC0415

    folder = wins.folder_for(target, make=True)
    if folder is None:
        warnings.warn("the cache is off, so only the result's module has the wins", stacklevel=3)
    is_model = len(profile.kernels) > 1 or any(x.runs > 1 for x in profile.kernels)
    cold = min(profile.memory.weights, sum(x.bytes for x in profile.kernels)) if is_model else None
    sizes = {**profile.sizes, **profile.data_sizes}
    blank = Job(b"", 0, (), sizes, target.machine, target.backend, profile.threads, cold, 0)
    searches: dict[str, tuple[Search, KernelProfile]] = {}
    for kernel in profile.kernels:
        if choice := _choice_for(kernel, choices, sizes):
            if (key := choice.key()) in searches:
                # Kernels that the graph tells apart may be one to the scheduler.
                search, twin = searches[key]
                searches[key] = search, replace(twin, seconds=twin.seconds + kernel.seconds)
            elif kernel.share >= _LEAST_SHARE:
                searches[key] = Search(choice, blank, folder), kernel
    return dict(searches.values())


def _choice_for(
    kernel: KernelProfile, choices: Sequence[Choice], sizes: Mapping[str, int]
) -> Choice | None:
    """The choice whose schedule runs at these sizes."""
    params = {param for step in kernel.listing.steps for param in step.params}
    own = [x for x in choices if any(t in params for t in x.arguments if isinstance(t, Tensor))]
    running = [x for x in own if x.single is None or size_at(x.single, sizes).high == 1]
    return running[-1] if running else None


def _room(kernel: KernelProfile, profile: Profile) -> float:
    """The time that it takes beyond what the machine's limits allow."""
    nearness = kernel.nearness(profile.limits) if len(profile.kernels) > 1 else None
    return kernel.seconds * max(1 - (nearness[0] if nearness else 0), 0.05)


def _summary(kernel: KernelProfile, search: Search) -> TunedKernel:
    best, verdicts = search.best or search.automatic, search.verdicts
    counts = (verdicts.total(), verdicts["wrong"], verdicts["crashed"])
    figures = (kernel.seconds, best.speedup, *counts)
    return TunedKernel(kernel.name, kernel.result, *figures, search.problem, best.schedule)
