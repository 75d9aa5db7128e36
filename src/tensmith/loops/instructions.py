"""Other ways to a result, for targets with a slow instruction or an especially useful one."""

from __future__ import annotations

import numpy as np

from tensmith.dtypes import FLOAT64
from tensmith.loops.expr import Apply, Expr
from tensmith.loops.math.exponential import exp_by_scaling
from tensmith.loops.math.terms import Term, muladd, rarely
from tensmith.loops.operators import EXP, SQRT, Operator
from tensmith.target import Target

# On whole AVX-512 vectors of float64: one over the square root, with a relative error under 2^-14.
ROOT_ESTIMATE = Operator("root_estimate", lambda x: 1 / np.sqrt(x), ("float",))


# On whole AVX-512 vectors: the first times 2 to the power of the second, which is a whole number.
SCALE = Operator("scale", lambda x, n: x * np.exp2(n), ("float",))


def expand_by_scaling(node: Expr, target: Target) -> Expr:
    """A rewrite rule for exponentials, where one instruction scales by any power of two."""
    if not (isinstance(node, Apply) and node.op is EXP and target.backend == "llvm"):
        return node
    if not target.has("avx512f") or node.lanes % target.lanes(node.dtype):
        return node
    return exp_by_scaling(Term(node.args[0]), _scale).expr


def _scale(x: Term, power: Term) -> Term:
    return Term(Apply(SCALE, (x.expr, power.expr)))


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
