"""The math functions as operators. Each `reference` works in float64, whatever the type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.loops.operators import Operator


def _operator(function: Callable[..., Any]) -> Operator:
    return Operator(function.__name__, lambda *args: function(*map(np.float64, args)), ("float",))


def _power(x: Any, y: Any) -> Any:
    # Scalars' own operator is C's pow. np.power takes a lone 0.5 for a square root, which differs
    # at -0 and at minus infinity.
    return np.float64(x) ** np.float64(y)


EXP2 = _operator(np.exp2)
EXPM1 = _operator(np.expm1)
LOG = _operator(np.log)
LOG2 = _operator(np.log2)
LOG10 = _operator(np.log10)
LOG1P = _operator(np.log1p)
SIN = _operator(np.sin)
COS = _operator(np.cos)
TAN = _operator(np.tan)
ARCSIN = _operator(np.arcsin)
ARCCOS = _operator(np.arccos)
ARCTAN = _operator(np.arctan)
ARCTAN2 = _operator(np.arctan2)
SINH = _operator(np.sinh)
COSH = _operator(np.cosh)
ARCSINH = _operator(np.arcsinh)
ARCCOSH = _operator(np.arccosh)
ARCTANH = _operator(np.arctanh)
CBRT = _operator(np.cbrt)
HYPOT = _operator(np.hypot)
FLOOR = _operator(np.floor)
CEIL = _operator(np.ceil)
TRUNC = _operator(np.trunc)
RINT = _operator(np.rint)
COPYSIGN = _operator(np.copysign)
ERFC = _operator(math.erfc)
POWER = Operator("power", _power, ("float",))
