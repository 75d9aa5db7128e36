"""`tensmith tune`."""

from __future__ import annotations

import statistics
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Annotated, Any

import typer

import tensmith as ts
from tensmith.autoschedule.wins import Wins
from tensmith.cli import options
from tensmith.cli.bench import caller, check_seconds, prepared, take_turns
from tensmith.cli.console import print_lines, say, working
from tensmith.cli.options import Source
from tensmith.driver import wins
from tensmith.driver.profiling import units
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.tuning.tune import Tuning

_COMPARING_SECONDS = 1.5


def tune(
    model: options.Model,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to search.")] = 60,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Spread the work over this Dask cluster."),
    ] = None,
    schedules: Annotated[bool, typer.Option("--schedules", help="Print those that won.")] = False,
    input: options.Inputs = None,
    size: options.Sizes = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Search for faster schedules, and keep the wins.

    Every later compile of the same kernels for this target uses them, in Python too. Tune at the
    sizes and threads that you will run, on a machine that is otherwise idle. Ctrl-C keeps what has
    been found, and the same command goes on from there.

    \b
      tensmith tune model.onnx --size sequence_length=64
      tensmith tune model.onnx --seconds 600 --scheduler tcp://HOST:8786
    """
    source = Source(model, shape, target, precision, threads)
    check_seconds(seconds)
    if source.is_saved:
        raise ArgumentError(f"{model} is compiled already: tune the .onnx, and compile it again")
    settings = source.options()
    folder = wins.folder_for(settings["target"], make=True)
    if folder is None:
        raise UnsupportedError("the cache is off, so there is nowhere to keep the wins")
    with _cluster(scheduler) as executor:
        untuned = replace(settings["target"], reviser=Wins({}))
        before, inputs = prepared(source, input, size, target=untuned)
        start = time.monotonic()
        try:
            with working("Tuning", seconds) as advance:

                def show(result: Tuning) -> None:
                    tried = sum(kernel.tried for kernel in result.kernels)
                    advance(time.monotonic() - start, f"{tried} tried, {result.speedup:.2f}x")

                result = ts.tune(model, seconds, executor, inputs=inputs, progress=show, **settings)
        except KeyboardInterrupt:
            say("Stopped. What was found is kept, and the same command goes on from there.")
            raise
    print_lines(repr(result))
    winners = [kernel for kernel in result.kernels if kernel.speedup > 1]
    for kernel in winners if schedules else ():
        print_lines(f"\n# {kernel.name} -> {kernel.result}\n{kernel.schedule}")
    if not winners:
        print("\nNothing was faster by more than the noise. Run it again to search further.")
        return
    engines = {"before": caller(before, inputs), "after": caller(source.module(), inputs)}
    old, new = map(statistics.median, take_turns(engines, _COMPARING_SECONDS).values())
    print(f"\nA whole call took {units.duration(old)}, and now takes {units.duration(new)}.")
    print_lines(f"The wins are in {folder}")


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client  # noqa: PLC0415 (it is not a dependency)
    except ImportError:
        raise UnsupportedError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client: AbstractContextManager[Any] = Client(address, timeout=10)
    except ValueError as error:
        raise ArgumentError(f"--scheduler: {error}") from None
    return client
