"""What `ts.tune` gains, measured afresh on the whole call, in turns with the untuned code.

python -m benchmarks.tuning [--seconds 60] [--seed 0] [--diff] [KERNEL or MODEL.onnx ...]
"""

import argparse
import difflib
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import tensmith as ts
from benchmarks import workloads
from benchmarks.kernels import GROUPS
from tensmith.autoschedule.wins import Wins
from tensmith.cli.arrays import completed
from tensmith.cli.bench import take_turns

KERNELS = {name: kernel for group in GROUPS.values() for name, kernel in group.items()}
DEFAULT = ["odd", "few-rows", "conv-3x3", "attention", "layer-norm"]
UNTUNED = ts.Target(reviser=Wins({}))


def prepare(name, seed, folder):
    """What to tune, the same compiled with no wins, its inputs, and a title."""
    if name.endswith(".onnx"):
        plain = ts.compile(name, target=UNTUNED)
        return name, plain, list(completed({}, plain.inputs, {}, {}).values()), Path(name).name
    workload = workloads.kernel(folder, name, KERNELS[name], seed)
    inputs = list(workload.inputs.values())
    shapes = ("x".join(map(str, array.shape)) for array in (*inputs, *workload.weights))
    plain = ts.compile(workload.model, target=UNTUNED)
    return workload.model, plain, inputs, f"{name} {' '.join(shapes)}"


def print_differences(plain, result, inputs):
    automatic = [kernel.schedule for kernel in plain.profile(*inputs).kernels]
    for kernel in (x for x in result.kernels if x.speedup > 1):
        new = str(kernel.schedule).splitlines()
        old = max((x.splitlines() for x in automatic), key=lambda x: len({*x} & {*new}))
        print(f"  {kernel.name} -> {kernel.result}: {kernel.speedup:.2f}x")
        print(
            "\n".join(f"    {x}" for x in difflib.unified_diff(old, new, n=0) if x[1] not in "+-@")
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="draws the kernels' sizes")
    parser.add_argument("--diff", action="store_true", help="show how each win differs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TENSMITH_CACHE_DIR=folder, TENSMITH_CACHE_MB="1024")
        for name in options.names:
            source, plain, inputs, title = prepare(name, options.seed, folder)
            result = ts.tune(source, options.seconds, inputs=inputs)
            calls = {"before": partial(plain, *inputs), "after": partial(result.module, *inputs)}
            before, after = map(statistics.median, take_turns(calls, 0.6).values())
            tried, wrong, crashed = (
                sum(getattr(x, count) for x in result.kernels)
                for count in ("tried", "wrong", "crashed")
            )
            print(
                f"{title}: {tried} tried, {wrong} wrong, {crashed} crashed; claims "
                f"{result.speedup:.2f}x; {1e3 * before:.3f} to {1e3 * after:.3f} ms, "
                f"{before / after:.2f}x",
                flush=True,
            )
            if options.diff:
                print_differences(plain, result, inputs)


if __name__ == "__main__":
    main()
