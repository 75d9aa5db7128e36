"""Operators that some processors do in one instruction, and what they mean on the others."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tensmith.dtypes import FLOAT64, INT32, as_dtype
from tensmith.loops.expr import Apply, Expr, Word
from tensmith.loops.math.terms import Term, muladd, rarely
from tensmith.loops.operators import SQRT, Operator
from tensmith.target import Target


def _dot_bytes(total: Any, a: Any, b: Any) -> Any:
    unsigned, signed = np.array([a]).view(np.uint8), np.array([b]).view(np.int8)
    return total + unsigned.astype(np.int32) @ signed


# On int32s: the first, plus the dot product of the second's uint8s and the third's int8s.
DOT_U8_I8 = Operator("dot_u8_i8", _dot_bytes, ("int",))

# On whole AVX-512 vectors of float64: one over the square root, with a relative error under 2^-14.
ROOT_ESTIMATE = Operator("root_estimate", lambda x: 1 / np.sqrt(x), ("float",))


def expand_slow(node: Expr, target: Target) -> Expr:
    """A rewrite rule for what the target does faster in several instructions than in one."""
    is_root = isinstance(node, Apply) and node.op is SQRT and node.dtype is FLOAT64
    if not (is_root and node.lanes % 8 == 0 and target.backend == "llvm"):
        return node
    # Intel's divider takes 19 cycles over these 8 lanes, and no division can start meanwhile.
    is_slow = target.has("avx512f") and not target.llvm_cpu.startswith("znver")
    return _root_by_multiplying(Term(node.args[0]), Term(node)).expr if is_slow else node


def _root_by_multiplying(x: Term, by_divider: Term) -> Term:
    """Correctly rounded, since the true root lies between two sums that round to one value.

    It needs each multiply-add to be fused, as it is wherever there is AVX-512.
    """
    inverse = Term(Apply(ROOT_ESTIMATE, (x.expr,)))
    root = x * inverse
    error = muladd(-root, inverse, 1)
    change = error * muladd(error, 0.375, 0.5)
    # Now both are within 2^-40, and what the root lacks is `left / (2 * root)` to that accuracy.
    root, inverse = muladd(root, change, root), muladd(inverse, change, inverse)
    left = muladd(-root, root, x)
    one, other = (muladd(left, inverse * (0.5 + slack), root) for slack in (2**-36, -(2**-36)))
    # For tiny operands `left` would underflow. Infinity makes NaN of both sums.
    return rarely(~((one == other) & (x > 2.0**-800)), by_divider, one)


def has_byte_dot(target: Target, lanes: int) -> bool:
    return lanes in [16] * target.has("avx512vnni") + [4, 8] * target.has("avxvnni")


def expand_missing(node: Expr, target: Target) -> Expr:
    """A rewrite rule for what the target cannot do at this width."""
    if not (isinstance(node, Apply) and node.op is DOT_U8_I8):
        return node
    if has_byte_dot(target, node.lanes):
        return node
    total, a, b = map(Term, node.args)
    for shift in range(0, 32, 8):
        total += ((a >> shift) & 0xFF) * ((b << (24 - shift)) >> 24)
    return total.expr


def joined_by_shifts(word: Word) -> Expr:
    bits = word.args[0].dtype.bits
    parts = [Term(part).view(as_dtype(f"uint{bits}")).astype(INT32) for part in word.args]
    return reduce(operator.or_, (part << bits * place for place, part in enumerate(parts))).expr
