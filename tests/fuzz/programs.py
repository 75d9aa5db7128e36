"""Random pipelines of matrices. Each stage is written for Tensmith and for NumPy.

Stages hand on int32, whose arithmetic is exact in any order, so results must match to the bit.
"""

import numpy as np

import tensmith as ts
from fuzz import picker
from fuzz.expressions import DTYPES, astype, awkward_values, random_expression

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 17]
# Composes maps x -> a * x + b, so it is associative but does not commute.
COMPOSE = ts.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0), name="compose")
BOTH = ts.reducer(lambda a, b: (a[0] + b[0], a[1] ^ b[1]), (0, 0), commutes=True, name="both")


class Program:
    """`stages` holds (tensor, expected array). Each matrix's two sizes are among `sizes`."""

    def __init__(self, random):
        self.random = random
        self.pick = picker(self.random)
        self.sizes = []
        for name in "mn":
            size = self.pick(SIZES)
            symbolic = random.random() < 0.4
            self.sizes.append((ts.dim(name) if symbolic else size, size))
        self.inputs, self.stages = [], []
        self.stages.append(self.input(*self.sizes, np.dtype("int32")))
        kinds = [
            self.pointwise, self.pointwise, self.stencil, self.stencil, self.shuffle, self.product,
            self.product, self.rows, self.tuples, self.triangle, self.scan, self.scatter,
            self.gather, self.bytes, self.convolve, self.resample,
        ]  # fmt: skip
        with np.errstate(all="ignore"):
            for _ in range(random.integers(1, 4)):
                self.stages.append(
                    self.pick(kinds)(*self.pick(self.stages[-2:] + self.stages[-1:]))
                )
        self.outputs = [self.stages[-1], *(x for x in self.stages[1:-1] if random.random() < 0.3)]

    def input(self, rows, columns, dtype):
        tensor = ts.placeholder((rows[0], columns[0]), dtype, name=f"in{len(self.inputs)}")
        self.inputs.append((tensor, awkward_values(self.random, dtype, (rows[1], columns[1]))))
        return self.inputs[-1]

    def compute(self, shape, element):
        return ts.compute(shape, element, name=f"t{len(self.stages)}")

    def pointwise(self, X, x):
        Y, y = self.input(*zip(X.shape, x.shape, strict=True), self.pick(DTYPES))
        result = []

        def element(i, j):
            leaves = [
                (X[i, j], x),
                ((i - j).astype("int16"), np.subtract(*np.indices(x.shape, "i2"))),
            ]
            value, expected = random_expression(self.random, [*leaves, (Y[i, j], y)], 4)
            result.append(astype(expected, "int32") + x)
            return value.astype("int32") + X[i, j]

        return self.compute(X.shape, element), result[0]

    def stencil(self, X, x):
        mode = self.pick(["constant", "edge", "reflect", "symmetric", "wrap"])
        P, p = ts.pad(X, ((2, 1), (1, 2)), mode), np.pad(x, ((2, 1), (1, 2)), mode)
        taps, (m, n) = self.random.integers(0, 4, (3, 2)).tolist(), x.shape
        tensor = self.compute(X.shape, lambda i, j: sum(P[i + a, j + b] for a, b in taps))
        return tensor, sum(p[a : a + m, b : b + n] for a, b in taps)

    def convolve(self, X, x):
        """In floats, on numbers so small that every order of adding gives the same sum."""
        dtype, (m, n) = self.pick(DTYPES[-4:]), x.shape
        W, w = self.input((3, 3), (2, 2), np.dtype("int8"))
        P, p = ts.pad(X, ((1, 1), (2, 0))), np.pad(x, ((1, 1), (2, 0)))
        r, c = ts.reduce_axis(3, "r"), ts.reduce_axis(2, "c")

        def element(i, j):
            term = (P[i + r, j + 2 * c] % 5).astype(dtype) * (W[r, c] % 4).astype(dtype)
            return ts.sum(term, (r, c)).astype("int32") + X[i, j]

        terms = (p[a : a + m, 2 * b :][:, :n] % 5 * (w[a, b] % 4) for a, b in np.ndindex(3, 2))
        return self.compute(X.shape, element), sum(terms) + x

    def resample(self, X, x):
        (m, n), step = X.shape, self.pick([2, 3])
        small = self.compute(((m + step - 1) // step, n), lambda i, j: X[step * i, j] + 1)

        def element(i, j):
            return small[i // step, j] - small[ts.maximum(i - 1, 0) // step, n - 1 - j // 2]

        (i, j), rows = np.indices(x.shape), x[::step]
        expected = rows[i // step, j] - rows[np.maximum(i - 1, 0) // step, -1 - j // 2]
        return self.compute(X.shape, element), expected

    def shuffle(self, X, x):
        scale, shift, divisor = self.random.integers(1, 6, 3).tolist()
        index = self.pick([
            lambda i, j, m, n: (j, i),
            lambda i, j, m, n: (m - 1 - j, i // divisor),
            lambda i, j, m, n: ((i * scale + j + shift) % m, i),
            lambda i, j, m, n: ((i * m + j) // n, (i * m + j) % n),
        ])  # fmt: skip
        tensor = self.compute(X.shape[::-1], lambda i, j: X[index(i, j, *X.shape)])
        return tensor, x[index(*np.indices(x.shape[::-1]), *x.shape)]

    def product(self, X, x, dtype="int32"):
        W, w = self.input((X.shape[1], x.shape[1]), self.pick(self.sizes), np.dtype(dtype))
        if not any(isinstance(size, type(ts.dim("n"))) for size in W.shape) and self.pick([0, 1]):
            W = ts.constant(self.inputs.pop()[1], name="weights")
        k = ts.reduce_axis(X.shape[1])
        narrow = "uint8" if dtype == "int8" else "int32"

        def element(i, j):
            return ts.sum(
                X[i, k].astype(narrow).astype("int32") * W[k, j].astype("int32"), k, "int32"
            )

        return self.compute((X.shape[0], W.shape[1]), element), x.astype(narrow).astype("int32") @ w

    def bytes(self, X, x):
        return self.product(X, x, "int8")

    def rows(self, X, x):
        name, axes = self.pick(["max", "argmin", "sum"]), self.pick([(0,), (1,), (0, 1)])
        r, c = (ts.reduce_axis(size, name) for size, name in zip(X.shape, "rc", strict=True))

        def reduced(*kept):
            index = {(0,): (r, *kept), (1,): (*kept, c)}.get(axes, (r, c))
            return getattr(ts, name)(X[index], [(r, c)[axis] for axis in axes]).astype("int32")

        R = self.compute([size for axis, size in enumerate(X.shape) if axis not in axes], reduced)
        expected = getattr(x, name)(axes[0] if len(axes) == 1 else None, keepdims=True)
        kept = [axis for axis in (0, 1) if axis not in axes]
        tensor = self.compute(X.shape, lambda *at: X[at] - R[tuple(at[axis] for axis in kept)])
        return tensor, x - expected.astype("int32")

    def tuples(self, X, x):
        k, reducer = ts.reduce_axis(X.shape[1]), self.pick([COMPOSE, BOTH])
        A, B = self.compute(X.shape[:1], lambda i: reducer((X[i, k] | 1, X[i, k]), k))
        a, b = (x | 1).sum(1, "int32"), np.bitwise_xor.reduce(x, 1)
        if reducer is COMPOSE:
            a, b = (x | 1).prod(1, "int32"), np.zeros(len(x), "int32")
            for column in x.T:
                b = b * (column | 1) + column
        return self.compute(X.shape, lambda i, j: A[i] * X[i, j] + B[i]), (a * x.T + b).T

    def triangle(self, X, x):
        n, back = x.shape[1], self.pick([1, 3, 99])

        def element(i, j):
            k = ts.reduce_axis((ts.maximum(j - back, 0), j))
            return ts.sum(X[i, k], k, "int32")

        sums = [x[:, max(j - back, 0) : j].sum(1, "int32") for j in range(n)]
        return self.compute(X.shape, element), np.stack(sums, 1)

    def scan(self, X, x):
        k, n = ts.reduce_axis(X.shape[1]), X.shape[1]
        ours, theirs = self.pick([
            (lambda last, j: last[j], lambda last: last),
            (lambda last, j: last[n - 1 - j], lambda last: last[::-1]),
            (lambda last, j: ts.sum(last[k], k, "int32"), lambda last: last.sum(dtype="int32")),
        ])  # fmt: skip
        tensor = ts.scan(X.shape, lambda last, t, j: 3 * ours(last, j) + X[t, j], np.int32(5))
        rows = [np.full(x.shape[1], 5, "int32")]
        for row in x:
            rows.append(3 * theirs(rows[-1]) + row)
        return tensor, np.stack(rows[1:])

    def scatter(self, X, x):
        r, c = (ts.reduce_axis(size, name) for size, name in zip(X.shape, "rc", strict=True))
        (rows, columns), m, n = np.indices(x.shape), *X.shape
        ours, theirs = self.pick([
            ((r, X[r, c] % n), (rows, x % x.shape[1])),
            ((X[r, 0] % m, c), (x[:, :1] % len(x), columns)),
            ((X[r, c] % m, r % n), (x % len(x), rows % x.shape[1])),
        ])  # fmt: skip
        expected = np.zeros_like(x)
        np.add.at(expected, theirs, x)
        return ts.scatter(X.shape, ours, X[r, c], (r, c)), expected

    def gather(self, X, x):
        def element(i, j):
            wanted = X[i, j] % (2 * X.shape[0])
            return ts.where(wanted < X.shape[0], X[wanted, j], -1)

        padded = np.concatenate([x, np.full_like(x, -1)])
        return self.compute(X.shape, element), np.take_along_axis(padded, x % (2 * len(x)), 0)
