"""Math functions as plain arithmetic, so that they vectorise on every back end.

Each is within 4 ULP in float32 and float64, with or without a fused multiply-add. docs/math.md has
the measurements.
"""

from __future__ import annotations

from collections.abc import Callable

from tensmith.loops import operators as ops
from tensmith.loops.expr import Apply, Expr
from tensmith.loops.math import (
    division,
    error_function,
    exponential,
    functions,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    roots,
    rounding,
    trigonometric,
)
from tensmith.loops.math.terms import Term
from tensmith.loops.operators import Operator

_ALGORITHMS: dict[Operator, Callable[..., Term]] = {
    ops.EXP: exponential.exp,
    functions.EXP2: exponential.exp2,
    functions.EXPM1: exponential.expm1,
    functions.LOG: logarithm.log,
    functions.LOG2: logarithm.log2,
    functions.LOG10: logarithm.log10,
    functions.LOG1P: logarithm.log1p,
    functions.SIN: trigonometric.sin,
    functions.COS: trigonometric.cos,
    functions.TAN: trigonometric.tan,
    functions.ARCSIN: inverse_trigonometric.arcsin,
    functions.ARCCOS: inverse_trigonometric.arccos,
    functions.ARCTAN: inverse_trigonometric.arctan,
    functions.ARCTAN2: inverse_trigonometric.arctan2,
    functions.SINH: hyperbolic.sinh,
    functions.COSH: hyperbolic.cosh,
    ops.TANH: hyperbolic.tanh,
    functions.ARCSINH: hyperbolic.arcsinh,
    functions.ARCCOSH: hyperbolic.arccosh,
    functions.ARCTANH: hyperbolic.arctanh,
    ops.ERF: error_function.erf,
    functions.ERFC: error_function.erfc,
    functions.POWER: power.power,
    functions.CBRT: roots.cbrt,
    functions.HYPOT: roots.hypot,
    functions.FLOOR: rounding.floor,
    functions.CEIL: rounding.ceil,
    functions.TRUNC: rounding.trunc,
    functions.RINT: rounding.rint,
    functions.COPYSIGN: rounding.copysign,
}
FUNCTIONS: tuple[Operator, ...] = tuple(_ALGORITHMS)
# On integers these are instructions.
_ALGORITHMS.update({ops.FLOORDIV: division.floor_divide, ops.MOD: division.mod})


def expand(node: Expr) -> Expr:
    """A rewrite rule that replaces a float32 or float64 math function with its arithmetic."""
    if isinstance(node, Apply) and node.op in _ALGORITHMS and node.dtype.is_float:
        return _ALGORITHMS[node.op](*map(Term, node.args)).expr
    return node
