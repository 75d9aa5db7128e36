"""Arithmetic that is more than one operator."""

from __future__ import annotations

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.operators import (
    DIV,
    MUL,
    TRUNCDIV,
)


def divide(b: GraphBuilder, x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return b.apply(DIV if dtype_of(x).is_float else TRUNCDIV, x, y)


def whole_power(b: GraphBuilder, x: Value, exponent: int) -> Value:
    """By repeated squaring, for an exponent that is not negative."""
    if exponent <= 1:
        return x if exponent else b.broadcast(b.scalar(1, dtype_of(x)), shape_of(x))
    half = whole_power(b, x, exponent // 2)
    square = b.apply(MUL, half, half)
    return b.apply(MUL, square, x) if exponent % 2 else square
