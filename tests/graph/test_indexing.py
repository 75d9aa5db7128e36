"""The operators that index, search, scan and sort, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import awkward_values
from support.graphs import assert_equal, compile_graph, run_graph
from tensmith.graph.decompose import indexing, reductions, sorting
from tensmith.graph.types import as_shape
from tensmith.te.reduction import ARGMAX, ARGMIN, MAX, SUM

pytestmark = pytest.mark.parametrize("target", ["cpu", "interpreter"])


def integers(low, high, *shape):
    return np.random.default_rng([high, *shape]).integers(low, high, shape)


def test_gather_takes_several_indices(target):
    x, i, j = integers(0, 99, 2, 3, 4, 5), integers(-3, 3, 6, 1), integers(-4, 4, 7)

    def build(b, x, i, j):
        return b.gather(x, [i, j], 1, "x")

    assert_equal(run_graph(build, x, i, j, target=target), x[:, i, j])
    with pytest.raises(ts.BoundsError, match="index 4 is outside axis 2 of x"):
        run_graph(build, x, i, j * 0 + 4, target=target)


@pytest.mark.parametrize(("reducer", "ufunc"), [(None, None), (SUM, np.add), (MAX, np.maximum)])
def test_scatter_leaves_its_operand_as_it_was(target, reducer, ufunc):
    x, i, updates = integers(0, 99, 3, 5, 18), integers(-5, 5, 9), integers(0, 98, 3, 9, 18)

    def build(b, x, i, updates):
        once = b.scatter(x, [i], updates, 1, reducer, "x")
        twice = b.scatter(b.apply("neg", once), [i], updates, 1, reducer, "x")
        return [b.scatter(twice, [i], b.scalar(1, updates.type.dtype), 1, reducer, "x"), once, x]

    def expected(x, updates):
        x = x.copy()
        for place, row in enumerate(i):
            x[:, row] = ufunc(x[:, row], updates[:, place]) if ufunc else updates[:, place]
        return x

    once = expected(x, updates)
    thrice = expected(expected(-once, updates), updates * 0 + 1)
    assert_equal(run_graph(build, x, i, updates, target=target), (thrice, once, x))


def test_a_long_scatter_keeps_what_was_there(target):
    def build(b, i):
        return b.scatter(b.constant(np.arange(7)), [i], i, 0, SUM, "bins")

    module = compile_graph(build, target, i=(["n"], "int64"))
    i = integers(0, 7, 200_000 if target == "cpu" else 50)
    for _ in range(2):
        assert_equal(module(i), np.arange(7) * (1 + np.bincount(i)))


@pytest.mark.parametrize("axis", [0, 1])
def test_along_an_axis(target, axis):
    x, i = integers(0, 99, 6, 6), np.argsort(integers(0, 98, 6, 6), axis)

    def build(b, x, i):
        return [
            indexing.take_along(b, x, i, axis, "x"),
            indexing.put_along(b, i, i, x, axis, None, "x"),
            reductions.cumulative(b, SUM, x, axis),
            reductions.search(b, ARGMAX, x, axis),
            reductions.search(b, ARGMIN, x, axis),
        ]

    put = i.copy()
    np.put_along_axis(put, i, x, axis)
    searches = (x.argmax(axis, keepdims=True), x.argmin(axis, keepdims=True))
    assert_equal(
        run_graph(build, x, i, target=target),
        (np.take_along_axis(x, i, axis), put, x.cumsum(axis), *searches),
    )


def test_insert_slice_takes_any_steps(target):
    x, update = integers(0, 99, 7, 20), integers(0, 98, 2, 6)
    want = x.copy()
    want[1:4:2, 17:0:-3] = update

    def build(b, x, update):
        return b.insert_slice(x, update, as_shape([1, 17]), [2, -3])

    assert_equal(run_graph(build, x, update, target=target), want)


def test_true_positions(target):
    module = compile_graph(indexing.true_positions, target, mask=(["m", "n"], "bool"))
    for mask in (integers(0, 2, 3, 21), np.zeros((2, 2)), np.ones((1, 3)), np.ones((0, 3))):
        assert_equal(module(mask.astype(bool)), np.flatnonzero(mask))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int32", "uint64", ml_dtypes.bfloat16, "float64"]
)
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_for_every_length_and_count(target, dtype, descending):
    def build(b, x, count):
        return sorting.argsort(b, x, 0, descending, b.read_size(count))

    module = compile_graph(build, target, x=(["n", 2], dtype), count=([], "int64"))
    random = np.random.default_rng(0)
    cases = [(0, 0), (1, 1), (9, 0), (9, 9), (40, 3), (37, 37)]
    longer = [(64, 64), (256, 256), (1000, 32), (1000, 33), (999, 999)]
    for length, count in [*cases, (257, 257), *longer * (target == "cpu")]:
        x = awkward_values(random, np.dtype(dtype), (length, 2))
        with np.errstate(all="ignore"):
            comparable = x.astype(np.float32) if dtype is ml_dtypes.bfloat16 else x
        ranks = np.unique(comparable, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if descending else ranks, 0, stable=True)
        assert_equal(module(x, count), order[:count])
    with pytest.raises(ts.ArgumentError, match="cannot take"):
        module(x, len(x) + 1)
