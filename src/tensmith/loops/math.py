"""Math functions as branch-free arithmetic, so that they vectorise on every back end.

Each polynomial is a weighted minimax fit on the stated interval, lowest power first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensmith.dtypes import FLOAT32, INT32, DType
from tensmith.errors import UnsupportedError
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, bitcast, const, select
from tensmith.loops.expr import Apply, Expr
from tensmith.loops.operators import Operator

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP = (0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559)
# erf(x) / x - 1 in x^2, for |x| <= 1
_ERF_NEAR_ZERO = (0.12837912, -0.37612325, 0.1128018, -0.026711311, 0.0049175513, -0.0005631422)
# The fourth root of 1 - erf(x) in x - 1, for 1 <= x <= 4
_ERF_TAIL = (
    0.62976956, -0.41548797, 0.004361156, 0.050608773,
    -0.0032092219, -0.0061914716, 0.0018283781, -0.00015711058,
)  # fmt: skip
# (tanh(x) / x - 1) / x^2 in x^2, for |x| <= 0.625
_TANH_NEAR_ZERO = (-0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447)

# Few enough bits that its product with any exponent is exact.
_LN2_HIGH = 0.693359375
# Adding this leaves a small number's nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def _op(op: Operator, *args: Expr | float) -> Expr:
    dtype = next(arg.dtype for arg in args if isinstance(arg, Expr))
    return apply(op, *(arg if isinstance(arg, Expr) else const(arg, dtype) for arg in args))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _op(ops.MULADD, result, x, coefficient)
    return result


def _with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    sign = _op(ops.AND, bitcast(x, INT32), -(2**31))
    return bitcast(_op(ops.OR, bitcast(magnitude, INT32), sign), FLOAT32)


def _power_of_two(exponent: Expr) -> Expr:
    return bitcast(_op(ops.SHL, _op(ops.ADD, exponent, _EXPONENT_BIAS), _MANTISSA_BITS), FLOAT32)


def _exp(x: Expr) -> Expr:
    # Past these limits the result is already 0 or infinity. NaN passes through.
    x = _op(ops.MIN, _op(ops.MAX, x, -104.0), 89.0)
    shifted = _op(ops.MULADD, x, 1 / math.log(2), _ROUNDER)
    n = _op(ops.SUB, shifted, _ROUNDER)
    r = _op(ops.MULADD, n, _LN2_HIGH - math.log(2), _op(ops.MULADD, n, -_LN2_HIGH, x))
    result = _polynomial(r, (1.0, 1.0, *_EXP))
    # 2^n is applied in two halves, because near either limit it is not itself a normal number.
    exponent = _op(ops.SUB, bitcast(shifted, INT32), bitcast(const(_ROUNDER, FLOAT32), INT32))
    half = _op(ops.SHR, exponent, 1)
    result = _op(ops.MUL, result, _power_of_two(half))
    return _op(ops.MUL, result, _power_of_two(_op(ops.SUB, exponent, half)))


def _erf(x: Expr) -> Expr:
    size = _op(ops.MIN, _op(ops.ABS, x), 4.0)
    near_zero = _op(ops.MULADD, size, _polynomial(_op(ops.MUL, size, size), _ERF_NEAR_ZERO), size)
    root = _polynomial(_op(ops.SUB, size, 1.0), _ERF_TAIL)
    square = _op(ops.MUL, root, root)
    tail = _op(ops.MULADD, _op(ops.NEG, square), square, 1.0)
    return _with_sign_of(select(_op(ops.LT, size, 1.0), near_zero, tail), x)


def _tanh(x: Expr) -> Expr:
    size = _op(ops.MIN, _op(ops.ABS, x), 10.0)
    square = _op(ops.MUL, size, size)
    correction = _op(ops.MUL, square, _polynomial(square, _TANH_NEAR_ZERO))
    near_zero = _op(ops.MULADD, size, correction, size)
    tail = _op(ops.SUB, 1.0, _op(ops.DIV, 2.0, _op(ops.ADD, _exp(_op(ops.ADD, size, size)), 1.0)))
    return _with_sign_of(select(_op(ops.LT, size, 0.625), near_zero, tail), x)


_FUNCTIONS: dict[Operator, Callable[[Expr], Expr]] = {ops.EXP: _exp, ops.ERF: _erf, ops.TANH: _tanh}


def check_supported(op: Operator, dtype: DType) -> None:
    if op in _FUNCTIONS and dtype is not FLOAT32:
        raise UnsupportedError(f"{op} is implemented for float32, not for {dtype}")


def expand(node: Expr) -> Expr:
    """A rewrite rule that replaces a math function with its arithmetic."""
    if isinstance(node, Apply) and node.op in _FUNCTIONS:
        check_supported(node.op, node.dtype)
        return _FUNCTIONS[node.op](*node.args)
    return node
