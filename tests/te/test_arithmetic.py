"""Types, wrapping, division, NaN and the liberties that the compiler may take."""

import itertools
import math
import operator
import struct

import ml_dtypes
import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import DTYPES, astype, awkward_values, is_float
from tensmith import abi
from tensmith.codegen.llvm.module import compile_module
from tensmith.te.value import as_value

INTEGERS = [dtype for dtype in DTYPES if dtype.kind in "iu"]
FLOATS = list(filter(is_float, DTYPES))
OLDEST = ts.Target(cpu="x86-64") if ts.Target().is_x86 else ts.Target()

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lowered(function, arrays, lanes=None):
    inputs = [ts.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = ts.compute(arrays[0].shape, lambda i: tuple(function(*(X[i] for X in inputs))))
    s = ts.Schedule(outputs)
    for stage in s.stages.values() if lanes else ():
        stage.vectorize(*stage.axes, lanes)
    return ts.lower(s, [*inputs, *outputs])


def assert_same(got, want):
    assert got.dtype == want.dtype
    if is_float(want.dtype):
        got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)


def check(ours, theirs, *arrays, target="cpu"):
    """Both give a list of results: in the interpreter, scalar code, vector code, and folded."""
    wanted = theirs(*arrays)
    for where, lanes in (("interpreter", None), (target, None), (target, 8)):
        results = ts.build(lowered(ours, arrays, lanes), target=where)(*arrays)
        for got, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            assert_same(got, want)
    folded = [ours(*map(as_value, scalars)) for scalars in zip(*arrays, strict=True)]
    for values, want in zip(zip(*folded, strict=True), wanted, strict=True):
        assert_same(np.array([x.expr.value for x in values], values[0].dtype.numpy), want)


