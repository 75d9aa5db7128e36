"""The scalar operators and what each one means.

Constant folding and the interpreter both call `evaluate`, so they cannot disagree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith.dtypes import DType

Scalar = bool | int | float

# Indices and truth values never wrap, so Python's own operators serve, and are far quicker.
_EXACT: dict[str, Callable[..., Scalar]] = {
    "lt": operator.lt,
    "eq": operator.eq,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}


@dataclass(frozen=True, eq=False)
class Operator:
    """Operands share one type, which is also the result's unless the operator `compares`."""

    name: str
    reference: Callable[..., Any]
    kinds: tuple[str, ...]
    symbol: str | None = None
    compares: bool = False

    def evaluate(self, dtype: DType, *operands: Scalar) -> Scalar:
        if dtype.kind in ("index", "bool") and self.name in _EXACT:
            return _EXACT[self.name](*operands)
        with np.errstate(all="ignore"):
            result = self.reference(*map(dtype.numpy.type, operands))
            scalar: Scalar = bool(result) if self.compares else dtype.numpy.type(result).item()
        return scalar

    def __repr__(self) -> str:
        return self.name


_FLOATS = ("float",)
_INTEGERS = ("int", "uint")
_NUMBERS = (*_INTEGERS, *_FLOATS)
_BITS = ("bool", *_INTEGERS)
_ANY = ("bool", *_NUMBERS)


def _truncated_quotient(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


ADD = Operator("add", np.add, _NUMBERS, "+")
SUB = Operator("sub", np.subtract, _NUMBERS, "-")
MUL = Operator("mul", np.multiply, _NUMBERS, "*")
DIV = Operator("div", np.divide, _FLOATS, "/")
FLOORDIV = Operator("floordiv", np.floor_divide, _NUMBERS, "//")
MOD = Operator("mod", np.mod, _NUMBERS, "%")
TRUNCDIV = Operator("truncdiv", _truncated_quotient, _INTEGERS)
FMOD = Operator("fmod", np.fmod, _NUMBERS)
MIN = Operator("min", np.minimum, _NUMBERS)
MAX = Operator("max", np.maximum, _NUMBERS)
NEG = Operator("neg", np.negative, _NUMBERS)
ABS = Operator("abs", np.abs, _NUMBERS)
SQRT = Operator("sqrt", np.sqrt, _FLOATS)
# a * b + c, rounded once or twice as the processor prefers.
MULADD = Operator("muladd", lambda a, b, c: a * b + c, _FLOATS)

LT = Operator("lt", np.less, _ANY, "<", compares=True)
LE = Operator("le", np.less_equal, _ANY, "<=", compares=True)
EQ = Operator("eq", np.equal, _ANY, "==", compares=True)
NE = Operator("ne", np.not_equal, _ANY, "!=", compares=True)

# Logical on bool, bitwise on integers.
AND = Operator("and", np.bitwise_and, _BITS, "&")
OR = Operator("or", np.bitwise_or, _BITS, "|")
XOR = Operator("xor", np.bitwise_xor, _BITS, "^")
NOT = Operator("not", np.invert, _BITS)
SHL = Operator("shl", np.left_shift, _INTEGERS, "<<")
SHR = Operator("shr", np.right_shift, _INTEGERS, ">>")

# `loops.math` expands these into the operators above.
EXP = Operator("exp", lambda x: np.exp(np.float64(x)), _FLOATS)
ERF = Operator("erf", math.erf, _FLOATS)
TANH = Operator("tanh", math.tanh, _FLOATS)


def convert(value: Scalar, dtype: DType) -> Scalar:
    """A cast: integers wrap, and a float becomes an integer by saturating, with NaN as 0."""
    if dtype.kind == "bool":
        return bool(value)
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return float(np.asarray(value).astype(dtype.numpy))
    limits = np.iinfo(dtype.numpy)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(limits.min, min(limits.max, value)))
    return (value - limits.min) % (1 << dtype.bits) + limits.min


def reinterpret(value: Scalar, source: DType, dtype: DType) -> Scalar:
    scalar: Scalar = np.array(value, source.numpy).view(dtype.numpy).item()
    return scalar
