import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.guarded import call_guarded
from tensmith.loops.passes.work import instruction_count


def softmax(rows, columns):
    X = ts.placeholder((rows, columns), name="X")
    k = ts.reduce_axis(columns)
    top = ts.compute((rows,), lambda i: ts.max(X[i, k], k), name="top")
    E = ts.compute(X.shape, lambda i, j: ts.exp(X[i, j] - top[i]), name="E")
    total = ts.compute((rows,), lambda i: ts.sum(E[i, k], k), name="total")
    return X, ts.compute(X.shape, lambda i, j: E[i, j] / total[i], name="Y")


def test_reductions_that_share_rows_make_one_pass():
    X, Y = softmax(ts.dim("m"), ts.dim("n"))
    assert ts.lower(ts.auto_schedule([Y]), [X, Y]).temporaries == ()
    module = ts.compile([X, Y])
    for shape in [(1, 1), (3, 31), (500, 33), (2, 100_003)]:
        x = 5 * normal(*shape)
        want = np.exp(x.astype(np.float64))
        assert_close(*call_guarded(module, [x], [x]), want / want.sum(1, keepdims=True))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_reduction_over_any_axes(axes, symbolic):
    x = normal(70, 9, 131)
    shape = [ts.dim(name) for name in "abc"] if symbolic else x.shape
    X = ts.placeholder(shape)
    over = {axis: ts.reduce_axis(shape[axis]) for axis in axes}

    def element(*kept):
        rest = iter(kept)
        return ts.sum(
            X[*(over[a] if a in over else next(rest) for a in range(3))], [*over.values()]
        )

    Y = ts.compute([size for axis, size in enumerate(shape) if axis not in axes], element)
    want = np.asarray(x.sum(axes, dtype=np.float64))
    assert_close(*call_guarded(ts.compile([X, Y]), [x], [want.astype(np.float32)]), want)


def test_a_stencil_with_a_guarded_border_and_a_transposed_input():
    m, n = ts.dim("m"), ts.dim("n")
    X, T = ts.placeholder((m, n)), ts.placeholder((n, m))

    def at(i, j):
        return ts.where((i >= 0) & (i < m) & (j >= 0) & (j < n), X[i, j], 0)

    Y = ts.compute((m, n), lambda i, j: at(i - 1, j) + at(i, j + 1) + at(i, j - 1) + T[j, i])
    module = ts.compile([X, T, Y])
    for shape in [(1, 1), (5, 33), (3, 5000)]:
        x, t = normal(*shape), normal(*shape[::-1])
        p = np.pad(x, 1)
        for at_end in (True, False):
            got = call_guarded(module, [x, t], [x], at_end)
            assert_close(*got, p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] + t.T)


def test_a_row_of_one_element_is_normalised():
    n, k, one = ts.dim("n"), ts.reduce_axis(5), ts.reduce_axis(1)
    X = ts.placeholder((n, 5))
    column = ts.compute((n, 1), lambda i, j: ts.sum(X[i, k], k))
    Y = ts.compute((n, 1), lambda i, j: 3 * column[i, j] - ts.max(column[i, one], one))
    x = normal(70, 5)
    assert_close(ts.compile([X, Y])(x), 2 * x.sum(1, keepdims=True))


@pytest.mark.parametrize("features", ["", "-avx512f"])
@pytest.mark.parametrize(("length", "dtype"), [(5, "f4"), (23, "f4"), (100, "f8"), (40, "i2")])
def test_short_rows_are_folded_together(length, dtype, features):
    X, k = ts.placeholder((ts.dim("n"), length), dtype), ts.reduce_axis(length)
    top = ts.compute(X.shape[:1], lambda i: ts.max(X[i, k], k))
    where = ts.compute(X.shape[:1], lambda i: ts.argmin(X[i, k], k))
    module = ts.compile([X, top, where], target=ts.Target(features=features))
    for rows in (1, 8, 61):
        x = (9 * normal(rows, length)).astype(dtype)
        x[::3, length // 2] = np.nan if dtype != "i2" else -32768
        want = [x.max(1), x.argmin(1)]
        for at_end in (True, False):
            np.testing.assert_equal(list(call_guarded(module, [x], want, at_end)), want)


def test_a_few_long_rows_of_attention_take_linear_work():
    """The last product is cut into pieces for the threads, and each needs the whole row's total."""

    def work(length):
        (X, Y), V, k = softmax(36, length), ts.placeholder((length, 8)), ts.reduce_axis(length)
        P = ts.compute(Y.shape, lambda i, j: ts.tanh(Y[i, j]))
        Z = ts.compute((36, 8), lambda i, j: ts.sum(P[i, k] * V[k, j], k))
        return instruction_count(ts.lower(ts.auto_schedule([Z]), [X, V, Z]).body).high

    assert work(1 << 20) < 20 * work(1 << 16)
