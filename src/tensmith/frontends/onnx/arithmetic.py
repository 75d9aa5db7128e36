"""Element-wise arithmetic, logic and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

from tensmith.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8
from tensmith.frontends.onnx.fields import read_dtype
from tensmith.frontends.onnx.node import TRANSLATORS, Node, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import arithmetic, norms
from tensmith.graph.decompose.terms import Term, as_real
from tensmith.graph.ops import Bitcast
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops import operators as ops
from tensmith.loops.math import functions

_OPERATORS = {
    "Abs": ops.ABS, "Acos": functions.ARCCOS, "Acosh": functions.ARCCOSH, "Add": ops.ADD,
    "And": ops.AND, "Asin": functions.ARCSIN, "Asinh": functions.ARCSINH,
    "Atan": functions.ARCTAN, "Atanh": functions.ARCTANH, "BitwiseAnd": ops.AND,
    "BitwiseNot": ops.NOT, "BitwiseOr": ops.OR, "BitwiseXor": ops.XOR, "Ceil": functions.CEIL,
    "Cos": functions.COS, "Cosh": functions.COSH, "Equal": ops.EQ, "Exp": ops.EXP,
    "Expm1": functions.EXPM1, "Floor": functions.FLOOR, "Less": ops.LT, "LessOrEqual": ops.LE,
    "Log1p": functions.LOG1P, "Mul": ops.MUL, "Neg": ops.NEG,
    "Not": ops.NOT, "Or": ops.OR, "Round": functions.RINT, "Sin": functions.SIN,
    "Sinh": functions.SINH, "Sqrt": ops.SQRT, "Sub": ops.SUB, "Tan": functions.TAN,
    "Tanh": ops.TANH, "Xor": ops.XOR,
}  # fmt: skip
_OLD_LIMITS = {"min": -3.4028234663852886e38, "max": 3.4028234663852886e38}


def _apply(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return b.apply(operator, *node.operands)


def _apply_swapped(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return b.apply(operator, node[1], node[0])


def _apply_in_turn(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return reduce(partial(b.apply, operator), node.operands)


TRANSLATORS.update(
    {name: partial(_apply, operator) for name, operator in _OPERATORS.items()},
    Greater=partial(_apply_swapped, ops.LT),
    GreaterOrEqual=partial(_apply_swapped, ops.LE),
    Max=partial(_apply_in_turn, ops.MAX),
    Min=partial(_apply_in_turn, ops.MIN),
    Sum=partial(_apply_in_turn, ops.ADD),
)


@translates("Mean")
def _mean(b: GraphBuilder, node: Node) -> Value:
    total = reduce(partial(b.apply, ops.ADD), (arithmetic.widen(b, x) for x in node.operands))
    return b.cast(b.apply(ops.DIV, total, len(node.inputs)), dtype_of(node[0]))


@translates("Div")
def _div(b: GraphBuilder, node: Node) -> Value:
    return arithmetic.divide(b, node[0], node[1])


@translates("Erf")
def _erf(b: GraphBuilder, node: Node) -> Value:
    """Before opset 13 it takes integers too."""
    return as_real(b, node[0]).apply(ops.ERF).astype(dtype_of(node[0])).value


@translates("Log")
def _log(b: GraphBuilder, node: Node) -> Value:
    return norms.logarithm(b, node[0])


@translates("Mod")
def _mod(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.FMOD if node.attributes.get("fmod") else ops.MOD, node[0], node[1])


@translates("Reciprocal")
def _reciprocal(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.DIV, 1, node[0])


@translates("Pow")
def _pow(b: GraphBuilder, node: Node) -> Value:
    """The result has the base's type, whatever the exponent's."""
    base, exponent = dtype_of(node[0]), dtype_of(node[1])
    if base.is_integer:
        common = FLOAT64 if exponent.is_float else base if base is exponent else INT64
    else:
        # In a narrower float a large odd exponent would round to an even one.
        is_known = (known := arithmetic.known_scalar(node[1])) is not None and abs(known) < 2**24
        is_narrow = is_known or (exponent.is_float and exponent.bits <= 32)
        common = FLOAT32 if is_narrow and base.bits <= 32 else FLOAT64
    result = arithmetic.power(b, b.cast(node[0], common), b.cast(node[1], common))
    if base.is_integer and common.is_float:
        # The general power may fall a few last places short of a result that is whole.
        result = b.apply(ops.MUL, result, 1 + 2.0**-50)
    return b.cast(result, base)


@translates("BitShift")
def _bit_shift(b: GraphBuilder, node: Node) -> Value:
    is_left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    return b.apply(ops.SHL if is_left else ops.SHR, node[0], node[1])


@translates("Sign")
def _sign(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, node[0])
    return ((x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)).where(x.equals(x), x).value


@translates("IsNaN")
def _is_nan(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.NE, node[0], node[0])


@translates("IsInf")
def _is_inf(b: GraphBuilder, node: Node) -> Value:
    # Nothing equals NaN, so that switches a side off.
    x = Term(b, node[0])
    above = math.inf if node.attributes.get("detect_positive", 1) else math.nan
    below = -math.inf if node.attributes.get("detect_negative", 1) else math.nan
    return (x.equals(above) | x.equals(below)).value


@translates("Where")
def _where(b: GraphBuilder, node: Node) -> Value:
    return b.select(*node.operands)


@translates("Clip")
def _clip(b: GraphBuilder, node: Node) -> Value:
    x = node[0]
    # Before opset 11, a limit that is left out is the largest float32.
    defaults = _OLD_LIMITS if node.opset < 11 and dtype_of(x).is_float else {}
    for number, (name, operator) in enumerate((("min", ops.MAX), ("max", ops.MIN)), 1):
        given = node.optional(number)
        limit = b.reshape(given, ()) if given else node.attributes.get(name, defaults.get(name))
        x = x if limit is None else b.apply(operator, x, limit)
    return x


@translates("Cast")
def _cast(b: GraphBuilder, node: Node) -> Value:
    return b.cast(node[0], read_dtype(node.attributes["to"]))


@translates("CastLike")
def _cast_like(b: GraphBuilder, node: Node) -> Value:
    return b.cast(node[0], dtype_of(node[1]))


@translates("BitCast")
def _bit_cast(b: GraphBuilder, node: Node) -> Value:
    # A bool is the byte 0 or 1.
    dtype = read_dtype(node.attributes["to"])
    source = b.cast(node[0], UINT8) if dtype_of(node[0]) is BOOL else node[0]
    return b.cast(b.emit(Bitcast, source, dtype=UINT8 if dtype is BOOL else dtype), dtype)
