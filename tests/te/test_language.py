"""Scalars, tuples, reducers, scans, gathers, scatters and C functions."""

import ctypes
import ctypes.util
import math

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.schedules import check_kernel, loops_of
from tensmith.loops.walk import loads_of


def check_all_ways(arguments, inputs, expected, *recipes):
    """Under the automatic schedule, plain loops, and each recipe."""
    check_kernel(arguments, inputs, expected)
    for recipe in (lambda s: None, *recipes):
        s = ts.Schedule(arguments[len(inputs) :])
        recipe(s)
        check_kernel(arguments, inputs, expected, s)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_scalar_arguments_take_python_and_numpy_numbers(target):
    X = ts.placeholder((ts.dim("n"),), name="x")
    scale, shift, flip = map(ts.scalar, ["float16", "int8", "bool"], ["scale", "shift", "flip"])
    Y = ts.compute(X.shape, lambda i: ts.where(flip, -X[i], X[i]) * scale + shift)
    module, x = ts.compile([scale, X, Y, shift, flip], target=target), normal(21)
    np.testing.assert_array_equal(module(0.5, x, -3, True), -x * 0.5 - 3)
    np.testing.assert_array_equal(module(2, x, flip=False, shift=np.int8(1)), x * 2 + 1)
    for shift in (128, 1.0):
        with pytest.raises(ts.ArgumentError, match="shift: expected dtype int8"):
            module(0.5, x, shift, True)


def test_several_outputs_of_different_shapes_that_read_each_other():
    X, unused = ts.placeholder((5, 9)), ts.placeholder((2,), "int8")
    k = ts.reduce_axis(9)
    A, B = ts.compute((5, 9), lambda i, j: (X[i, j] * 2, X[i, j] > 0))
    C = ts.compute((5,), lambda i: ts.sum(A[i, k], k))
    D = ts.compute((), lambda: C[0] + C[4])
    x = normal(5, 9)
    expected = (2 * x[::4].sum(), x * 2, x > 0, 2 * x.sum(1))
    check_all_ways([X, unused, D, A, B, C], [x, np.zeros(2, np.int8)], expected)


def in_vectors(tensor):
    return lambda s: s[tensor].vectorize(s[tensor].reduce_axes[-1], 8)


def in_threads(tensor):
    def recipe(s):
        partial = s[tensor].rfactor(s[tensor].split(s[tensor].reduce_axes[0], 5)[0])
        stage = s[partial[0] if isinstance(partial, tuple) else partial]
        stage.parallel(stage.axes[0])

    return recipe


def test_a_users_argmax_over_tuples():
    def better(a, b):
        wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        return ts.where(wins, b[0], a[0]), ts.where(wins, b[1], a[1])

    argmax = ts.reducer(better, (-math.inf, 2**62), commutes=True)
    X, k = ts.placeholder((4, ts.dim("n"))), ts.reduce_axis(ts.dim("n"))
    top, at = ts.compute((4,), lambda i: argmax((X[i, k], k), k))
    x = normal(4, 37).round()
    check_all_ways([X, top, at], [x], (x.max(1), x.argmax(1)), in_vectors(top), in_threads(top))


def test_welfords_mean_and_variance_in_one_pass():
    def merge(a, b):
        count, delta = a[0] + b[0], b[1] - a[1]
        share = b[0] / ts.maximum(count, 1)
        return count, a[1] + delta * share, a[2] + b[2] + delta * delta * a[0] * share

    welford = ts.reducer(merge, (0, 0, 0), commutes=True)
    X, k = ts.placeholder((3, 37), "float64"), ts.reduce_axis(37)

    def moments(i):
        count, mean, squares = welford((1.0, X[i, k], 0.0), k)
        return mean, squares / count

    mean, variance = ts.compute((3,), moments)
    # Far enough from 0 that the mean of squares less the square of the mean would be noise.
    x = normal(3, 37, dtype=np.float64) + 1e8
    recipes = in_vectors(mean), in_threads(mean)
    check_all_ways([X, mean, variance], [x], (x.mean(1), x.var(1)), *recipes)
    assert len(loops_of(ts.lower(ts.Schedule([mean, variance]), [X, mean, variance]))) == 2


