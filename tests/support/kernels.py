"""Kernels that many tests need."""

import tensmith as ts


def matmul(rows, depth, columns, dtype="float32"):
    A = ts.placeholder((rows, depth), dtype, name="A")
    B = ts.placeholder((depth, columns), dtype, name="B")
    k = ts.reduce_axis(depth, name="k")
    C = ts.compute((rows, columns), lambda i, j: ts.sum(A[i, k] * B[k, j], axis=k), name="C")
    return A, B, C


def counting(**options):
    """`f(x, n)` adds 1 to `x`, `n` times over, in a native loop."""
    return ts.jit(lambda x, n: ts.fori_loop(0, n, lambda _, x: x + 1, x), **options)
