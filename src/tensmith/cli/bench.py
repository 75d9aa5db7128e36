"""`tensmith bench` and `tensmith explain`."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from tensmith.cli import options
from tensmith.cli.arrays import Array, completed
from tensmith.cli.console import print_lines, print_table, say, working
from tensmith.cli.options import Source, parse_sizes
from tensmith.cli.running import as_arguments, call, check_destination, inputs_for
from tensmith.driver.profiling import units
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.runtime.module import Module

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_TURN_SECONDS = 0.6
_FEWEST_TURNS = 3
# Long enough for the last engine's threads to stop spinning.
_SETTLE_SECONDS = 0.25
_MOST_LISTED = 10


def bench(
    model: options.Model,
    against: Annotated[
        Literal["onnxruntime"] | None,
        typer.Option(help="Time it too, with as many threads, and compare the results."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each engine.")] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in seconds.")] = False,
    input: options.Inputs = None,
    size: options.Sizes = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Time a model's calls, and compare with ONNX Runtime.

    Inputs that are not given are made up: random floats, and integers that are all 1. Two
    engines take turns, so that whatever else the machine does slows both alike.

    \b
      tensmith bench model.onnx --size sequence_length=64 --threads 4
      tensmith bench model.onnx --against onnxruntime --input inputs.npz
    """
    source = Source(model, shape, target, precision, threads)
    check_seconds(seconds)
    if against and source.is_saved:
        raise ArgumentError(f"--against needs the .onnx file, since {against} cannot run a .tsm")
    module, inputs = prepared(source, input, size)
    results, engines = call(module, inputs), {"tensmith": caller(module, inputs)}
    report: dict[str, Any] = {"threads": module.threads}
    if against:
        theirs, engines[against] = _onnxruntime(model, inputs, module.threads, list(results))
        pairs = zip(results.items(), theirs, strict=True)
        report["differences"] = {name: _difference(name, x, y) for (name, x), y in pairs}
    times = take_turns(engines, seconds)
    for name, each in times.items():
        figures = np.percentile(each, list(_PERCENTILES.values())).tolist()
        report[name] = {"calls": len(each), **dict(zip(_PERCENTILES, figures, strict=True))}
    if against:
        report["ratio"] = report[against]["p50"] / report["tensmith"]["p50"]
    if as_json:
        print(json.dumps(report, indent=2))
        return
    rows = [
        [name, report[name]["calls"], *(units.duration(report[name][x]) for x in _PERCENTILES)]
        for name in engines
    ]
    print_table([[f"threads: {module.threads}", "calls", *_PERCENTILES], *rows])
    if against:
        name, worst = max(report["differences"].items(), key=lambda pair: pair[1]["largest"])
        print(f"\nRatio: {report['ratio']:.2f}x, {against}'s median time over Tensmith's")
        where = f"in {name}, whose relative error is {worst['relative']:.2g}"
        print_lines(f"Largest difference: {worst['largest']:.3g}, {where}")


def explain(
    model: options.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    input: options.Inputs = None,
    size: options.Sizes = None,
    shape: options.Shapes = None,
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Write a page that shows where the time goes.

    It has each kernel's time, a roofline plot against this machine's measured limits, the memory
    plan, and each kernel's source nodes, schedule, loops and assembly. It is one file, and needs
    no network. Inputs that are not given are made up.

    \b
      tensmith explain model.onnx -o report.html
      tensmith explain model.onnx --size batch_size=8 --precision int8
    """
    check_destination(output, (".html", ".htm"), model)
    module, inputs = prepared(Source(model, shape, target, precision, threads), input, size)
    args, named = as_arguments(module, inputs)
    with working("Profiling", 3, is_timed=True) as advance:
        advance(0, "timing the kernels")
        profile = replace(module.profile(*args, **named), name=model.name)
        advance(1, "measuring the machine")
        advance(2, f"listing the code; the peak is {units.rate(profile.limits.peak, 'op')}")
        profile.save(output)
    print_lines(profile.table(_MOST_LISTED))
    say(f"Wrote {output}")


def check_seconds(seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise ArgumentError(f"--seconds takes a positive number, got {seconds:g}")


def prepared(
    source: Source, texts: Sequence[str] | None, sizes: Sequence[str] | None, **changes: Any
) -> tuple[Module, dict[str, Array]]:
    chosen, module = parse_sizes(sizes), source.module(makes_inputs=True, **changes)
    return module, completed(inputs_for(module, texts), module.inputs, source.shapes, chosen)


def caller(module: Module, inputs: Mapping[str, Array]) -> Callable[[], object]:
    args, named = as_arguments(module, inputs)
    return partial(module, *args, **named)


def take_turns(
    engines: Mapping[str, Callable[[], object]], seconds: float
) -> dict[str, list[float]]:
    """The time of each call. Every turn starts with a warm-up."""
    turns = max(round(seconds / _TURN_SECONDS), _FEWEST_TURNS)
    times: dict[str, list[float]] = {name: [] for name in engines}
    with working("Timing", turns * len(engines), is_timed=True) as advance:
        for number, name in enumerate([*engines] * turns):
            advance(number, name)
            time.sleep(min(_SETTLE_SECONDS, seconds) * (len(engines) > 1))
            time_calls(engines[name], seconds / turns / 5)
            times[name] += time_calls(engines[name], seconds / turns)
    return times


def time_calls(run: Callable[[], object], seconds: float) -> list[float]:
    times, end = list[float](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return times


def _onnxruntime(
    path: Path, inputs: Mapping[str, Array], threads: int, outputs: Sequence[str]
) -> tuple[list[Array], Callable[[], object]]:
    try:
        import onnxruntime  # noqa: PLC0415 (it is not a dependency)
    except ImportError:
        raise UnsupportedError("--against needs ONNX Runtime: pip install onnxruntime") from None
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 4
    feeds = {name: np.require(x, x.dtype.newbyteorder("="), "C") for name, x in inputs.items()}
    try:
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        return session.run(outputs, feeds), partial(session.run, outputs, feeds)
    except Exception as error:
        # Its errors have no base class of their own.
        raise UnsupportedError(f"ONNX Runtime cannot run the model: {error}") from error


def _difference(name: str, ours: Array, theirs: Array) -> dict[str, float]:
    """NaN equals NaN, and is infinitely far from any number."""
    if ours.shape != theirs.shape:
        raise UnsupportedError(f"{name} has shape {ours.shape}, but {theirs.shape} in ONNX Runtime")
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        gaps = np.where(np.isnan(gaps), np.inf, gaps)
        relative = np.linalg.norm(gaps) / np.linalg.norm(b[np.isfinite(b)]) if gaps.any() else 0
    return {"largest": float(gaps.max(initial=0)), "relative": float(relative)}