def extremes(dtype):
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    numbers = [low, low + 1, high // 2 + 1, high, 0, 1, 7, bits - 1, bits, -1 % (high + 1)]
    return np.array(numbers + [-1, -7] * (low < 0), dtype)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_at_their_own_width_before_they_widen(dtype):
    def function(x, y):
        narrow = [x + x, x - y, x * y, -x, abs(x), x << y, x >> y, x * 2 // 2, x + 100 + 100]
        widened = [value.astype(wide) for value in narrow for wide in ("int16", "float64")]
        return [*widened, x + 1 > x, x - y < 0]

    check(function, function, *pairs(extremes(dtype)))


def test_uint8_128_doubled_is_0():
    x = np.array([128], np.uint8)
    assert ts.build(lowered(lambda x: [(x + x).astype("int16")], [x]))(x) == 0


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_never_traps(dtype):
    x, y = pairs(extremes(dtype))

    def truncated(x, y):
        exact = [abs(a) // abs(b) * (1 if a * b > 0 else -1) if b else 0 for a, b in zip(x, y)]  # noqa: B905
        return np.array([q % 2**64 for q in exact], np.uint64).astype(dtype)

    def floored(x, y):
        divisors = [y, 0, 1, 7, *[-1, -7] * (dtype.kind == "i")]
        return [result for divisor in divisors for result in divmod(x, divisor)]

    check(
        lambda x, y: [*floored(x, y), ts.fmod(x, y), ts.truncdiv(x, y)],
        lambda x, y: [*floored(x, y), np.fmod(x, y), truncated(x.tolist(), y.tolist())],
        x,
        y,
    )


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32"])
def test_a_quotient_just_under_a_whole_number_is_not_rounded_up(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    y = (2 ** random.uniform(0, limits.bits - 1, 999)).astype(dtype)
    x = limits.max // y * y - (np.arange(999) % 2).astype(dtype)
    check(divmod, divmod, x, y)


def test_loop_variables_divide_and_overflow_as_int64_does():
    def function(i):
        mixed = i * 6364136223846793005 + 1442695040888963407
        cubed = (i + 2**21) * (i + 2**21) * (i + 2**21)
        return (i - 3) // -2, (i - 3) % -4, i // (i - 3), i % 0, mixed % 1000, mixed < 0, cubed // 7

    outputs = ts.compute((7,), function)
    for target in ("interpreter", "cpu"):
        results = ts.compile(outputs, target=target)()
        for got, want in zip(results, function(np.arange(7)), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_float_saturates_as_an_integer_and_nan_is_true(dtype):
    edges = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    x = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -0.9, 1.9, *edges]).astype(dtype)
    types = [np.dtype(bool), *INTEGERS]
    check(
        lambda x: [*(x.astype(to) for to in types), ts.where(x, 1, 0), ts.logical_not(x)],
        lambda x: [*(astype(x, to) for to in types), np.where(x, 1, 0), x == 0],
        x,
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_passes_through_maximum_and_minimum_on_either_side(dtype):
    def on(module):
        zero, nan = dtype.type(0), dtype.type(np.nan)
        return lambda x, y: [
            pick(*operands[::order])
            for pick in (module.maximum, module.minimum)
            for operands in ((x, y), (x, zero), (x, nan))
            for order in (1, -1)
        ]

    check(on(ts), on(np), *pairs(np.array([np.nan, 1, -np.inf, np.inf], dtype)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("how", ["plain", "vector", "rfactor", "automatic"])
def test_nan_wins_a_reduction_from_any_position(dtype, how):
    X, k = ts.placeholder((19, 19), dtype), ts.reduce_axis(19)
    names = ["max", "min", "argmax", "argmin"]
    outputs = [ts.compute((19,), lambda i, n=n: getattr(ts, n)(X[i, k], k)) for n in names]
    s = ts.auto_schedule(outputs) if how == "automatic" else ts.Schedule(outputs)
    for stage in (s[output] for output in outputs):
        if how == "vector":
            stage.vectorize(*stage.reduce_axes, 8)
        elif how == "rfactor":
            stage.rfactor(stage.split(*stage.reduce_axes, 4)[1])
    x = np.where(np.eye(19), np.nan, np.arange(19) % 5).astype(dtype)
    for got, name in zip(ts.compile([X, *outputs], schedule=s)(x), names, strict=True):
        assert_same(got, np.arange(19) if "arg" in name else x.diagonal())


def test_math_functions_hold_at_the_ends_of_their_ranges():
    x = np.array([89, -89, 89.4, 3e-12, -3e-12, 1e-38, 1e-45], np.float32)
    functions = {ts.sinh: math.sinh, ts.cosh: math.cosh, ts.erf: math.erf, ts.tanh: math.tanh}
    results = ts.build(lowered(lambda x: [f(x) for f in functions], [x], 8))(x)
    for got, reference in zip(results, functions.values(), strict=True):
        assert np.isfinite(got).all()
        assert got.all()
        np.testing.assert_array_max_ulp(got, np.array(list(map(reference, x)), np.float32), 4)


@pytest.mark.parametrize("dtype", [np.dtype(bool), *INTEGERS], ids=str)
def test_an_integer_given_to_a_float_function_takes_numpys_float_type(dtype):
    x = np.array([0, 1, 2, 7]).astype(dtype)
    unary = ["sqrt", "exp", "log1p", "sin", "tanh", "cbrt", "rint", "floor", "isnan", "signbit"]

    def on(module):
        binary = [module.hypot, module.arctan2, module.copysign, operator.truediv]
        return lambda x: [
            *(getattr(module, name)(x) for name in unary),
            *(f(x, other) for f in binary for other in (x, 3, 0.5)),
            x**0.5,
        ]

    for got, want in zip(ts.build(lowered(on(ts), [x]))(x), on(np)(x), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, 4 * np.finfo(np.result_type(want, "f2")).eps)


def test_promotion_is_numpys_for_every_pair_of_types():
    plain = [dtype for dtype in DTYPES if dtype.name != "bfloat16"]
    for a, b in itertools.product(plain, [*plain, True, 2, 2.5]):
        ours, theirs = (ts.scalar(b), np.ones(1, b)) if isinstance(b, np.dtype) else (b, b)
        for op in (operator.add, operator.mul, operator.truediv, operator.mod, operator.lt):
            assert op(ts.scalar(a), ours).dtype.numpy == op(np.ones(1, a), theirs).dtype, (op, a, b)


def test_bfloat16_promotes_as_float16_does_and_a_loop_variable_is_weak():
    half = ts.scalar("bfloat16")
    others = {"int8": "bfloat16", "int16": "float32", "float16": "float32", "int32": "float64"}
    assert {name: (half + ts.scalar(name)).dtype.name for name in others} == others
    byte = ts.scalar("uint8")
    outputs = ts.compute(3, lambda i: (half * 0.1, byte + i, half * (i / 2), i, i / 2))
    names = ["bfloat16", "uint8", "bfloat16", "int64", "float64"]
    assert [output.dtype.name for output in outputs] == names


def test_a_python_integer_must_fit_except_in_a_comparison_or_a_clip():
    for dtype, number in (("uint8", 256), ("uint8", -1), ("int64", 2**63), ("uint64", 2**70)):
        with pytest.raises(ts.ArgumentError, match=f"{number} does not fit"):
            ts.scalar(dtype) + number

    def on(module):
        return lambda x: [x < 256, x == -1, module.clip(x, -1, 300), module.clip(x, None, 9)]

    check(on(ts), on(np), np.array([0, 9, 10, 255], np.uint8))


def test_only_the_stated_liberties_are_taken():
    def function(x):
        return [
            x / 41,
            x + 1e8 - 1e8,
            x + 1e8 + -1e8,
            x + 0.1 + 0.2,
            x * 0,
            x - x,
            x * 3 * 7,
            x / 4,
        ]

    check(function, function, np.array([41, 1, 0.3, 1e-45, np.inf, np.nan, 1 / 3], np.float32))


def test_a_product_with_another_use_is_not_fused_into_a_sum():
    X, Y, k = ts.placeholder((2,)), ts.placeholder((2,)), ts.reduce_axis(2)
    outputs = ts.compute((), lambda: (ts.sum(X[k] * Y[k], k), ts.max(X[k] * Y[k], k)))
    x, y = np.array([[-1, 1 + 2**-12], [1, 1 + 2**-12]], np.float32)
    total, largest = ts.compile([X, Y, *outputs], schedule=ts.Schedule(outputs))(x, y)
    assert total == largest - 1


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_halves_are_summed_in_float32(dtype):
    X, k = ts.placeholder((8192,), dtype), ts.reduce_axis(8192)
    total = ts.compute((), lambda: ts.sum(X[k], k))
    assert ts.compile([X, total], schedule=ts.Schedule(total))(np.ones(8192, dtype)) == 8192


def undefined_symbols(elf):
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<IIQQQQI", elf, table + 64 * n) for n in range(count)]
    start, size, link = next(section[4:] for section in sections if section[1] == 2)
    entries = struct.iter_unpack("<IBBHQQ", elf[start : start + size])
    names = elf[sections[link][4] :]
    return {
        names[at : names.index(0, at)].decode() for at, _, _, home, *_ in entries if at and not home
    }


# Any C library has these. LLVM's helpers for halves, and the rest of libm, must not be needed.
MAY_BE_UNDEFINED = {*abi.MODULE_IMPORTS, "fmod", "fmodf", "memcpy", "memset"}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_works_without_half_precision_instructions(dtype):
    x, y = awkward_values(np.random.default_rng(0), dtype, (2, 43))

    def on(module, convert):
        return lambda x, y: [
            *(convert(x, to) for to in DTYPES),
            *(x + y, x * y, x < y, module.maximum(x, y), module.where(x < y, x, y)),
            *((x / y, x % y, module.sqrt(x), module.floor(x)) if is_float(dtype) else (x // y,)),
        ]

    ours = on(ts, lambda x, to: x.astype(to))
    check(ours, on(np, astype), x, y, target=OLDEST)
    for target in (OLDEST, ts.Target()):
        function = lowered(lambda x, y: [*ours(x, y), ts.exp(x)], [x, y], 4)
        symbols = undefined_symbols(compile_module([(function, ())], target).object_code)
        assert abi.CHECK_ARGUMENTS in symbols
        assert symbols <= MAY_BE_UNDEFINED


@pytest.mark.parametrize("dtype", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_every_half_and_every_tie_between_halves_converts_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = halves.astype(np.float32)
    ties = wide / 2 + np.roll(wide, 1) / 2
    near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    for x, to in ((halves, "float32"), (near, dtype)):
        function = lowered(lambda x, to=to: [x.astype(to)], [x], 8)
        for target in (OLDEST, "cpu"):
            assert_same(ts.build(function, target=target)(x), x.astype(to))
