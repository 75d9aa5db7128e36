"""Shows resident memory and open files over a million calls, and over a thousand modules.

python -m benchmarks.leaks [calls] [modules] [saved] [jit]
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensmith as ts
from benchmarks.worker import new_process
from tensmith import demo

READINGS = 5


def _encoder():
    return demo.encoder_in_onnx(demo.random_layers()[:1])


def _product(number):
    """No two are alike, and each has a megabyte of weights."""
    A, k = ts.placeholder((ts.dim("n"), 256), name="A"), ts.reduce_axis(256)
    B = ts.constant(np.full((256, 1000 + number), number, "f"))
    return [A, ts.compute((A.shape[0], B.shape[1]), lambda i, j: ts.sum(A[i, k] * B[k, j], k))]


def calls():
    """Of more shapes than are remembered, with results that depend on data, and some that fail."""
    n, m = ts.dim("n"), ts.dim("m")
    table, ids = ts.placeholder((m,), name="table"), ts.placeholder((n,), "int64", name="ids")
    pick = ts.compile([table, ids, ts.compute((n,), lambda i: table[ids[i]])])
    positives = ts.jit(lambda x: np.cumsum(x)[x > 0])
    x, places = np.ones(20_000, "f"), np.arange(20_000)

    def step(number):
        size = 2 + number * 7919 % (20_000 if number % 10 == 0 else 50)
        with contextlib.suppress(ts.BoundsError):
            pick(x[: size - (number % 100 == 0) * 2], places[: size - 1])
        positives(x[:size])

    return step, 500_000


def modules():
    return lambda number: ts.compile(_product(number))(np.ones((50, 256), "f")), 1000


def saved():
    model, x = ts.compile(_encoder()), np.ones((1, 50, demo.WIDTH), "f")
    folder = tempfile.TemporaryDirectory()
    model.save(f"{folder.name}/model.tsm")
    return lambda _: ts.load(f"{folder.name}/model.tsm")(x), 1000


def jit():
    def step(number):
        scale = np.full(250_000, number, "f")
        ts.jit(lambda x: (x * scale).sum() + number)(scale)

    return step, 1000


def _readings(make):
    step, count = make()
    for number in range(count):
        step(number)
        if (number + 1) % (count // READINGS) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            size, files = pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))
            print(f"{size / 1e6:7.1f} MB {files:2} files", end="", flush=True)
    print(flush=True)


def main():
    os.environ["TENSMITH_CACHE_MB"] = "0"
    for make in (calls, modules, saved, jit):
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{make.__name__:8}", end="", flush=True)
            with new_process() as process:
                process.submit(_readings, make).result()


if __name__ == "__main__":
    main()
