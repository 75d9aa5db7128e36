"""Tails, wrapping indices and shared storage: where schedules most often go wrong."""

import itertools

import numpy as np
import pytest

import tensmith as ts
from support.guarded import call_guarded
from support.schedules import check_kernel, scratch_of

TAILS = ["guard", "clamp", "shorten"]


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape) ** 2


def check_lengths(length, make, reference):
    """`make(X)` gives an output and its schedule: for this length, and then for any."""
    for size, lengths in (
        (length, [length]),
        (ts.dim("n"), [0, 1, length - 1, length, length + 1]),
    ):
        X = ts.placeholder((size,), "int32")
        Y, s = make(X)
        for target in ("interpreter", "cpu"):
            module = ts.compile([X, Y], schedule=s, target=target)
            for x in map(ramp, lengths):
                want = np.asarray(reference(x))
                np.testing.assert_array_equal(call_guarded(module, [x], [want])[0], want)


@pytest.mark.parametrize(
    ("stride", "period", "lanes"),
    [(50, 20, 4), (50, 20, 8), (50, 20, 16), (40, 20, 4), (48, 24, 8), (6, 4, 2), (7, 3, 8)],
)
@pytest.mark.parametrize("shift", [0, 3, -5])
def test_an_index_that_wraps_in_the_middle_of_a_vector(stride, period, lanes, shift):
    X = ts.placeholder((64,), "int32")

    def element(x, t, i):
        position = t * stride + i + shift
        return x[position % period] - x[position // period + 2] + x[-position % period]

    Y = ts.compute((3, stride), lambda t, i: element(X, t, i))
    s = ts.Schedule([Y])
    s[Y].vectorize(s[Y].axes[1], lanes)
    check_kernel([X, Y], [ramp(64)], element(ramp(64), *np.indices((3, stride))), s)


@pytest.mark.parametrize(("first", "second"), [(4, 6), (6, 4), (64, 5), (1, 3)])
@pytest.mark.parametrize("tails", list(itertools.product(TAILS, TAILS)), ids="-".join)
def test_an_inner_loop_split_again_covers_each_element(first, second, tails):
    def make(X):
        Y = ts.compute(X.shape, lambda i: X[i] + i)
        s = ts.Schedule([Y])
        _, inner = s[Y].split(*s[Y].axes, first, tails[0])
        s[Y].vectorize(s[Y].split(inner, second, tails[1])[1])
        return Y, s

    check_lengths(13, make, lambda x: x + np.arange(len(x), dtype=np.int32))


@pytest.mark.parametrize(("first", "second"), [(4, 6), (6, 4), (64, 5)])
@pytest.mark.parametrize("tail", ["guard", "shorten"])
@pytest.mark.parametrize("finish", ["unroll", "vectorize"])
def test_a_reduction_split_twice_takes_each_term_once(first, second, tail, finish):
    def make(X):
        k = ts.reduce_axis(X.shape[0])
        Y = ts.compute((), lambda: ts.sum(X[k] + 1, k))
        s = ts.Schedule([Y])
        _, inner = s[Y].split(*s[Y].reduce_axes, first, tail)
        getattr(s[Y], finish)(s[Y].split(inner, second)[1])
        return Y, s

    check_lengths(13, make, lambda x: (x + 1).sum())


@pytest.mark.parametrize(("producer", "consumer"), [(10, 32), (32, 10), (64, 7), (3, 100)])
@pytest.mark.parametrize("tail", TAILS)
def test_a_producer_and_its_consumer_split_by_different_factors(producer, consumer, tail):
    def make(X):
        P = ts.compute(X.shape, lambda i: X[i] * 3)
        Y = ts.compute(X.shape, lambda i: P[i] + 1)
        s = ts.Schedule([Y])
        s[P].compute_at(Y, s[Y].split(*s[Y].axes, consumer, tail)[0])
        s[P].vectorize(s[P].split(*s[P].axes, producer, tail)[1])
        return Y, s

    check_lengths(48, make, lambda x: x * 3 + 1)


REDUCTIONS = {
    "sum": (lambda x, k: ts.sum(x + 1, k), lambda x: (x + 1).sum()),
    "max": (lambda x, k: ts.max(-x, k), lambda x: (-x).max(initial=-(2**31))),
    "argmin": (lambda x, k: ts.argmin(x % 7, k), lambda x: (x % 7).argmin() if len(x) else -1),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("tail", ["guard", "shorten"])
@pytest.mark.parametrize("loop", [0, 1, 2])
def test_rfactor_after_splits_that_left_guards(name, tail, loop):
    ours, theirs = REDUCTIONS[name]

    def make(X):
        k = ts.reduce_axis(X.shape[0])
        Y = ts.compute((), lambda: ours(X[k], k))
        s = ts.Schedule([Y])
        s[Y].split(s[Y].split(*s[Y].reduce_axes, 5, tail)[1], 3)
        partial = s[Y].rfactor(s[Y].loops[loop])
        stage = s[partial[0] if name == "argmin" else partial]
        stage.parallel(stage.vectorize(stage.axes[0], 4))
        return Y, s

    check_lengths(13, make, theirs)


@pytest.mark.parametrize("share", ["parallel", "blockIdx.x"])
@pytest.mark.parametrize("stored", ["root", "outer"])
@pytest.mark.parametrize("computed", ["shared loop", "inside it"])
def test_a_producer_stored_outside_a_parallel_loop_and_computed_inside_it(share, stored, computed):
    X = ts.placeholder((258, 2048), "int32")
    P = ts.compute(X.shape, lambda y, x: X[y, x] * 3, name="P")
    Y = ts.compute((256, 2048), lambda y, x: P[y, x] + P[y + 2, x])
    s = ts.Schedule([Y])
    outer, y = s[Y].split(s[Y].axes[0], 128)
    strips, y = s[Y].split(y, 4)
    s[Y].parallel(strips) if share == "parallel" else s[Y].bind(strips, share)
    s[P].compute_at(Y, strips if computed == "shared loop" else y)
    s[P].store_root() if stored == "root" else s[P].store_at(Y, outer)
    function = ts.lower(s, [X, Y])
    # Each thread must have storage of its own.
    assert str(function).index("P: int32") > str(function).index(f"{share} for")
    assert scratch_of(function)["P"][0] <= 6
    module, x = ts.build(function, threads=4), ramp(258, 2048)
    for _ in range(10):
        np.testing.assert_array_equal(module(x), 3 * (x[:-2] + x[2:]))
