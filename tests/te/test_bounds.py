"""A read outside a tensor is a BoundsError. Guard pages show that it never happens first."""

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.guarded import call_guarded
from support.schedules import check_kernel

WAYS = ["interpreter", "scalar", "vector", "automatic"]


def compiled(way, *arguments):
    output = arguments[-1]
    s = ts.auto_schedule(output) if way == "automatic" else ts.Schedule(output)
    if way == "vector" and s[output].axes:
        s[output].parallel(s[output].vectorize(s[output].axes[0], 4))
    return ts.compile(arguments, schedule=s, target=way if way == "interpreter" else "cpu")


@pytest.mark.parametrize("n", [10, ts.dim("n")], ids=["constant", "symbolic"])
@pytest.mark.parametrize("index", [lambda i, n: i + 1, lambda i, n: i - 1, lambda i, n: n - i])
def test_a_read_that_must_fail_points_at_its_own_line(n, index):
    A = ts.placeholder((n,), name="A")

    def element(i):
        fine = A[i]
        bad = A[index(i, n)]
        return fine + bad + A[0]

    line = element.__code__.co_firstlineno + 2
    with pytest.raises(ts.BoundsError, match=rf"B reads axis 0 of A \(at test_bounds.py:{line}\)"):
        ts.compute((n,), element, name="B")


def test_each_axis_is_checked_even_where_the_address_lies_inside():
    A, k = ts.placeholder((4, 4), name="A"), ts.reduce_axis(3)
    with pytest.raises(ts.BoundsError, match=r"axis 1 of A .* from 0 to 4, but its size is 4"):
        ts.compute((3,), lambda i: ts.sum(A[0, i + k], k))
    with pytest.raises(ts.BoundsError, match=r"axis 0 of A .* from -1 to -1"):
        ts.compute((3,), lambda i: A[-1, i])


@pytest.mark.parametrize("way", WAYS)
def test_a_read_that_depends_on_sizes_is_checked_at_entry(way):
    A, B = ts.placeholder((ts.dim("n"),), name="A"), ts.placeholder((ts.dim("m"),))
    module = compiled(way, A, B, ts.compute(B.shape, lambda i: A[2 * i] + B[i]))
    with pytest.raises(ts.BoundsError, match=r"axis 0 of A \(at test_bounds.py:\d+\)"):
        call_guarded(module, [normal(8), normal(5)], [normal(5)])
    np.testing.assert_array_equal(module(normal(9), normal(5)), normal(9)[::2] + normal(5))
    assert module(normal(0), normal(0)).size == 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "element",
    [
        lambda A, i: A[i * i],
        lambda A, i: A[(i + 5) % 11],
        lambda A, i: ts.where(i > 0, A[i + 1], 0),
        lambda A, i: A[i ^ 2],
    ],
)
def test_a_read_that_cannot_be_judged_early_is_checked_where_it_happens(way, element):
    A = ts.placeholder((10,), name="A")
    module = compiled(way, A, ts.compute((10,), lambda i: element(A, i)))
    with pytest.raises(ts.BoundsError, match=r"index 1\d is outside axis 0 of A \(at test_bounds"):
        call_guarded(module, [normal(10)], [normal(10)])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("int8", -1), ("uint8", 10), ("int32", -(2**31)), ("int64", 2**32), ("uint64", 2**63 - 1)],
)
@pytest.mark.parametrize("kind", ["gather", "scatter"])
def test_a_bad_index_from_data_is_an_error_at_the_call(way, dtype, bad, kind):
    A, Index, k = ts.placeholder((10,), name="A"), ts.placeholder((10,), dtype), ts.reduce_axis(10)
    if kind == "gather":
        module = compiled(way, A, Index, ts.compute((10,), lambda i: A[Index[i]]))
    else:
        module = compiled(way, A, Index, ts.scatter((10,), Index[k], A[k], k, name="A"))
    a, backwards = normal(10), np.arange(9, -1, -1).astype(dtype)
    for position in (0, 6, 9):
        index = backwards.copy()
        index[position] = bad
        with pytest.raises(ts.BoundsError, match=rf"index {bad} is outside axis 0 of A .* size 10"):
            call_guarded(module, [a, index], [a], at_end=bad > 0)
    np.testing.assert_array_equal(module(a, backwards), a[::-1])


@pytest.mark.parametrize("way", WAYS)
def test_where_reads_only_the_side_that_it_picks(way):
    A, Index = ts.placeholder((10,)), ts.placeholder((10,), "int32")

    def element(i):
        is_valid = (Index[i] >= 0) & (Index[i] < 10)
        border = ts.where(i == 0, 0, A[i - 1]) + ts.where(i < 9, A[i + 1], 0)
        return ts.where(is_valid, A[Index[i]], border)

    module = compiled(way, A, Index, ts.compute((10,), element))
    a, index = normal(10), np.array([-1, 3, 2**30, *range(6), 10], np.int32)
    want = np.where(index == index % 10, a[index % 10], np.pad(a, 1)[:-2] + np.pad(a, 1)[2:])
    for at_end in (True, False):
        np.testing.assert_array_equal(call_guarded(module, [a, index], [a], at_end)[0], want)


def test_a_term_of_a_comparison_may_be_negative():
    def test(x, y):
        return tuple(2 * x + (y - 5) < limit for limit in (8, 0, -3))

    outputs = ts.compute((9, 7), test)
    check_kernel(outputs, [], test(*np.indices((9, 7))))


def test_a_remainder_reaches_all_its_values():
    A = ts.placeholder((256,))
    Y = ts.compute((9,), lambda n: A[(n * 320 + 255) % 256 - 63])
    check_kernel([A, Y], [normal(256)], normal(256)[(np.arange(9) * 320 + 255) % 256 - 63])
    for size, shift in ((255, 0), (256, 64)):
        B = ts.placeholder((size,))
        Y = ts.compute((9,), lambda n: B[(n * 320 + 255) % 256 - shift])  # noqa: B023
        with pytest.raises(ts.BoundsError):
            call_guarded(ts.compile([B, Y]), [normal(size)], [normal(9)])


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_an_index_is_checked_even_if_the_inlined_tensor_ignores_it(target):
    X, wanted = ts.placeholder((4,)), ts.placeholder((4,), "int32")
    repeated = ts.compute((3, 4), lambda i, j: X[j])
    Y = ts.compute((4,), lambda j: repeated[wanted[j], j])
    module, x = ts.compile([X, wanted, Y], target=target), np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(module(x, np.array([0, 2, 1, 2], np.int32)), x)
    with pytest.raises(ts.BoundsError, match="index 3"):
        module(x, np.array([0, 3, 1, 2], np.int32))
