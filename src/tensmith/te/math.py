"""The math functions that users write kernels with. Names, types and results follow NumPy."""

from __future__ import annotations

import math

from tensmith.dtypes import BOOL, INDEX, INT8, INT64, DType
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.loops import build
from tensmith.loops import operators as ops
from tensmith.loops.expr import Const
from tensmith.loops.math import functions
from tensmith.loops.operators import Operator
from tensmith.te.value import Value, ValueLike, as_value, combine, common_type, convert

__all__ = [
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cbrt", "ceil",
    "copysign", "cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "floor", "hypot", "isfinite",
    "isinf", "isnan", "log", "log1p", "log2", "log10", "power", "reciprocal", "rint", "sign",
    "signbit", "sin", "sinh", "square", "tan", "tanh", "trunc",
]  # fmt: skip


def exp(x: ValueLike) -> Value:
    return combine(ops.EXP, x)


def exp2(x: ValueLike) -> Value:
    return combine(functions.EXP2, x)


def expm1(x: ValueLike) -> Value:
    """exp(x) - 1, accurate near 0."""
    return combine(functions.EXPM1, x)


def log(x: ValueLike) -> Value:
    return combine(functions.LOG, x)


def log2(x: ValueLike) -> Value:
    return combine(functions.LOG2, x)


def log10(x: ValueLike) -> Value:
    return combine(functions.LOG10, x)


def log1p(x: ValueLike) -> Value:
    """log(1 + x), accurate near 0."""
    return combine(functions.LOG1P, x)


def sin(x: ValueLike) -> Value:
    return combine(functions.SIN, x)


def cos(x: ValueLike) -> Value:
    return combine(functions.COS, x)


def tan(x: ValueLike) -> Value:
    return combine(functions.TAN, x)


def arcsin(x: ValueLike) -> Value:
    return combine(functions.ARCSIN, x)


def arccos(x: ValueLike) -> Value:
    return combine(functions.ARCCOS, x)


def arctan(x: ValueLike) -> Value:
    return combine(functions.ARCTAN, x)


def sinh(x: ValueLike) -> Value:
    return combine(functions.SINH, x)


def cosh(x: ValueLike) -> Value:
    return combine(functions.COSH, x)


def tanh(x: ValueLike) -> Value:
    return combine(ops.TANH, x)


def arcsinh(x: ValueLike) -> Value:
    return combine(functions.ARCSINH, x)


def arccosh(x: ValueLike) -> Value:
    return combine(functions.ARCCOSH, x)


def arctanh(x: ValueLike) -> Value:
    return combine(functions.ARCTANH, x)


def erf(x: ValueLike) -> Value:
    return combine(ops.ERF, x)


def erfc(x: ValueLike) -> Value:
    """1 - erf(x), accurate for large x."""
    return combine(functions.ERFC, x)


def cbrt(x: ValueLike) -> Value:
    return combine(functions.CBRT, x)


def rint(x: ValueLike) -> Value:
    """The nearest integer, as a float. Halves go to the even one."""
    return combine(functions.RINT, x)


def arctan2(y: ValueLike, x: ValueLike) -> Value:
    """The angle of the point (x, y), from -pi to pi."""
    return combine(functions.ARCTAN2, y, x)


def hypot(x: ValueLike, y: ValueLike) -> Value:
    """sqrt(x^2 + y^2), with no overflow or underflow on the way."""
    return combine(functions.HYPOT, x, y)


def copysign(x: ValueLike, sign: ValueLike) -> Value:
    return combine(functions.COPYSIGN, x, sign)


def floor(x: ValueLike) -> Value:
    return _rounded(functions.FLOOR, as_value(x))


def ceil(x: ValueLike) -> Value:
    return _rounded(functions.CEIL, as_value(x))


def trunc(x: ValueLike) -> Value:
    return _rounded(functions.TRUNC, as_value(x))


def _rounded(op: Operator, x: Value) -> Value:
    return combine(op, x) if x.dtype.is_float else x


def isnan(x: ValueLike) -> Value:
    return combine(ops.NE, x, x) if as_value(x).dtype.is_float else as_value(False)


def isinf(x: ValueLike) -> Value:
    value = as_value(x)
    return combine(ops.EQ, abs(value), math.inf) if value.dtype.is_float else as_value(False)


def isfinite(x: ValueLike) -> Value:
    value = as_value(x)
    return combine(ops.LT, abs(value), math.inf) if value.dtype.is_float else as_value(True)


def signbit(x: ValueLike) -> Value:
    """Unlike `x < 0`, true for -0.0."""
    return combine(ops.LT, copysign(1.0, x) if as_value(x).dtype.is_float else x, 0)


def sign(x: ValueLike) -> Value:
    """-1, 0 or 1; NaN for NaN."""
    value = as_value(x)
    if value.dtype is BOOL:
        raise ArgumentError("sign does not take bool")
    result = build.cast(value.expr, value.dtype)
    for condition, number in ((value < 0, -1), (value > 0, 1), (combine(ops.EQ, value, 0), 0)):
        result = build.select(condition.expr, build.const(number, value.dtype), result)
    return Value(result, weak=value.weak)


def square(x: ValueLike) -> Value:
    value = as_value(x)
    value = value.astype(INT8) if value.dtype is BOOL else value
    return value * value


def reciprocal(x: ValueLike) -> Value:
    value = as_value(x)
    if not value.dtype.is_float:
        raise UnsupportedError(f"reciprocal is implemented for floats, not for {value.dtype}")
    return 1 / value


def power(base: ValueLike, exponent: ValueLike) -> Value:
    """Integers wrap. NumPy refuses a negative integer exponent, and so does this if it is a
    constant; one that comes from data gives the true power rounded towards zero.
    """
    x, y = as_value(base), as_value(exponent)
    dtype = common_type(x, y)
    dtype = {BOOL: INT8, INDEX: INT64}.get(dtype, dtype)
    known = y.expr.value if isinstance(y.expr, Const) else None
    if known is not None and known < 0 and not dtype.is_float:
        raise ArgumentError(f"an integer cannot be raised to the negative integer power {known}")
    weak = x.weak and y.weak
    x, y = Value(convert(x, dtype)), Value(convert(y, dtype))
    if known == 2:
        result = x * x
    elif not dtype.is_float:
        result = _by_squaring(x, y) if known is None else _by_known_squaring(x, int(known))
    elif known == 0.5:
        # As in NumPy. It differs from the general power at -0.0 and at minus infinity.
        result = combine(ops.SQRT, x)
    else:
        result = combine(functions.POWER, x, y)
    return Value(result.expr, weak=weak)


def _by_known_squaring(base: Value, exponent: int) -> Value:
    result = _number(1, base.dtype)
    for digit in f"{exponent:b}":
        result = result * result * base if digit == "1" else result * result
    return result


def _by_squaring(base: Value, exponent: Value) -> Value:
    dtype = base.dtype
    result, factor = _number(1, dtype), base
    for place in range(dtype.bits):
        is_set = combine(ops.NE, (exponent >> place) & 1, 0)
        result = Value(build.select(is_set.expr, (result * factor).expr, result.expr))
        factor = factor * factor
    # Only 1 and -1 have negative powers that are whole, and the loop has those right.
    vanishes = (exponent < 0) & combine(ops.NE, abs(base), 1)
    return Value(build.select(vanishes.expr, _number(0, dtype).expr, result.expr))


def _number(value: int, dtype: DType) -> Value:
    return Value(build.const(value, dtype))
