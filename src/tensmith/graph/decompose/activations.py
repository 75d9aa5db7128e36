"""Activation functions. NaN passes through each, and halves are computed with as float32."""

from __future__ import annotations

import math

from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import dtype_of
from tensmith.ir import Value
from tensmith.loops.math.functions import EXPM1, LOG1P
from tensmith.loops.operators import ERF, EXP, TANH


def _wide(b: GraphBuilder, x: Value) -> Term:
    return Term(b, widen(b, x))


def _like(result: Term, x: Value) -> Value:
    return result.astype(dtype_of(x)).value


def sigmoid(b: GraphBuilder, x: Value) -> Value:
    # The exponential of -|x| never overflows, so tiny results keep their accuracy.
    v = _wide(b, x)
    small = (-abs(v)).apply(EXP)
    return _like(small.where(v < 0, 1) / (small + 1), x)


def gelu(b: GraphBuilder, x: Value, *, approximate: bool) -> Value:
    v = _wide(b, x)
    if approximate:
        step = ((v + v * v * v * 0.044715) * math.sqrt(2 / math.pi)).apply(TANH)
    else:
        step = (v * math.sqrt(0.5)).apply(ERF)
    return _like(v * 0.5 * (step + 1), x)


def leaky_relu(b: GraphBuilder, x: Value, slope: Operand) -> Value:
    v = Term(b, x)
    return (v * slope).where(v < 0, v).value


def elu(b: GraphBuilder, x: Value, alpha: Operand, scale: Operand = 1, inner: Operand = 1) -> Value:
    """`scale * x` above 0, and `scale * alpha * (exp(inner * x) - 1)` below."""
    v = _wide(b, x)
    return _like(((v * inner).apply(EXPM1) * alpha).where(v < 0, v) * scale, x)


def softplus(b: GraphBuilder, x: Value) -> Value:
    v = _wide(b, x)
    return _like(v.at_least(0) + (-abs(v)).apply(EXP).apply(LOG1P), x)


def mish(b: GraphBuilder, x: Value) -> Value:
    # With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2). Past 20 it rounds to 1.
    v = _wide(b, x)
    e = v.at_most(20).apply(EXP)
    n = e * (e + 2)
    return _like(v * (n / (n + 2)), x)


def hard_sigmoid(b: GraphBuilder, x: Value, slope: float, offset: float) -> Value:
    return _like((_wide(b, x) * slope + offset).clip(0, 1), x)
