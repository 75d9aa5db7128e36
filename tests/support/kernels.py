"""Kernels that many tests need."""

import tensmith as ts


def matmul(rows, depth, columns, dtype="float32"):
    A = ts.placeholder((rows, depth), dtype, name="A")
    B = ts.placeholder((depth, columns), dtype, name="B")
    k = ts.reduce_axis(depth, name="k")
    C = ts.compute((rows, columns), lambda i, j: ts.sum(A[i, k] * B[k, j], axis=k), name="C")
    return A, B, C
