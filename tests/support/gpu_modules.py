"""Small modules for the tests of the GPU's runtime."""

import numpy as np

import tensmith as ts
from support import normal
from support.models import Model

WEIGHTS = [normal(16, 16, seed=n) / 4 for n in range(4)]


def network(target="cuda", **options):
    m = Model()
    x = m.input("x", ["rows", 16])
    for weight in WEIGHTS:
        x = m.Relu(m.MatMul(x, weight))
    return ts.compile(m.finish(x), target=target, **options)


def expected(x):
    for weight in WEIGHTS:
        x = np.maximum(x @ weight, 0)
    return x


def shifted(target="cuda"):
    X = ts.placeholder((ts.dim("n"),), name="X")
    return ts.compile([X, ts.compute(X.shape, lambda i: X[X.shape[0] - 1 - i] + 1)], target=target)


def lookup(target="cuda"):
    T, K = ts.placeholder((ts.dim("m"), 8), name="T"), ts.placeholder((ts.dim("n"),), "int32")
    return ts.compile([T, K, ts.compute((K.shape[0], 8), lambda i, j: T[K[i], j])], target=target)
