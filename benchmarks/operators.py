"""Times each ONNX operator beside ONNX Runtime on one thread, and lists the worst ratios last."""

import argparse
import re
import statistics
import sys

import numpy as np

import tensmith as ts
from benchmarks.engines import onnxruntime_session
from benchmarks.operator_cases import CASES, RANDOM
from tensmith.cli.bench import time_calls
from tensmith.runtime.module import as_tuple

TOLERANCE = 1e-4
ROUNDS = 3
ROW = "{:28}{:>12}{:>14}{:>8}"


def check(case, ours, theirs):
    for got, want in zip(as_tuple(ours), theirs, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            sys.exit(f"{case.name}: got {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        error = np.linalg.norm(got - want.astype(np.float64))
        if not (error <= TOLERANCE * np.linalg.norm(want.astype(np.float64)) or case in RANDOM):
            sys.exit(f"{case.name}: the results differ by {error:.1e}")


def race(case, seconds):
    """The median seconds of a call to each engine. They take turns."""
    model, feeds = case.build()
    module = ts.compile(model, threads=1)
    session = onnxruntime_session(model.SerializeToString(), 1)
    calls = [lambda: module(**feeds), lambda: session.run(None, feeds)]
    check(case, *(call() for call in calls))
    times = [[], []]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            # The other engine has just had the caches.
            call()
            own += time_calls(call, seconds / ROUNDS)
    return list(map(statistics.median, times))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="picks cases by name")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each engine and case")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.pattern, case.name)]
    if not cases:
        parser.error(f"no case matches {options.pattern}")

    print(f"{ts.Target().llvm_cpu}, one thread. A ratio over 1 favours Tensmith.")
    print(ROW.format("operator", "tensmith us", "onnxruntime", "ratio"))
    ratios = {}
    for case in cases:
        ours, theirs = race(case, options.seconds)
        ratios[case.name] = theirs / ours
        figures = (f"{1e6 * ours:.0f}", f"{1e6 * theirs:.0f}", f"{theirs / ours:.2f}x")
        print(ROW.format(case.name, *figures), flush=True)
    slow = sorted((ratio, name) for name, ratio in ratios.items() if ratio < 0.5)
    print(f"Geometric mean {statistics.geometric_mean(ratios.values()):.2f}x.", end=" ")
    print(f"{len(slow)} of {len(cases)} take over twice as long:")
    print(*(f"  {name}: {1 / ratio:.1f} times" for ratio, name in slow), sep="\n")


if __name__ == "__main__":
    main()
