"""Times Tensmith beside its peers: each in its own process, in turn, once their results agree."""

import argparse
import os
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tensmith as ts
from benchmarks.peak import measure_peak
from benchmarks.worker import Worker, new_process
from benchmarks.workloads import WORKLOADS
from tensmith.runtime.threads import thread_count

TOLERANCE = 1e-4
# Long enough for the last engine's threads to stop spinning.
SETTLE_SECONDS = 0.3
ROW = "{:22}{:13}{:>9}{:>8}{:>9}{:>9}{:>10}"


def race(name, folder, options):
    with new_process() as process:
        workload = process.submit(WORKLOADS[name], folder).result()
    with new_process() as process:
        expected = Worker(process, workload.reference, workload, options.threads).result

    with ExitStack() as stack:
        workers, errors, peaks = [], [], []
        for engine in workload.engines:
            worker = Worker(stack.enter_context(new_process()), engine, workload, options.threads)
            error = np.linalg.norm(worker.result - expected) / np.linalg.norm(expected)
            if not (worker.result.shape == expected.shape and error <= TOLERANCE):
                sys.exit(f"{name}: {worker.name} has a relative error of {error:.1e}")
            workers.append(worker)
            errors.append(error)
        for _ in range(options.rounds):
            time.sleep(SETTLE_SECONDS)
            peaks.append(measure_peak(ts.Target(features=workload.features), options.threads))
            for worker in workers:
                time.sleep(SETTLE_SECONDS)
                worker.time(options.seconds)

    peak, ours = statistics.median(peaks), statistics.median(workers[0].times)
    for worker, error in zip(workers, errors, strict=True):
        each = statistics.median(worker.times)
        figures = (
            f"{1e3 * each:.2f}",
            f"{each / ours:.2f}x",
            f"{workload.operations / each / peak:.0%}",
        )
        print(ROW.format(name, worker.name, *figures, f"{worker.cold:.1f}", f"{error:.0e}"))
    print(f"{'':22}(peak {peak / 1e9:.0f} GFLOP/s)", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    parser.add_argument("--models", type=Path, default=Path(".models"), help="keeps the exports")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}")

    # The workers inherit these. Where the first two are set, they hold NumPy to slow kernels.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(options.threads)

    print(f"{ts.Target().llvm_cpu}, {options.threads} threads. A ratio over 1 favours Tensmith.")
    print(ROW.format("workload", "engine", "ms", "ratio", "of peak", "cold s", "error"))
    options.models.mkdir(exist_ok=True)
    for name in options.names or WORKLOADS:
        race(name, options.models, options)


if __name__ == "__main__":
    main()
