"""Transposes, stencils and strided reads, at sizes round the tiles, against guard pages."""

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.guarded import call_guarded

TARGETS = [ts.Target(), ts.Target(features="-avx512f")]


def check(module, inputs, want):
    for at_end in (True, False):
        (got,) = call_guarded(module, inputs, [want.astype(inputs[0].dtype)], at_end)
        assert_close(got, want)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_a_transpose_with_work_on_both_sides(target, dtype):
    m, n = ts.dim("m"), ts.dim("n")
    X, Y = ts.placeholder((m, n), dtype), ts.placeholder((n, m), dtype)
    module = ts.compile([X, Y, ts.compute((n, m), lambda i, j: X[j, i] + Y[i, j])], target=target)
    for shape in [(1, 1), (15, 16), (16, 17), (64, 65), (130, 67)]:
        x, y = ((9 * normal(*each)).astype(dtype) for each in (shape, shape[::-1]))
        check(module, [x, y], x.T + y)


@pytest.mark.parametrize("stride", [-3, -1, 2, 3, 8, 9])
def test_a_strided_read_stays_inside_its_array(stride):
    x = normal(63 * abs(stride) + 1)
    X, first = ts.placeholder(x.shape), len(x) - 1 if stride < 0 else 0
    check(ts.compile([X, ts.compute(64, lambda i: X[first + stride * i])]), [x], x[::stride])


@pytest.mark.parametrize("step", [1, 2])
def test_a_chain_of_stencils_is_one_pass(step):
    m, n = ts.dim("m"), ts.dim("n")
    X = ts.placeholder((step * m + 3, n + 2))
    H = ts.compute((X.shape[0], n), lambda i, j: ts.tanh(X[i, j] + X[i, j + 2]))
    V = ts.compute((m, n), lambda i, j: H[step * i, j] - H[step * i + 3, j])
    assert not ts.lower(ts.auto_schedule([V]), [X, V]).temporaries
    module = ts.compile([X, V])
    for rows, columns in [(1, 1), (31, 33), (32, 5), (100, 700)]:
        x = normal(step * rows + 3, columns + 2)
        h = np.tanh(x[:, :-2] + x[:, 2:].astype(np.float64))
        check(module, [x], h[:-3:step] - h[3::step])


@pytest.mark.parametrize("shape", [(1000, 3), (333, 10), (17, 700), (3, 300_000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_along_either_axis_of_any_shape(shape, axis):
    X, k = ts.placeholder(shape), ts.reduce_axis(shape[axis])

    def along(tensor, other):
        return tensor[(k, other) if axis == 0 else (other, k)]

    M = ts.compute(shape[1 - axis], lambda i: ts.max(along(X, i), k))
    E = ts.compute(shape, lambda *at: ts.exp(X[at] - M[at[1 - axis]]))
    S = ts.compute(shape[1 - axis], lambda i: ts.sum(along(E, i), k))
    Y = ts.compute(shape, lambda *at: E[at] / S[at[1 - axis]])
    x = normal(*shape)
    weights = np.exp(x.astype(np.float64))
    check(ts.compile([X, Y]), [x], weights / weights.sum(axis, keepdims=True))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("turned", [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("depth", "columns"), [(70, 90), (3000, 130), (9000, 20)])
def test_a_product_of_transposed_operands(target, turned, depth, columns):
    n, k = ts.dim("n"), ts.reduce_axis(depth)
    left, right = (-1 if each else 1 for each in turned)
    A, B = ts.placeholder((n, depth)[::left]), ts.placeholder((depth, columns)[::right])
    C = ts.compute((n, columns), lambda i, j: ts.sum(A[(i, k)[::left]] * B[(k, j)[::right]], k))
    module = ts.compile([A, B, C], target=target)
    for rows in (1, 2, 13, 290):
        a, b = normal(rows, depth), normal(depth, columns)
        given = [np.ascontiguousarray(x.T) if t else x for x, t in zip((a, b), turned, strict=True)]
        check(module, given, a.astype(np.float64) @ b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [1, 5, 15])
def test_a_strided_read_in_a_partial_vector_stays_inside_its_array(target, rows):
    X = ts.placeholder((rows, 4))
    Y = ts.compute((rows,), lambda i: X[i, 0] + X[i, 1] + X[i, 2])
    schedule = ts.Schedule([Y])
    schedule[Y].vectorize(*schedule[Y].axes, 16)
    x = normal(rows, 4)
    check(ts.compile([X, Y], schedule=schedule, target=target), [x], x[:, :3].sum(1))
