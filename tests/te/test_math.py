import math

import numpy as np
import pytest

import tensmith as ts
from tensmith.loops.math import FUNCTIONS
from tensmith.te import math as te_math

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]


def compiled(function, *arrays):
    inputs = [ts.placeholder(a.shape, a.dtype, f"x{n}") for n, a in enumerate(arrays)]
    result = ts.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)))
    return ts.compile([*inputs, result])


def run(function, *arrays):
    return compiled(function, *arrays)(*arrays)


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = np.array([0, np.finfo(dtype).smallest_subnormal, 0.5, 3, math.inf, math.nan], dtype)
        return np.concatenate([sizes, -sizes])
    limits = np.iinfo(dtype)
    extremes = np.array([limits.min, limits.max, limits.max - 1], dtype)
    return np.concatenate([np.arange(-3, 8).astype(dtype), extremes])


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_every_operator_has_a_function():
    assert {op.name for op in FUNCTIONS} <= set(te_math.__all__)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", *FLOATS])
@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "signbit", "square"])
def test_tests_and_squares_of_every_kind_are_numpys(name, dtype):
    x = samples(dtype)
    assert_identical(run(getattr(te_math, name), x), getattr(np, name)(x))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_sign_is_numpys(dtype):
    assert_identical(run(te_math.sign, samples(dtype)), np.sign(samples(dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_reciprocal_is_numpys(dtype):
    assert_identical(run(te_math.reciprocal, samples(dtype)), np.reciprocal(samples(dtype)))


def test_types_without_a_meaning_are_refused():
    with pytest.raises(ts.ArgumentError, match="sign does not take bool"):
        run(te_math.sign, samples("bool"))
    with pytest.raises(ts.UnsupportedError, match=r"reciprocal.*int32"):
        run(te_math.reciprocal, samples("int32"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
@pytest.mark.parametrize("name", ["floor", "ceil", "trunc"])
def test_rounding_leaves_integers_as_they_are(name, dtype):
    assert_identical(run(getattr(te_math, name), samples(dtype)), samples(dtype))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_integer_powers_wrap(dtype):
    values = samples(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values[values >= 0]))
    assert_identical(run(te_math.power, x, y), np.power(x, y))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64"])
@pytest.mark.parametrize("exponent", [0, 1, 2, 5, 127])
def test_integer_powers_with_a_constant_exponent(exponent, dtype):
    x = samples(dtype)
    assert_identical(run(lambda x: te_math.power(x, exponent), x), np.power(x, exponent))


def test_a_constant_negative_power_of_an_integer_is_refused():
    with pytest.raises(ts.ArgumentError, match="negative integer power -2"):
        run(lambda x: te_math.power(x, -2), samples("int32"))


def test_a_negative_power_from_data_rounds_towards_zero():
    x = np.array([1, -1, -1, 0, 2, 3, -3, -128], np.int8)
    y = np.array([-5, -3, -128, -1, -1, -1, -2, -1], np.int8)
    assert run(te_math.power, x, y).tolist() == [1, -1, 1, 0, 0, 0, 0, 0]


def test_a_loop_variable_can_be_a_base_or_an_exponent():
    y = ts.compute((9,), lambda i: te_math.power(i, 3) + te_math.power(2, i))
    assert_identical(ts.compile([y])(), np.arange(9) ** 3 + 2 ** np.arange(9))


@pytest.mark.parametrize("exponent", [2, 2.0])
def test_a_square_is_one_multiplication(exponent):
    x = ts.placeholder((4,))
    assert te_math.power(x[0], exponent).expr is (x[0] * x[0]).expr


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_constant_half_is_a_square_root(dtype):
    x = samples(dtype)
    assert_identical(run(lambda x: te_math.power(x, 0.5), x), x**0.5)


@pytest.mark.parametrize("name", ["power", "arctan2", "hypot", "copysign"])
@pytest.mark.parametrize("other", [2, 2.5, np.float32(2), np.float64(2), np.int32(3)], ids=repr)
def test_two_operands_are_promoted_as_numpy_does(name, other):
    x = np.array([0.5, 3, 7], np.float32)
    ours, numpys = getattr(te_math, name), getattr(np, name)
    for got, want in [
        (run(lambda x: ours(x, other), x), numpys(x, other)),
        (run(lambda x: ours(other, x), x), numpys(other, x)),
    ]:
        assert got.dtype == want.dtype
        np.testing.assert_array_max_ulp(got, want, 4)


def test_an_integer_to_a_float_power_is_float64():
    x = np.array([1, 4, 9], np.int16)
    assert_identical(run(lambda x: te_math.power(x, -1.0), x), 1 / x.astype(np.float64))


def test_functions_of_python_numbers_fold_and_stay_weak():
    x = np.array([1, 2], np.float32)
    got = run(lambda x: x * te_math.log(10.0) + te_math.power(2, 3), x)
    assert got.dtype == np.float32
    np.testing.assert_array_max_ulp(got, x * math.log(10) + 8, 1)
