"""Times Tensmith beside its peers: each in its own process, in turn, once their results agree."""

import argparse
import os
import sys
from collections import defaultdict
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean, median

import tensmith as ts
from benchmarks.worker import Worker, new_process, relative_error, suspended, take_turns
from benchmarks.workloads import groups
from tensmith.driver.profiling.limits import measure_bandwidth, measure_peak
from tensmith.runtime.threads import thread_count

TOLERANCES = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-10}


def _bytes_moved(workload, result):
    return sum(x.nbytes for x in (*workload.inputs.values(), *workload.weights, result))


def prepare(workload, processes, options):
    """Our workers and the peers'. A peer that fails or is wrong is named, and left out."""
    expected = Worker(processes["reference"], workload.reference, workload, options.threads).result
    ours, peers = [], []
    for engine in (*workload.ours, *workload.peers):
        is_ours, name = engine in workload.ours, engine.__name__
        if engine is not workload.ours[0] and options.engines and name not in options.engines:
            continue
        try:
            worker = Worker(processes[name], engine, workload, options.threads)
            # Every engine is held to the tolerance of the type that we return.
            dtype = (ours[0] if ours else worker).result.dtype
            error = relative_error(worker.result, expected)
            if not error <= TOLERANCES.get(dtype.name, 0):
                raise ArithmeticError(f"its relative error is {error:.1e}")
            (ours if is_ours else peers).append(worker)
        except Exception as problem:
            if is_ours:
                raise
            print(f"    {name} is left out: {str(problem).strip().splitlines()[0][:100]}")
    return ours, peers


def run_rounds(workers, workload, options):
    """Returns the multiply-add peak, and how fast its bytes can be read, between the turns."""
    peaks, bandwidths = [], []
    target, size = ts.Target(features=workload.features), _bytes_moved(workload, workers[0].result)
    for _ in range(options.rounds):
        with suspended(workers):
            peaks.append(measure_peak(target, options.threads, 2) if workload.operations else 0)
            bandwidths.append(measure_bandwidth(size, options.threads, 2))
        take_turns(workers, options.seconds)
    return median(peaks), median(bandwidths)


def race(name, workload, processes, options):
    """Prints the times. Returns the best peer's over ours, and each other way's over ours."""
    ours, peers = prepare(workload, processes, options)
    peak, bandwidth = run_rounds(ours + peers, workload, options)
    first, *others = ours
    own = median(first.times)
    ratios = {worker.name: median(worker.times) / own for worker in others + peers}
    arrays = [*workload.inputs.values(), *workload.weights]
    shares = {"peak": workload.operations / own / peak if peak else 0}
    about = f"cold {first.cold:.1f} s"
    if workload.kernel:
        about = " ".join("x".join(map(str, array.shape)) for array in arrays)
        shares["peak"] *= max(arrays[0].itemsize // 4, 1)
        shares["bandwidth"] = _bytes_moved(workload, first.result) / own / bandwidth
    limit = max(shares, key=shares.get)
    rate = f"{shares[limit]:.0%} of {limit}"
    found = {worker.name: ratios[worker.name] for worker in others}
    if peers:
        found = {"best peer": min(ratios[worker.name] for worker in peers), **found}
    best = f"{found['best peer']:.2f}x" if peers else ""
    print(f"{name:20}{best:>7}{1e3 * own:11.4f} ms {rate:>18}  {about}")
    for side in filter(None, (peers, others)):
        print("   ", "  ".join(f"{x.name} {ratios[x.name]:.2f}" for x in side), flush=True)
    return found


def summarize(group, results):
    by_engine = defaultdict(dict)
    for name, ratios in results.items():
        for engine, ratio in ratios.items():
            by_engine[engine][name] = ratio
    for engine, ratios in by_engine.items():
        worst = (min if engine == "best peer" else max)(ratios, key=ratios.get)
        mean = geometric_mean(ratios.values())
        print(
            f"== {group}, {engine}: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})"
        )


class Processes(dict):
    """One for each engine, made when it is first needed."""

    def __init__(self, stack):
        self.stack = stack

    def __missing__(self, name):
        self[name] = self.stack.enter_context(new_process())
        return self[name]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = f"a group ({', '.join(groups(0))}), a workload, or a pattern such as 'conv*'"
    parser.add_argument("names", nargs="*", default=["*"], help=names)
    parser.add_argument("--seed", type=int, default=0, help="draws the kernels' sizes")
    parser.add_argument("--engines", type=lambda text: text.split(","), help="only these, by name")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--models", type=Path, default=Path(".models"), help="keeps the exports")
    return parser.parse_args()


def main():
    options = parse_options()
    # The workers inherit these. Where the first two are set, they hold NumPy to slow kernels.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(options.threads)
    options.models.mkdir(exist_ok=True)
    chosen = {
        (group, name): make
        for group, members in groups(options.seed).items()
        for name, make in members.items()
        if any(pattern == group or fnmatch(name, pattern) for pattern in options.names)
    }
    if not chosen:
        sys.exit(f"no workload matches {' '.join(options.names)}")

    print(f"{ts.Target().llvm_cpu}, {options.threads} threads. Each ratio is a time over ours.")
    results = defaultdict(dict)
    with ExitStack() as stack:
        processes = Processes(stack)
        for (group, name), make in chosen.items():
            workload = processes["reference"].submit(make, options.models).result()
            results[group][name] = race(name, workload, processes, options)
            if workload.kernel is None:
                # So that each model's cold start is in a new process.
                stack.close()
                processes.clear()
    for group, each in results.items():
        summarize(group, each)


if __name__ == "__main__":
    main()
