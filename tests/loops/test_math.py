import math
from functools import cache

import numpy as np
import pytest

import tensmith as ts
from tensmith.te import math as te_math
from tools import fit_polynomials, math_sweep
from tools.math_sweep import BINARY, DTYPES, NAMES, TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_type = pytest.mark.parametrize("dtype", DTYPES)
each_function = pytest.mark.parametrize("name", NAMES)


@cache
def modules(name, dtype):
    return [math_sweep.compile_function(name, dtype, target) for target in TARGETS.values()]


def special_operands(name, dtype):
    values = math_sweep.special_values(dtype)
    return [grid.ravel() for grid in np.meshgrid(*[values] * (1 + (name in BINARY)))]


def assert_identical(got, want):
    """A zero's sign counts, but not a NaN's."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def assert_within_bound(name, arguments, got):
    assert math_sweep.truth(name, arguments).errors(got).max() <= math_sweep.bound(name)


@each_type
@each_function
def test_the_worst_error_is_within_the_bound(name, dtype):
    for worst in math_sweep.worst_errors(name, dtype, modules(name, dtype), points=100_000):
        assert worst.error <= math_sweep.bound(name), str(worst)


@pytest.mark.parametrize(("name", "ends"), [("tan", (2048, 4096)), ("erfc", (1.5, 1.75))])
def test_every_float32_where_the_bound_is_tightest(name, ends):
    for worst in math_sweep.worst_of_every_float32(name, modules(name, "float32"), ends):
        assert worst.error <= math_sweep.bound(name), str(worst)


@each_type
@each_function
def test_special_operands_and_results_are_exactly_numpys(name, dtype):
    arguments = special_operands(name, dtype)
    want = math_sweep.numpy_function(name)(*(x.astype(np.float64) for x in arguments)).astype(dtype)
    special = np.any([(x == 0) | ~np.isfinite(x) for x in (want, *arguments)], axis=0)
    for module in modules(name, dtype):
        assert_identical(module(*arguments)[special], want[special])


@each_type
@each_function
def test_the_interpreter_agrees_with_compiled_code(name, dtype):
    arguments = special_operands(name, dtype)
    interpreted = math_sweep.compile_function(name, dtype, ts.Target(backend="interpreter"))
    got, compiled = interpreted(*arguments), modules(name, dtype)[0](*arguments)
    assert_within_bound(name, arguments, got)
    special = (got == 0) | ~np.isfinite(got)
    assert_identical(got[special], compiled[special])


@each_type
@pytest.mark.parametrize(
    ("name", "largest"),
    [
        ("exp", np.log),
        ("exp2", np.log2),
        ("expm1", np.log1p),
        ("sinh", np.arcsinh),
        ("cosh", np.arccosh),
    ],
)
def test_overflow_starts_at_the_right_float(name, largest, dtype):
    limit = largest(np.finfo(dtype).max)
    x = limit + np.arange(-8, 9, dtype=dtype) * np.spacing(limit) / 2
    overflows = np.isinf(math_sweep.truth(name, [x]).nearest)
    assert 0 < overflows.sum() < len(x)
    for module in modules(name, dtype):
        np.testing.assert_array_equal(np.isinf(module(x)), overflows)


@each_type
def test_results_that_people_expect_to_be_exact_are(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, whole = np.ldexp(1.0, exponents), np.arange(1.0, 201.0)
    for name, arguments, want in [
        ("exp2", [exponents], twos),
        ("log2", [twos], exponents),
        ("power", [np.full_like(twos, 2), exponents], twos),
        ("log10", [[10**n for n in range(11)]], np.arange(11)),
        ("cbrt", [whole**3], whole),
        ("hypot", [3 * whole, 4 * whole], 5 * whole),
        ("power", [whole, np.full_like(whole, 1)], whole),
        ("power", [-whole, np.full_like(whole, 3)], -(whole**3)),
        ("power", [np.full(11, 10), np.arange(11)], [10**n for n in range(11)]),
    ]:
        for module in modules(name, dtype):
            got = module(*(np.array(argument, dtype) for argument in arguments))
            np.testing.assert_array_equal(got, np.array(want, dtype), err_msg=name)


@each_type
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_never_pass_one(name, dtype):
    (x,) = math_sweep.operands(name, dtype, points=100_000, seed=1)
    for module in modules(name, dtype):
        assert np.nanmax(np.abs(module(x))) == 1


@each_type
@pytest.mark.parametrize("exponent", [-1, 0, 1, 2, 3, 4, -3, 1.5, math.inf, math.nan])
def test_a_constant_exponent_changes_nothing_but_the_cost(exponent, dtype):
    x = ts.placeholder((ts.dim("n"),), dtype)
    module = ts.compile([x, ts.compute(x.shape, lambda i: te_math.power(x[i], exponent))])
    (data,) = math_sweep.operands("exp", dtype, points=2_000, seed=0)
    assert_within_bound("power", [data, np.full_like(data, exponent)], module(data))


@each_type
@pytest.mark.parametrize("base", [10_000, 0.5, 1, 0, -1, -2, math.inf, math.nan])
def test_a_constant_base_changes_nothing_but_the_cost(base, dtype):
    y = ts.placeholder((ts.dim("n"),), dtype)
    module = ts.compile([y, ts.compute(y.shape, lambda i: te_math.power(base, y[i]))])
    (data,) = math_sweep.operands("exp", dtype, points=2_000, seed=0)
    assert_within_bound("power", [np.full_like(data, base), data], module(data))


@each_type
def test_a_constant_added_by_the_user_is_not_merged_into_an_algorithm(dtype):
    x = ts.placeholder((3,), dtype)
    module = ts.compile([x, ts.compute(x.shape, lambda i: te_math.log1p(x[i] + 1))])
    data = np.array([np.finfo(dtype).eps - 1, -0.999, 0.3], dtype)
    assert_within_bound("log1p", [data + 1], module(data))


@each_type
def test_rare_paths_nest_and_leave_inner_loops(dtype):
    x, y = ts.placeholder((5,), dtype, "x"), ts.placeholder((37,), dtype, "y")
    z = ts.compute(
        (5, 37), lambda i, j: te_math.sin(te_math.log(y[j])) + te_math.cos(x[i]) * te_math.log(y[j])
    )
    angles = np.array([1, 1e22, -3, 1e30, 0], dtype)
    sizes = np.array([np.finfo(dtype).smallest_subnormal, *range(1, 37)], dtype)
    logs = np.log(sizes.astype(np.float64))
    want = np.sin(logs) + np.cos(angles.astype(np.float64))[:, None] * logs
    got = ts.compile([x, y, z])(angles, sizes)
    np.testing.assert_allclose(got, want, rtol=0, atol=500 * np.finfo(dtype).eps)


def test_the_sweep_sees_errors():
    x = np.array([1, 1, 1, 1000, 1000, math.nan, math.nan])
    got = np.array([2, 2 + 5 * np.spacing(2.0), math.nan, 2.0**1000, math.inf, math.nan, 0])
    for measure in (math_sweep.truth, math_sweep.truth_by_mpmath):
        errors = measure("exp2", [x]).errors(got)
        np.testing.assert_array_equal(errors, [0, 5, math.inf, 0, math.inf, 0, math.inf])


@pytest.mark.skipif(not math_sweep.LONG_DOUBLE_IS_WIDE, reason="there is only one reference here")
@pytest.mark.parametrize("name", sorted({*NAMES} - {*math_sweep.EXACT, "erf", "erfc"}))
def test_the_two_float64_references_agree(name):
    arguments = math_sweep.operands(name, "float64", points=100, seed=0)
    got = modules(name, "float64")[0](*arguments)
    by_mpmath = math_sweep.truth_by_mpmath(name, arguments).errors(got)
    # For special operands mpmath is not asked, and the rounded result stands in for the true one.
    np.testing.assert_allclose(by_mpmath, math_sweep.truth(name, arguments).errors(got), atol=0.51)


def test_the_coefficients_are_those_that_the_script_fits():
    assert fit_polynomials.OUTPUT.read_text() == fit_polynomials.source()
