"""Measures the resident memory that BERT takes to compile and to run, on Linux.

python -m benchmarks.memory [--models FOLDER]
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.worker import new_process
from benchmarks.workloads import bert

CALLS = 5


def _peak():
    """The most bytes that this process has held since the last time of asking."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(status["VmHWM"].split()[0])


def _compile_and_run(workload, saved):
    import tensmith as ts

    module = ts.compile(workload.model)
    compiling = _peak()
    for _ in range(CALLS):
        module(**workload.inputs)
    running = _peak()
    module.save(saved)
    return {"compiling": compiling, "running": running}


def _load_and_run(workload, saved):
    import tensmith as ts

    module = ts.load(saved)
    for _ in range(CALLS):
        module(**workload.inputs)
    return {"loading and running": _peak()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--models", type=Path, default=Path(".models"), help="keeps the exports")
    os.environ["TENSMITH_CACHE_MB"] = "0"
    with new_process() as process:
        workload = process.submit(bert, parser.parse_args().models).result()
    files = workload.model.parent.glob(f"{workload.model.name}*")
    weights = sum(path.stat().st_size for path in files)
    print(f"The weights take {weights / 1e6:.0f} MB.")
    with tempfile.TemporaryDirectory() as folder:
        for measure in (_compile_and_run, _load_and_run):
            with new_process() as process:
                peaks = process.submit(measure, workload, Path(folder, "bert.tsm")).result()
            for what, size in peaks.items():
                print(f"{what:20}{size / 1e6:6.0f} MB, {size / weights:.2f} times the weights")


if __name__ == "__main__":
    main()
