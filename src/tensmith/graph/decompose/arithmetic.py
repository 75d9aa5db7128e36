"""Arithmetic that is more than one operator."""

from __future__ import annotations

import math

from tensmith.dtypes import FLOAT32
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.folding import known_elements
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import Const
from tensmith.loops.math.functions import POWER
from tensmith.loops.operators import DIV, MUL, SQRT, TRUNCDIV, Scalar

# Each multiplication rounds, so a longer chain would be less accurate than the general power.
_MOST_FACTORS = 8


def widen(b: GraphBuilder, x: Value) -> Value:
    """A half as float32, so that a chain of operations on it rounds once, at its end."""
    return b.cast(x, FLOAT32) if dtype_of(x).is_half else x


def known_scalar(x: Value) -> Scalar | None:
    """The number that fills a small constant, if only one does."""
    match list(set(known_elements(x) or ())):
        case [Const(value)]:
            return value
    return None


def divide(b: GraphBuilder, x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return b.apply(DIV if dtype_of(x).is_float else TRUNCDIV, x, y)


def power(b: GraphBuilder, x: Value, y: Operand) -> Value:
    """As `np.power` on operands of one type. Negative powers of integers round towards zero."""
    dtype = dtype_of(x)
    y = y if isinstance(y, Value) else b.scalar(y, dtype)
    exponent = known_scalar(y)
    x, y = b.broadcast_together(x, y)
    if exponent is not None and dtype.is_integer and exponent >= 0:
        return whole_power(b, x, int(exponent))
    if not dtype.is_float:
        return b.emit(ops.IntegerPower, x, y)
    if exponent is None:
        result = b.apply(POWER, x, y)
    elif exponent in range(_MOST_FACTORS + 1):
        result = whole_power(b, widen(b, x), int(exponent))
    elif exponent in (0.5, -0.5):
        root = b.apply(SQRT, widen(b, x))
        result = root if exponent > 0 else b.apply(DIV, 1, root)
    elif exponent in (1.5, -1.5):
        result = _three_halves(b, widen(b, x), is_inverse=exponent < 0)
    elif exponent in (-1, -2):
        result = whole_power(b, b.apply(DIV, 1, widen(b, x)), -int(exponent))
    else:
        result = b.apply(POWER, x, y)
    return b.cast(result, dtype)


def _three_halves(b: GraphBuilder, x: Value, *, is_inverse: bool) -> Value:
    x = b.select(b.apply("eq", x, -math.inf), b.scalar(math.inf, dtype_of(x)), x)
    if not is_inverse:
        return b.apply(MUL, x, b.apply(SQRT, x))
    # Scaled, so that the product is a normal number wherever its inverse is finite and not zero.
    shift = 70 if dtype_of(x) is FLOAT32 else 600
    down, up = (b.scalar(2.0**n, dtype_of(x)) for n in (-shift, shift))
    scale = b.select(b.apply("lt", 1, x), down, up)
    return b.apply(DIV, scale, b.apply(MUL, b.apply(MUL, x, scale), b.apply(SQRT, x)))


def whole_power(b: GraphBuilder, x: Value, exponent: int) -> Value:
    """By repeated squaring, for an exponent that is not negative."""
    if exponent <= 1:
        return x if exponent else b.broadcast(b.scalar(1, dtype_of(x)), shape_of(x))
    half = whole_power(b, x, exponent // 2)
    square = b.apply(MUL, half, half)
    return b.apply(MUL, square, x) if exponent % 2 else square