def test_a_reducer_that_does_not_commute_keeps_its_order():
    last = ts.reducer(lambda a, b: ts.where(b != 0, b, a), 0)
    X, k = ts.placeholder((4, 23), "int32"), ts.reduce_axis(23)
    Y = ts.compute((4,), lambda i: last(X[i, k], k))
    x = np.tril(np.arange(1, 93, dtype=np.int32).reshape(4, 23), 8)
    check_all_ways([X, Y], [x], x.diagonal(8), in_threads(Y))


def test_a_reducer_may_use_scalars_but_no_tensor_or_axis():
    X, cap, k = ts.placeholder((9,), "int32", "X"), ts.scalar("int32", "cap"), ts.reduce_axis(9)
    capped = ts.reducer(lambda a, b: ts.minimum(a + b, cap), np.int32(0), commutes=True)
    Y, x = ts.compute((), lambda: capped(X[k], k)), np.arange(9, dtype=np.int32)
    check_all_ways([X, cap, Y], [x, np.int32(30)], np.int32(30), in_vectors(Y), in_threads(Y))
    with pytest.raises(ts.ArgumentError, match="cap is read, but is not an argument"):
        ts.compile([X, Y])
    for name, extra in (("X", X[0]), ("compute", Y[()]), ("k", k)):
        bad = ts.reducer(lambda a, b, extra=extra: a + b + extra, 0, name="bad")
        with pytest.raises(ts.ArgumentError, match=f"bad uses {name};"):
            bad(X[k], k)
        with pytest.raises(ts.ArgumentError, match=f"bad uses {name};"):
            ts.scatter((9,), k, X[k], k, bad)


def test_a_reducer_cannot_change_its_type():
    mean = ts.reducer(lambda a, b: (a + b) / 2, 0, name="mean")
    k = ts.reduce_axis(3)
    with pytest.raises(ts.ArgumentError, match="mean carries int32, but a step gives float64"):
        mean(ts.placeholder((3,), "int32")[k], k)


