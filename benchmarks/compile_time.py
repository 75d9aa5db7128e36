"""Times lowering and compiling small kernels: `python -m benchmarks.compile_time`.

Each figure runs from the tensor expression to a module that can be called, and includes choosing
the schedule. No cache is used. The exit status is 1 if a median is over its budget.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time

import tensmith as ts


def gelu_of_a_sum(size):
    X, bias = ts.placeholder((ts.dim("n"), size)), ts.placeholder((size,))
    Y = ts.compute(X.shape, lambda i, j: X[i, j] + bias[j])
    Z = ts.compute(X.shape, lambda i, j: 0.5 * Y[i, j] * (1 + ts.erf(Y[i, j] * 2**-0.5)))
    return [X, bias, Z], None


def softmax(size):
    X, k = ts.placeholder((ts.dim("n"), size)), ts.reduce_axis(size)
    top = ts.compute(X.shape[:1], lambda i: ts.max(X[i, k], k))
    E = ts.compute(X.shape, lambda i, j: ts.exp(X[i, j] - top[i]))
    total = ts.compute(X.shape[:1], lambda i: ts.sum(E[i, k], k))
    return [X, ts.compute(X.shape, lambda i, j: E[i, j] / total[i])], None


def layer_norm(size):
    X, k = ts.placeholder((ts.dim("n"), size)), ts.reduce_axis(size)
    scale, shift = ts.placeholder((size,)), ts.placeholder((size,))
    mean = ts.compute(X.shape[:1], lambda i: ts.sum(X[i, k], k) / size)
    D = ts.compute(X.shape, lambda i, j: X[i, j] - mean[i])
    spread = ts.compute(X.shape[:1], lambda i: ts.sqrt(ts.sum(D[i, k] ** 2, k) / size + 1e-5))
    Y = ts.compute(X.shape, lambda i, j: D[i, j] / spread[i] * scale[j] + shift[j])
    return [X, scale, shift, Y], None


def matmul(size, rows=None):
    rows = size if rows is None else rows
    A, B, k = ts.placeholder((rows, size)), ts.placeholder((size, size)), ts.reduce_axis(size)
    return [A, B, ts.compute(A.shape, lambda i, j: ts.sum(A[i, k] * B[k, j], k))], None


def matmul_of_any_height(size):
    return matmul(size, ts.dim("n"))


def matmul_tiled_by_hand(size):
    (A, B, C), _ = matmul(size)
    s = ts.Schedule([C])
    tile = s[C].cache_write("local")
    io, jo, _, ji = s[C].tile(*s[C].axes, 6, 64)
    s[C].parallel(s[C].fuse(io, jo))
    s[C].vectorize(ji, 16)
    s[tile].compute_at(C, s[C].loops[0])
    i, j = s[tile].axes
    s[tile].reorder(*s[tile].reduce_axes, i, j)
    s[tile].unroll(i)
    s[tile].unroll(s[tile].vectorize(j, 16))
    return [A, B, C], s


BUDGETS = {
    gelu_of_a_sum: 0.1,
    softmax: 0.1,
    layer_norm: 0.1,
    matmul: 0.3,
    matmul_of_any_height: 0.3,
    matmul_tiled_by_hand: 0.3,
}


def seconds_to_compile(kernel, size):
    start = time.perf_counter()
    arguments, schedule = kernel(size)
    ts.compile(arguments, schedule=schedule)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    # A new size for each run, so that none can reuse another's work. Most leave a tail.
    sizes = [768 + 40 * run for run in range(parser.parse_args().runs)]
    print(f"a process's first compile: {seconds_to_compile(gelu_of_a_sum, 512):.3f} s\n")
    print("| kernel | median, s | slowest, s | budget, s |\n| --- | --- | --- | --- |")
    missed = False
    for kernel, budget in BUDGETS.items():
        times = [seconds_to_compile(kernel, size) for size in sizes]
        median, name = statistics.median(times), kernel.__name__.replace("_", " ")
        print(f"| {name} | {median:.3f} | {max(times):.3f} | {budget} |")
        missed |= median > budget
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TENSMITH_CACHE_DIR"] = empty
        sys.exit(main())
