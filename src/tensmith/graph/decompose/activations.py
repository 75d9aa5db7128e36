"""Activation functions."""

from __future__ import annotations

import math

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops.operators import (
    ABS,
    ADD,
    DIV,
    ERF,
    EXP,
    LT,
    MUL,
    NEG,
    TANH,
)


def sigmoid(b: GraphBuilder, x: Value) -> Value:
    # The exponential of -|x| never overflows, so tiny results keep their accuracy.
    small = b.apply(EXP, b.apply(NEG, b.apply(ABS, x)))
    numerator = b.select(b.apply(LT, x, 0), small, b.scalar(1, dtype_of(x)))
    return b.apply(DIV, numerator, b.apply(ADD, small, 1))


def gelu(b: GraphBuilder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        cubic = b.apply(ADD, x, b.apply(MUL, b.apply(MUL, b.apply(MUL, x, x), x), 0.044715))
        step = b.apply(TANH, b.apply(MUL, cubic, math.sqrt(2 / math.pi)))
    else:
        step = b.apply(ERF, b.apply(MUL, x, math.sqrt(0.5)))
    return b.apply(MUL, b.apply(MUL, x, 0.5), b.apply(ADD, step, 1))
