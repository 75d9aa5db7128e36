"""Operators that some processors do in one instruction, and what they mean on the others."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tensmith.dtypes import INT32, as_dtype
from tensmith.loops.expr import Apply, Expr, Word
from tensmith.loops.math.terms import Term
from tensmith.loops.operators import Operator
from tensmith.target import Target


def _dot_bytes(total: Any, a: Any, b: Any) -> Any:
    unsigned, signed = np.array([a]).view(np.uint8), np.array([b]).view(np.int8)
    return total + unsigned.astype(np.int32) @ signed


# On int32s: the first, plus the dot product of the second's uint8s and the third's int8s.
DOT_U8_I8 = Operator("dot_u8_i8", _dot_bytes, ("int",))


def expand_missing(node: Expr, target: Target) -> Expr:
    """A rewrite rule for what the target cannot do at this width."""
    if not (isinstance(node, Apply) and node.op is DOT_U8_I8):
        return node
    widths = [16] * target.has("avx512vnni") + [4, 8] * target.has("avxvnni")
    if node.lanes in widths:
        return node
    total, a, b = map(Term, node.args)
    for shift in range(0, 32, 8):
        total += ((a >> shift) & 0xFF) * ((b << (24 - shift)) >> 24)
    return total.expr


def joined_by_shifts(word: Word) -> Expr:
    bits = word.args[0].dtype.bits
    parts = [Term(part).view(as_dtype(f"uint{bits}")).astype(INT32) for part in word.args]
    return reduce(operator.or_, (part << bits * place for place, part in enumerate(parts))).expr
