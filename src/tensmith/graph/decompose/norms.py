"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import mean, reduce
from tensmith.ir import Value
from tensmith.loops.operators import (
    ADD,
    DIV,
    EXP,
    MUL,
    SQRT,
    SUB,
)
from tensmith.te.reduction import MAX, SUM


def softmax(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    weights = b.apply(EXP, b.apply(SUB, x, reduce(b, MAX, x, axes)))
    return b.apply(MUL, weights, b.apply(DIV, 1, reduce(b, SUM, weights, axes)))


def standardize(
    b: GraphBuilder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1; its mean; and the reciprocal of its deviation."""
    centre = mean(b, x, axes)
    centred = b.apply(SUB, x, centre)
    variance = mean(b, b.apply(MUL, centred, centred), axes)
    scale = b.apply(DIV, 1, b.apply(SQRT, b.apply(ADD, variance, epsilon)))
    return b.apply(MUL, centred, scale), centre, scale
