"""Tensors of more than 2^31 and 2^32 elements. `make test-huge` runs them; a result takes 4 GB.

An input is zeros, whose pages take no memory until they are written, but for a few marks.
"""

import numpy as np
import pytest
from onnx import TensorProto

import tensmith as ts
from support.compilers import C
from support.models import Model

LONG, LONGER = 2**31 + 4099, 2**32 + 4099
ROWS, COLUMNS = 2**16 + 3, 2**16 + 33
huge = pytest.mark.huge


def places_in(size):
    """On both sides of where 31 and 32 bits run out."""
    near = [0, 77, 2**31 - 1, 2**31, 2**31 + 65, 2**32 - 1, 2**32, 2**32 + 33]
    return np.array([*(x for x in near if x < size - 1), size - 1])


def marked(*shape, dtype=np.uint8):
    """The array, where its marks are, and their values, which rise."""
    x = np.zeros(shape, dtype)
    places = places_in(x.size)
    x.reshape(-1)[places] = values = np.arange(1, len(places) + 1, dtype=dtype)
    return x, places, values


def expect_marks(y, places, values):
    """It is zeros elsewhere."""
    flat = y.reshape(-1)
    np.testing.assert_array_equal(flat[places], values)
    assert np.count_nonzero(flat) == np.count_nonzero(values)


@pytest.fixture(
    params=[
        pytest.param(("cpu", False), id="cpu-symbolic"),
        pytest.param(("cpu", True), id="cpu-fixed", marks=huge),
        pytest.param(("c", False), id="c-symbolic", marks=[huge, *C.marks]),
        pytest.param(("c", True), id="c-fixed", marks=[huge, *C.marks]),
    ]
)
def run(request):
    """Runs a model that `build` makes from a Model and the inputs' names."""
    target, is_fixed = request.param

    def on_arrays(build, *arrays):
        m = Model(22)
        shapes = [x.shape if is_fixed else [f"n{size}" for size in x.shape] for x in arrays]
        names = [m.input(f"x{n}", shapes[n], x.dtype) for n, x in enumerate(arrays)]
        made = build(m, *names)
        model = m.finish(*([made] if isinstance(made, str) else made))
        return ts.compile(model, target=target)(*arrays)

    return on_arrays


def as_int64(m, x):
    return m.Cast(x, to=TensorProto.INT64)


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_gather(run, dtype):
    x, places, values = marked(LONGER)
    if dtype is np.int32:
        # From the end, these reach past what they can count to.
        places, values = np.array([2**31 - 1, -1, 2**32 - LONGER]), values[[2, -1, -3]]
    indices = np.resize(places, 50).astype(dtype)
    got = run(lambda m, x, i: m.Gather(x, i), x, indices)
    np.testing.assert_array_equal(got, np.resize(values, 50))


