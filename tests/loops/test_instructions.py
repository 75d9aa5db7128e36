"""What replaces a slow instruction gives that instruction's bits."""

import numpy as np
import pytest

import tensmith as ts


def root(lanes, target):
    x = ts.placeholder((ts.dim("n"),), "float64", name="x")
    y = ts.compute(x.shape, lambda i: ts.sqrt(x[i]))
    schedule = ts.Schedule([y])
    schedule[y].vectorize(schedule[y].axes[0], lanes)
    return ts.compile([x, y], schedule=schedule, target=target)


def test_only_whole_avx512_vectors_of_roots_are_replaced():
    cases = [("x86-64-v4", 8), ("x86-64-v4", 4), ("x86-64-v3", 8)]
    sources = [root(lanes, ts.Target("x86_64-linux-gnu", cpu)).source() for cpu, lanes in cases]
    assert ["rsqrt14" in source for source in sources] == [True, False, False]


@pytest.mark.parametrize("lanes", [8, 32])
def test_square_roots_are_correctly_rounded(lanes):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**63, 1 << 20).view(np.float64)
    # These have roots very near to halfway between two floats.
    steps = np.arange(-4096, 4096) * 2.0**-53
    near_ties = np.outer(2.0 ** np.arange(-1070, 1023, 23), 1 + steps).ravel()
    squares = rng.integers(1, 2**26, 1 << 16).astype(float) ** 2
    limits = np.finfo(float)
    special = [0.0, -0.0, -1.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    # Each special value gets vectors of its own, so that no other sends it to the divider.
    x = np.concatenate([np.repeat(special, 32), any_bits, near_ties, squares, rng.random(1 << 20)])
    with np.errstate(invalid="ignore"):
        got, want = root(lanes, "cpu")(x), np.sqrt(x)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[:64]), np.signbit(want[:64]))
