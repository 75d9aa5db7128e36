"""Element-wise operators, under PyTorch's rules for types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from tensmith.dtypes import BOOL, UINT8
from tensmith.frontends.torch.call import DTYPES, Call, Function, example_of, translates
from tensmith.graph.builder import Operand
from tensmith.graph.decompose import activations, arithmetic
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops import operators as ops
from tensmith.loops.math import functions


def computes(names: str) -> Callable[[Function], Function]:
    """As `translates`, with the first argument and all tensors in the type to compute in."""

    def register(function: Function) -> Function:
        def translate(c: Call, first: Operand, *others: Any) -> Any:
            rest = (_promoted(c, x) if isinstance(x, Value) else x for x in others)
            return function(c, _promoted(c, first), *rest)

        translates(names)(translate)
        return function

    return register


def _promoted(c: Call, x: Operand) -> Value:
    """A scalar beside a half is not rounded to it. Truth values count as 0 and 1."""
    if c.dtype is BOOL:
        return c.typed(c.typed(x), UINT8)
    return c.widened(c.typed(x) if isinstance(x, Value) and shape_of(x) else x)


def _apply(operator: ops.Operator, c: Call, *operands: Operand) -> Value:
    return c.b.apply(operator, *operands)


_PLAIN = {
    "abs": ops.ABS,
    "acos": functions.ARCCOS,
    "acosh": functions.ARCCOSH,
    "asin": functions.ARCSIN,
    "asinh": functions.ARCSINH,
    "atan": functions.ARCTAN,
    "atan2": functions.ARCTAN2,
    "atanh": functions.ARCTANH,
    "bitwise_and.Scalar bitwise_and.Tensor bitwise_and.Scalar_Tensor": ops.AND,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": ops.SHL,
    "bitwise_or.Scalar bitwise_or.Tensor bitwise_or.Scalar_Tensor": ops.OR,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": ops.SHR,
    "bitwise_xor.Scalar bitwise_xor.Tensor bitwise_xor.Scalar_Tensor": ops.XOR,
    "bitwise_left_shift.Scalar_Tensor __lshift__.Scalar __lshift__.Tensor": ops.SHL,
    "bitwise_right_shift.Scalar_Tensor __rshift__.Scalar __rshift__.Tensor": ops.SHR,
    "copysign.Scalar copysign.Tensor": functions.COPYSIGN,
    "cos": functions.COS,
    "cosh": functions.COSH,
    "div.Scalar div.Tensor true_divide.Tensor": ops.DIV,
    "erf": ops.ERF,
    "erfc": functions.ERFC,
    "exp": ops.EXP,
    "exp2": functions.EXP2,
    "expm1": functions.EXPM1,
    "floor_divide": ops.FLOORDIV,
    "fmod.Scalar fmod.Tensor": ops.FMOD,
    "hypot": functions.HYPOT,
    "log": functions.LOG,
    "log10": functions.LOG10,
    "log1p": functions.LOG1P,
    "log2": functions.LOG2,
    "maximum clamp_min clamp_min.Tensor": ops.MAX,
    "minimum clamp_max clamp_max.Tensor": ops.MIN,
    "mul.Scalar mul.Tensor": ops.MUL,
    "neg": ops.NEG,
    "prims::fma": ops.MULADD,
    "remainder.Scalar remainder.Tensor remainder.Scalar_Tensor": ops.MOD,
    "sin": functions.SIN,
    "sinh": functions.SINH,
    "sqrt": ops.SQRT,
    "tan": functions.TAN,
    "tanh": ops.TANH,
}
for _names, _operator in _PLAIN.items():
    computes(_names)(partial(_apply, _operator))


def _round(operator: ops.Operator, c: Call, x: Value) -> Value:
    return c.b.apply(operator, x) if c.dtype.is_float else x


computes("ceil")(partial(_round, functions.CEIL))
computes("floor")(partial(_round, functions.FLOOR))
computes("round")(partial(_round, functions.RINT))
computes("trunc")(partial(_round, functions.TRUNC))


@computes("round.decimals")
def _round_to_decimals(c: Call, x: Value, decimals: int) -> Value:
    there, back = (ops.MUL, ops.DIV) if decimals >= 0 else (ops.DIV, ops.MUL)
    scale = 10.0 ** abs(decimals)
    return c.b.apply(back, _round(functions.RINT, c, c.b.apply(there, x, scale)), scale)


def scaled(c: Call, x: Operand, factor: Operand) -> Operand:
    return x if factor == 1 else c.b.apply(ops.MUL, _promoted(c, factor), x)


@computes("add.Scalar add.Tensor")
def _add(c: Call, x: Value, y: Operand, alpha: Operand) -> Value:
    return c.b.apply(ops.ADD, x, scaled(c, y, alpha))


@computes("sub.Scalar sub.Tensor")
def _sub(c: Call, x: Value, y: Operand, alpha: Operand) -> Value:
    return c.b.apply(ops.SUB, x, scaled(c, y, alpha))


@computes("div.Scalar_mode div.Tensor_mode")
def _divide(c: Call, x: Value, y: Operand, rounding: str | None) -> Value:
    if rounding == "floor":
        return c.b.apply(ops.FLOORDIV, x, y)
    quotient = arithmetic.divide(c.b, x, c.widened(y))
    return _round(functions.TRUNC, c, c.typed(quotient)) if rounding else quotient


@computes("pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor")
def _power(c: Call, x: Value, y: Operand) -> Value:
    return arithmetic.power(c.b, x, y)


@computes("reciprocal")
def _reciprocal(c: Call, x: Value) -> Value:
    return c.b.apply(ops.DIV, 1, x)


@computes("rsqrt")
def _rsqrt(c: Call, x: Value) -> Value:
    return _reciprocal(c, c.b.apply(ops.SQRT, x))


@computes("sign")
def _sign(c: Call, x: Value) -> Value:
    """NaN gives 0."""
    above, below = (c.typed(c.b.apply(ops.LT, *pair), dtype_of(x)) for pair in ((0, x), (x, 0)))
    return c.b.apply(ops.SUB, above, below)


def _ignoring_nan(operator: ops.Operator, c: Call, x: Value, y: Value) -> Value:
    first, second = (c.choose(_is_nan(c, a), b, a) for a, b in ((x, y), (y, x)))
    return c.b.apply(operator, first, second)


computes("fmax")(partial(_ignoring_nan, ops.MAX))
computes("fmin")(partial(_ignoring_nan, ops.MIN))


@computes("clamp clamp.Tensor hardtanh")
def _clamp(c: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else c.b.apply(ops.MAX, x, low)
    return x if high is None else c.b.apply(ops.MIN, x, high)


@computes("relu")
def _relu(c: Call, x: Value) -> Value:
    return c.b.apply(ops.MAX, x, 0)


@computes("sigmoid")
def _sigmoid(c: Call, x: Value) -> Value:
    return activations.sigmoid(c.b, x)


@computes("gelu")
def _gelu(c: Call, x: Value, approximate: str) -> Value:
    return activations.gelu(c.b, x, approximate=approximate == "tanh")


@computes("leaky_relu")
def _leaky_relu(c: Call, x: Value, slope: Operand) -> Value:
    return activations.leaky_relu(c.b, x, slope)


@computes("elu")
def _elu(c: Call, x: Value, alpha: Operand, scale: Operand, input_scale: Operand) -> Value:
    return activations.elu(c.b, x, alpha, scale, input_scale)


@computes("mish")
def _mish(c: Call, x: Value) -> Value:
    return activations.mish(c.b, x)


def _compare(operator: ops.Operator, order: int, c: Call, *operands: Operand) -> Value:
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    _, common = elementwise_dtypes(*example_of(c.node.args), type_promotion_kind=kind)
    return c.b.apply(operator, *(c.typed(x, DTYPES[common]) for x in operands[::order]))


translates("eq.Scalar eq.Tensor")(partial(_compare, ops.EQ, 1))
translates("ne.Scalar ne.Tensor")(partial(_compare, ops.NE, 1))
translates("lt.Scalar lt.Tensor")(partial(_compare, ops.LT, 1))
translates("le.Scalar le.Tensor")(partial(_compare, ops.LE, 1))
translates("gt.Scalar gt.Tensor")(partial(_compare, ops.LT, -1))
translates("ge.Scalar ge.Tensor")(partial(_compare, ops.LE, -1))


def _in_result_type(operator: ops.Operator, c: Call, *operands: Value) -> Value:
    return c.b.apply(operator, *map(c.typed, operands))


translates("logical_and")(partial(_in_result_type, ops.AND))
translates("logical_or")(partial(_in_result_type, ops.OR))
translates("logical_xor")(partial(_in_result_type, ops.XOR))
translates("logical_not bitwise_not")(partial(_in_result_type, ops.NOT))


@translates("isnan")
def _is_nan(c: Call, x: Value) -> Value:
    return c.b.apply(ops.NE, x, x)


@translates("isinf")
def _is_infinite(c: Call, x: Value) -> Value:
    if not dtype_of(x).is_float:
        return c.filled(False)
    return c.b.apply(ops.EQ, c.b.apply(ops.ABS, x), math.inf)


@translates("signbit")
def _sign_bit(c: Call, x: Value) -> Value:
    signed = c.b.apply(functions.COPYSIGN, 1, x) if dtype_of(x).is_float else x
    return c.b.apply(ops.LT, signed, 0)


@translates("where.self")
def _where(c: Call, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return c.choose(condition, c.typed(chosen), c.typed(otherwise))