@pytest.mark.parametrize(
    "bounds",
    [lambda i, n: (0, i + 1), lambda i, n: (i, n), lambda i, n: (i // 2, i), lambda i, n: (i, 3)],
)
@pytest.mark.parametrize("n", [11, ts.dim("n")], ids=["constant", "symbolic"])
def test_reduction_bounds_may_depend_on_an_outer_axis(bounds, n):
    X = ts.placeholder((n,))

    def element(i):
        k = ts.reduce_axis(bounds(i, n))
        return ts.sum(X[k] * (k - i + 0.5), k)

    Y, x = ts.compute((n,), element), normal(11)
    want = [sum(x[k] * (k - i + 0.5) for k in range(*bounds(i, 11))) for i in range(11)]
    recipes = in_vectors(Y), in_threads(Y), lambda s: s[Y].vectorize(*s[Y].axes, 4)
    check_all_ways([X, Y], [x], np.array(want, np.float32), *recipes)


def test_one_reduction_axis_may_bound_another():
    X, r = ts.placeholder((9, 9)), ts.reduce_axis(9)
    c = ts.reduce_axis(r + 1)
    Y = ts.compute((), lambda: ts.sum(X[r, c], (r, c)))
    check_all_ways(
        [X, Y], [normal(9, 9)], np.tril(normal(9, 9)).sum(), in_vectors(Y), in_threads(Y)
    )


def test_a_guard_is_not_captured_by_an_inner_reduction_over_the_same_axis():
    X, Index, k = ts.placeholder((6,)), ts.placeholder((6,), "int32"), ts.reduce_axis(6)
    Y = ts.compute((6,), lambda i: ts.sum(ts.where(k < i, X[k] - ts.max(X[Index[k]], k), 0), k))
    x = np.arange(6, dtype=np.float32)
    want = np.array([(x[:i] - 5).sum() for i in range(6)])
    check_all_ways([X, Index, Y], [x, x.astype(np.int32)], want)


def test_a_piecewise_function_reads_its_operand_once():
    X = ts.placeholder((9,), name="X")

    def element(i):
        result = 0.0
        for step in range(40):
            result = ts.where(X[i] > step, X[i] * step, result)
        return result

    Y, x = ts.compute((9,), element), np.arange(1, 45, 5, dtype=np.float32)
    assert len(loads_of(Y.body, X)) == 1
    check_kernel([X, Y], [x], x * np.minimum(x - 1, 39))


def test_a_reduction_of_nothing_is_its_identity():
    X, k = ts.placeholder((ts.dim("n"),)), ts.reduce_axis(ts.dim("n"))
    names = ["sum", "prod", "max", "min", "all", "any", "argmax"]
    outputs = ts.compute((), lambda: tuple(getattr(ts, name)(X[k], k) for name in names))
    assert ts.compile([X, *outputs])(normal(0)) == (0, 1, -np.inf, np.inf, True, False, -1)


def test_a_scan_of_rows_is_parallel_across_them():
    X = ts.placeholder((ts.dim("n"), 11))
    Y = ts.scan(X.shape, lambda last, t, j: last[j] + X[t, j], dtype="float32")

    def by_columns(s):
        t, j = s[Y].axes
        columns = s[Y].vectorize(j, 4)
        s[Y].reorder(columns, t)
        s[Y].parallel(columns)

    for rows in (0, 7):
        check_all_ways([X, Y], [normal(rows, 11)], normal(rows, 11).cumsum(0), by_columns)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32"])
def test_a_scan_from_a_python_number_has_the_type_of_a_cumulative_sum(dtype):
    X, x = ts.placeholder((5,), dtype), np.array([100, 0, 120, 90, 1]).astype(dtype)
    Y = ts.scan((5,), lambda last, t: last + X[t])
    np.testing.assert_array_equal(ts.compile([X, Y])(x), x.cumsum(), strict=True)


def test_a_recurrent_layer_from_a_given_state():
    X, W, H = ts.placeholder((ts.dim("n"), 5)), ts.placeholder((5, 5)), ts.placeholder((5,))
    k = ts.reduce_axis(5)
    Y = ts.scan(X.shape, lambda h, t, j: ts.tanh(ts.sum(h[k] * W[k, j], k) + X[t, j]), H)
    x, w, states = normal(4, 5), normal(5, 5), [normal(5)]
    for row in x:
        states.append(np.tanh(states[-1] @ w + row))
    check_all_ways([X, W, H, Y], [x, w, states[0]], np.stack(states[1:]), in_vectors(Y))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64"])
def test_a_gather_by_data(dtype):
    Table, Index = ts.placeholder((ts.dim("n"), 5)), ts.placeholder((11,), dtype)
    Y = ts.compute((11, 5), lambda i, j: Table[Index[i], j])
    table, index = normal(200, 5), (np.arange(11) * 199 // 10).astype(dtype)
    recipes = [lambda s, n=n: s[Y].vectorize(s[Y].axes[n], 4) for n in (0, 1)]
    check_all_ways([Table, Index, Y], [table, index], table[index], *recipes)


def test_a_histogram_made_parallel_by_rfactor():
    X, k = ts.placeholder((ts.dim("n"),), "uint8"), ts.reduce_axis(ts.dim("n"))
    H = ts.scatter((256,), X[k], 1, k)
    x = np.random.default_rng(0).binomial(255, 0.99, 500_003).astype(np.uint8)
    check_all_ways([X, H], [x[:21]], np.bincount(x[:21], minlength=256), in_threads(H))
    s = ts.Schedule([H])
    partial = s[H].rfactor(s[H].split(*s[H].reduce_axes, 10_000)[0])
    s[partial].parallel(s[partial].axes[0])
    module = ts.compile([X, H], schedule=s, threads=4)
    assert "call void @tensmith_parallel_" in module.source()
    for _ in range(5):
        np.testing.assert_array_equal(module(x), np.bincount(x, minlength=256))


@pytest.mark.parametrize(
    ("ours", "theirs", "start"),
    [(ts.sum, np.add, 0), (ts.prod, np.multiply, 1), (ts.min, np.minimum, 2**31 - 1)],
)
def test_a_scatter_combines_duplicates_and_reads_nothing_past_a_vectors_tail(ours, theirs, start):
    X, r, c = ts.placeholder((5, 7), "int32"), ts.reduce_axis(5), ts.reduce_axis(7)
    H = ts.scatter((5, 6), (r, X[r, c]), X[r, c] + 2, (r, c), ours)
    x, want = np.random.default_rng(0).integers(0, 5, (5, 7), np.int32), np.full((5, 6), start, "i")
    theirs.at(want, (np.arange(5)[:, None], x), x + 2)
    check_all_ways([X, H], [x], want, lambda s: s[H].vectorize(s[H].axes[0], 4), in_threads(H))


def test_c_functions_by_name_and_by_pointer():
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    gamma = ts.external(library.tgamma, "float64", ["float64"])
    scaled = ts.external(library.ldexpf, "float32", ["float32", "int32"])
    magnitude = ts.external("labs", "int64", ["int64"])
    X = ts.placeholder((11,))
    outputs = ts.compute((11,), lambda i: (gamma(i + 1), scaled(X[i], i), magnitude(i - 5)))
    x, i = normal(11), np.arange(11)
    expected = (np.array([math.gamma(n + 1) for n in i]), np.ldexp(x, i), abs(i - 5))

    def vectorize(s):
        for stage in s.stages.values():
            stage.vectorize(*stage.axes, 4)

    check_all_ways([X, *outputs], [x], expected, vectorize)


def test_a_c_function_is_not_called_for_lanes_that_are_switched_off():
    seen = []
    callback = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8)(lambda x: seen.append(x) or -x)
    negate = ts.external(callback, "int8", ["int8"])
    Y = ts.compute((7,), lambda i: ts.where(i % 2 == 0, negate(i - 3), 0))
    s = ts.Schedule([Y])
    s[Y].vectorize(*s[Y].axes, 4)
    assert ts.compile([Y], schedule=s)().tolist() == [3, 0, 1, 0, -1, 0, -3]
    assert seen == [-3, -1, 1, 3]


X, K = ts.placeholder((4, 4), name="X"), ts.reduce_axis(4, name="k")


@pytest.mark.parametrize(
    ("message", "element"),
    [
        ("X takes 2 indices, got 1", lambda i: X[i]),
        ("axis 1 of X .* needs an integer index", lambda i: X[i, i / 2]),
        ("Y uses the axis k outside a reduction", lambda i: X[i, K]),
        ("ts.sum runs over a ts.reduce_axis", lambda i: ts.sum(X[i, i], i)),
        ("Y has 1 axes", lambda i, j: X[i, j]),
        ("write ts.where for `if`", lambda i: max(X[i, i], 0)),
        ("expected a number", lambda i: X),
        ("& does not take float32", lambda i: X[i, i] & 1),
        ("neither a ctypes function", lambda i: ts.external("no_such_function", "int8", [])()),
        ("labs takes 1 arguments", lambda i: ts.external("labs", "int64", ["int64"])(i, i)),
    ],
)
def test_a_mistake_in_a_definition_is_named(message, element):
    with pytest.raises(ts.ArgumentError, match=message):
        ts.compute((4,), element, name="Y")
