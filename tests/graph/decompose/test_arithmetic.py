import numpy as np
import pytest

from support import assert_close, normal
from support.graphs import run_graph
from tensmith.graph.decompose import arithmetic, norms, reductions


def test_powers_by_constants():
    x = np.array([-2.5, 0, 1e-3, 1, 3, 1e10, np.inf, np.nan], np.float32)
    exponents = [0, 1, 2, 3, 8, 9, 0.5, -0.5, -1, -2, -3, 1.7]
    results = run_graph(lambda b, x: [arithmetic.power(b, x, y) for y in exponents], x)
    with np.errstate(all="ignore"):
        for got, y in zip(results, exponents, strict=True):
            np.testing.assert_allclose(got, x ** np.float32(y), 1e-6, strict=True)


def test_powers_of_integers_wrap_and_truncate():
    x, y = np.array([[3, -1, 2, 7, 1], [30, -3, -1, 0, -4]], np.int32)
    assert run_graph(arithmetic.power, x, y).tolist() == [(x[:1] ** 30)[0], -1, 0, 1, 1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 5e-4)])
def test_statistics_of_a_row_too_long_for_a_half_to_count(dtype, tolerance):
    x = (30 + 4 * normal(2, 70_000)).astype(dtype)

    def build(b, x):
        variance = reductions.variance(b, x, [1], 1)
        return variance, norms.log_softmax(b, x, [1]), norms.log_sum_exp(b, x, [1])

    exact = x.astype(np.float64)
    total = np.log(np.exp(exact).sum(1, keepdims=True))
    wanted = exact.var(1, ddof=1, keepdims=True), exact - total, total
    for got, want in zip(run_graph(build, x), wanted, strict=True):
        assert got.dtype == dtype
        assert_close(got, want, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [1.5, -1.5])
def test_three_halves_hold_over_the_whole_range(dtype, exponent):
    limits = np.finfo(dtype)
    x = np.exp2(np.linspace(limits.minexp - limits.nmant, limits.maxexp - 1, 4001)).astype(dtype)
    x = np.append(x, dtype([0.0, -0.0, -1.0, np.inf, -np.inf, np.nan]))
    got = run_graph(lambda b, x: arithmetic.power(b, x, exponent), x)
    with np.errstate(all="ignore"):
        want = np.power(x.astype(np.longdouble), exponent).astype(dtype)
    np.testing.assert_allclose(got, want, 4 * limits.eps, limits.smallest_subnormal)
