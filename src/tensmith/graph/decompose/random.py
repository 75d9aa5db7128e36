"""Random numbers from a counter: each element hashes its position with a key (SplitMix64)."""

from __future__ import annotations

import math

from tensmith.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.terms import Term, counting, number
from tensmith.graph.types import Shape
from tensmith.loops.math.functions import COS, LOG1P
from tensmith.loops.operators import SQRT
from tensmith.loops.polynomial import product

_GOLDEN_STEP = 0x9E3779B97F4A7C15


def key_from(b: GraphBuilder, seed: int | None) -> Term:
    """With a seed, the same in every call. With none, another in each call and for each use."""
    if seed is not None:
        return _mixed(number(b, seed % 2**64, UINT64))
    return _mixed(Term(b, b.emit(ops.Entropy)))


def _mixed(bits: Term) -> Term:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def uniform(key: Term, shape: Shape, dtype: DType) -> Term:
    """From 0 up to but not including 1. Halves come as float32."""
    steps = (counting(key.b, product(shape), UINT64) + 1).reshape(*shape)
    whole, real, digits = (INT64, FLOAT64, 53) if dtype is FLOAT64 else (INT32, FLOAT32, 24)
    bits = _mixed(key + steps * _GOLDEN_STEP) >> 64 - digits
    return bits.astype(whole).astype(real) * 2.0**-digits


def normal(key: Term, shape: Shape, dtype: DType) -> Term:
    """By Box and Muller's method. Halves come as float32."""
    radius = ((-uniform(key, shape, dtype)).apply(LOG1P) * -2).apply(SQRT)
    return radius * (uniform(_mixed(~key), shape, dtype) * math.tau).apply(COS)