def test_gather_of_rows(run):
    x, places, _ = marked(ROWS, COLUMNS)
    rows = (places // COLUMNS).astype(np.int32)
    np.testing.assert_array_equal(run(lambda m, x, i: m.Gather(x, i), x, rows), x[rows])


def test_an_index_is_checked_in_all_its_bits(run):
    with pytest.raises(ts.BoundsError, match=f"index {2**33 + 1} .* size {LONGER}"):
        run(lambda m, x, i: m.Gather(x, i), marked(LONGER)[0], np.array([0] * 40 + [2**33 + 1]))


def test_slices_with_long_steps(run):
    x = marked(LONGER)[0]
    ranges = [(0, 2**62, 2**31), (2**32, -(2**62), -(2**31)), (2**32 - 9, 2**62, 1)]
    parts = run(lambda m, x: [m.Slice(x, [a], [b], [0], [c]) for a, b, c in ranges], x)
    for part, each in zip(parts, ranges, strict=True):
        np.testing.assert_array_equal(part, x[slice(*each)])


def test_a_maximum_along_one_axis(run):
    x, _, values = marked(LONG)
    assert run(lambda m, x: m.ReduceMax(x), x) == values[-1]


@huge
def test_positions_and_counts(run):
    x, _, values = marked(LONGER)
    x[2**32 + 33] = x[-2] = 99

    def build(m, x):
        zeros = m.ReduceSum(as_int64(m, m.Equal(x, np.uint8(0))))
        return m.ArgMax(x), m.ArgMax(x, select_last_index=1), zeros

    assert [int(y[0]) for y in run(build, x)] == [2**32 + 33, LONGER - 2, LONGER - len(values) - 1]


@huge
@pytest.mark.parametrize("size", [2**31 - 1, 2**31 + 1])
def test_the_last_position_on_each_side_of_31_bits(run, size):
    assert run(lambda m, x: m.ArgMax(x), marked(size)[0]) == size - 1


@huge
def test_a_mean_of_floats(run):
    x, _, values = marked(LONGER)
    got = run(lambda m, x: m.ReduceMean(m.Add(m.Cast(x, to=1), np.float32(0.1))), x)
    np.testing.assert_allclose(got, 0.1 + values.sum() / LONGER, 1e-5)


@huge
def test_sums_of_rows_and_of_columns(run):
    x, places, values = marked(ROWS, COLUMNS)
    sums = run(lambda m, x: [m.ReduceSum(m.Cast(x, to=6), [axis]) for axis in (1, 0)], x)
    for got, index in zip(sums, divmod(places, COLUMNS), strict=True):
        np.testing.assert_array_equal(got.ravel(), np.bincount(index, values))


@huge
def test_elementwise(run):
    x, places, values = marked(LONGER)
    expect_marks(run(lambda m, x: m.Mul(x, x), x), places, values * values)


@huge
def test_a_broadcast(run):
    rows, columns = np.zeros((ROWS, 1), np.uint8), np.zeros(COLUMNS, np.uint8)
    rows[[0, 2**15, -1], 0], columns[[5, -1]] = [1, 2, 3], [4, 5]
    y = run(lambda m, a, b: m.Mul(a, b), rows, columns)
    places = np.add.outer(rows.nonzero()[0] * COLUMNS, columns.nonzero()[0])
    expect_marks(y, places.ravel(), np.outer([1, 2, 3], [4, 5]).ravel())


@huge
def test_a_transpose(run):
    x, places, values = marked(ROWS, COLUMNS)
    row, column = divmod(places, COLUMNS)
    expect_marks(run(lambda m, x: m.Transpose(x), x), column * ROWS + row, values)


@huge
def test_concat_and_pad(run):
    x, places, values = marked(LONG)
    y = run(lambda m, x: m.Pad(m.Concat(x, x, axis=0), [3, 70]), x)
    assert y.shape == (2 * LONG + 73,)
    expect_marks(y, np.r_[places, places + LONG] + 3, np.r_[values, values])


@huge
@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_scatter(run, dtype):
    x, places, values = marked(LONGER)
    indices = np.array([2**31 - 2, -2, -(2**31)] + [2**32 + 1] * (dtype is np.int64), dtype)
    updates = np.full(len(indices), 50, np.uint8)
    y = run(lambda m, *given: m.ScatterElements(*given), x, indices, updates)
    expect_marks(y, np.r_[places, indices], np.r_[values, updates])


@huge
def test_a_scan(run):
    x = np.zeros(LONG, np.uint8)
    x[[2**31 - 1, 2**31 + 2, -2]] = 1, 255, 7
    y = run(lambda m, x: m.CumSum(x, 0), x)
    expect_marks(y, [2**31 - 1, 2**31, 2**31 + 1, -2, -1], [1, 1, 1, 7, 7])


@huge
def test_a_scan_down_columns(run):
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[-3, 9], x[-1, -1] = 1, 2
    y = run(lambda m, x: m.CumSum(x, 0), x)
    expect_marks(y, [9 - 3 * COLUMNS, 9 - 2 * COLUMNS, 9 - COLUMNS, -1], [1, 1, 1, 2])


@huge
def test_top_k(run):
    x, places, values = marked(LONGER)
    found, where = run(lambda m, x: m.TopK(x, [6], outputs=2), x)
    assert (found.tolist(), where.tolist()) == (values[:-7:-1].tolist(), places[:-7:-1].tolist())


@huge
def test_top_k_of_each_row(run):
    x, places, _ = marked(ROWS, COLUMNS)
    found, _ = run(lambda m, x: m.TopK(x, [2], outputs=2), x)
    rows = places // COLUMNS
    np.testing.assert_array_equal(found[rows], np.sort(x[rows])[:, :-3:-1])


@huge
def test_nonzero(run):
    x, places, _ = marked(LONG)
    np.testing.assert_array_equal(run(lambda m, x: m.NonZero(x), x), [places])


@huge
@pytest.mark.parametrize("is_left", [True, False])
def test_a_product_with_a_huge_operand(run, is_left):
    x, places, values = marked(ROWS, COLUMNS)
    row, column = divmod(places, COLUMNS)
    kept, summed = (row, column) if is_left else (column, row)
    other = np.random.default_rng(0).integers(0, 9, (x.shape[is_left], 3), np.uint8)
    equation = "ik,kj->ij" if is_left else "ki,kj->ij"
    y = run(
        lambda m, *given: m.Einsum(*(m.Cast(x, to=1) for x in given), equation=equation), x, other
    )
    want = np.zeros_like(y)
    np.add.at(want, kept, values[:, None] * other[summed].astype(np.float32))
    np.testing.assert_array_equal(y, want)


@huge
def test_a_product_with_a_huge_result(run):
    a, b = np.zeros((ROWS, 5), np.float32), np.zeros((5, COLUMNS), np.float32)
    a[[2**15, -1], 4], b[4, [5, -1]] = [2, 3], [4, 5]
    y = run(lambda m, a, b: m.Cast(m.MatMul(a, b), to=2), a, b)
    places = np.add.outer(a.nonzero()[0] * COLUMNS, b.nonzero()[1])
    expect_marks(y, places.ravel(), [8, 10, 12, 15])


@huge
def test_a_product_along_one_long_axis(run):
    x, _, values = marked(LONGER)
    y = run(lambda m, x: m.MatMul(*[m.Cast(x, to=6)] * 2), x)
    assert y == (values.astype(int) ** 2).sum()


@huge
def test_a_window_along_one_long_axis(run):
    x = np.zeros((1, 1, LONGER), np.uint8)
    x[0, 0, [2**31, 2**32 + 2]] = 1, 2
    y = run(lambda m, x: m.MaxPool(x, kernel_shape=[3], strides=[2], pads=[1, 1]), x)
    expect_marks(y, [2**30, 2**31 + 1], [1, 2])


@huge
@pytest.mark.parametrize("target", ["cpu", C])
def test_a_kernel_sees_its_index_whole(target):
    n = ts.dim("n")
    X, k = ts.placeholder((n, 0), "uint8"), ts.reduce_axis(n)
    total = ts.compute((), lambda: ts.sum(k // 1000 + (k >= n - 5), k))
    size = np.empty((LONGER, 0), np.uint8)
    whole, rest = divmod(LONGER, 1000)
    want = 1000 * whole * (whole - 1) // 2 + whole * rest + 5
    assert ts.compile([X, total], target=target)(size) == want


@huge
def test_numpy_code():
    x, places, values = marked(ROWS, COLUMNS)
    summary = ts.jit(lambda x: (x.argmax(), np.count_nonzero(x == 0), x.mean(), x.size))
    got = summary(x)
    assert got == (places[-1], x.size - len(values), values.sum() / x.size, x.size)
