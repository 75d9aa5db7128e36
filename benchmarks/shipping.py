"""Times a model's start in a new process, saved and cached; and its speed in C beside LLVM's.

python -m benchmarks.shipping start|c MODEL.onnx
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.worker import new_process, relative_error

TOLERANCE = 1e-4
ROW = "{:24}{:>10}{:>10}{:>14}{:>10}"


def _inputs(specs):
    """One item, of 128 tokens if its length is free. Every token is 1, which suits masks too."""
    shapes = [
        [x if isinstance(x, int) else 128 if n else 1 for n, x in enumerate(s.shape)] for s in specs
    ]
    return {
        spec.name: np.ones(shape, spec.dtype) for spec, shape in zip(specs, shapes, strict=True)
    }


def _start(way, path, inputs, cache):
    """The first result; and the seconds to import, to get a model, and to call it."""
    os.environ.pop("TENSMITH_CACHE_MB", None)
    os.environ["TENSMITH_CACHE_DIR"] = cache
    times = [time.perf_counter()]
    if way == "onnxruntime":
        import onnxruntime

        times.append(time.perf_counter())
        session = onnxruntime.InferenceSession(path)
        times.append(time.perf_counter())
        result = session.run(None, inputs)[0]
    else:
        import tensmith as ts

        times.append(time.perf_counter())
        module = ts.load(path) if way == "ts.load" else ts.compile(path)
        times.append(time.perf_counter())
        result = module(**inputs)
    return result, np.diff([*times, time.perf_counter()])


def _agree(result, expected):
    result = result[0] if isinstance(result, tuple) else result
    assert relative_error(result, expected) <= TOLERANCE


def time_starts(model, rounds, folder):
    import tensmith as ts

    os.environ.pop("TENSMITH_CACHE_MB", None)
    os.environ["TENSMITH_CACHE_DIR"] = folder
    module, saved = ts.compile(model), Path(folder, "model.tsm")
    module.save(saved)
    inputs = _inputs(module.inputs)
    ways = {"onnxruntime": model, "ts.compile, cached": model, "ts.load": saved}
    times, results = {way: [] for way in ways}, {}
    for _ in range(rounds):
        for way, path in ways.items():
            with new_process() as process:
                results[way], seconds = process.submit(_start, way, path, inputs, folder).result()
            _agree(results[way], results["onnxruntime"])
            times[way].append(seconds)
    print(ROW.format("seconds, median", "import", "load", "first call", "both"))
    for way, rows in times.items():
        figures = [*np.median(rows, 0), np.median(np.array(rows)[:, 1:].sum(1))]
        print(ROW.format(way, *(f"{figure:.3f}" for figure in figures)))


def time_back_ends(model, rounds, folder):
    import tensmith as ts

    modules = {target: ts.compile(model, target=target) for target in ("cpu", "c")}
    inputs = _inputs(modules["cpu"].inputs)
    _agree(modules["c"](**inputs), modules["cpu"](**inputs))
    for threads in sorted({1, modules["cpu"].threads}):
        times = {target: [] for target in modules}
        for _ in range(rounds):
            for target, module in modules.items():
                module.threads = threads
                # Long enough for the other's threads to stop spinning.
                time.sleep(0.2)
                for _ in range(8):
                    start = time.perf_counter()
                    module(**inputs)
                    times[target].append(time.perf_counter() - start)
        llvm, c = map(statistics.median, times.values())
        print(f"{threads} threads: LLVM {1e3 * llvm:.1f} ms, C {1e3 * c:.1f} ms, {c / llvm:.2f}x")


def main():
    jobs = {"start": time_starts, "c": time_back_ends}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shipping", description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[options.job](options.model, options.rounds, folder)


if __name__ == "__main__":
    main()
