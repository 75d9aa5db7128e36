"""Python's own numbers, once they come from data, with their operators and `math`.

They are held in 64 bits. A call ends with an error where Python would raise one, or need more.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy.array import LONGEST, Array, scalar
from tensmith.frontends.numpy.dispatch import implements, name_of
from tensmith.frontends.numpy.number import PYTHON_NUMBERS, Number, on_host, operate
from tensmith.frontends.numpy.operands import as_array, as_type, read
from tensmith.frontends.numpy.operators import UFUNCS
from tensmith.frontends.numpy.trace import Trace
from tensmith.loops.expr import ONE, Dim

_TOO_LARGE = 2.0**63
# A bound on the magnitude of a result, from those on its operands.
_LIMITS: dict[str, Callable[..., float]] = {
    "add": operator.add, "sub": operator.add, "mul": operator.mul, "neg": abs, "abs": abs,
    "pos": abs, "floordiv": lambda a, b: a, "rshift": lambda a, b: a, "mod": lambda a, b: b,
}  # fmt: skip
# The operators that can overflow, as they are done in floats.
_IN_FLOATS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": operator.pow,
    "neg": operator.neg, "abs": abs, "floordiv": operator.truediv,
    "lshift": lambda a, b: a * np.exp2(np.minimum(b, 64)),
}  # fmt: skip
_UFUNC_NAMES = {
    "pow": "power", "atan2": "arctan2",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}  # fmt: skip


def limit_of(t: Trace, integer: Any) -> float:
    """A bound on its magnitude."""
    if isinstance(integer, Number):
        is_length = isinstance(integer.expr, Dim) and t.is_made_of_shapes(integer.expr)
        return LONGEST if is_length else math.inf
    return integer.limit if isinstance(integer, Array) else abs(int(integer))


@implements(operate)
def _operate(t: Trace, name: str, *numbers: Any) -> Array:
    if name not in ("and", "or", "xor"):
        # Python does arithmetic on its bools as on ints.
        numbers = tuple(t.call(int, x) if isinstance(x, bool) else x for x in numbers)
    last, is_fixed = numbers[-1], type(numbers[-1]) in PYTHON_NUMBERS
    if name in ("truediv", "floordiv", "mod") and not (is_fixed and last):
        t.refuse_any(read(t, t.call(np.equal, last, 0)), "a Python number is divided by zero")
    if name in ("lshift", "rshift") and not (is_fixed and last >= 0):
        t.refuse_any(read(t, t.call(np.less, last, 0)), "a shift count is negative")
    result, limit = t.call(UFUNCS[name], *numbers), math.inf
    if result.dtype.kind == "f" and name == "pow":
        _require_defined(t, "**", result, numbers)
    if result.dtype.kind == "i":
        limit = _LIMITS[name](*(limit_of(t, x) for x in numbers)) if name in _LIMITS else limit
        if name in _IN_FLOATS and not limit < _TOO_LARGE and not _is_plain_quotient(name, last):
            roughly = _IN_FLOATS[name](*(scalar(t, as_type(t, x, float)) for x in numbers))
            has_wrapped = ~(abs(roughly - result) < _TOO_LARGE / 2)
            t.refuse_any(has_wrapped.read(), "a Python int needs over 63 bits")
    return scalar(t, result.read(), weak=True, limit=limit)


def _is_plain_quotient(name: str, divisor: Any) -> bool:
    return name == "floordiv" and type(divisor) is int and divisor != -1


def _require_defined(t: Trace, name: str, result: Array, operands: Any) -> None:
    is_nan, is_infinite = t.call(np.isnan, result), t.call(np.isinf, result)
    for operand in operands:
        is_nan &= ~t.call(np.isnan, operand)
        is_infinite &= t.call(np.isfinite, operand)
    t.refuse_any(
        (is_nan | is_infinite).read(), f"{name} has no finite real result for these Python numbers"
    )


def _math(function: Any, t: Trace, /, *args: Any, **options: Any) -> Any:
    if options:
        return function(*args, **options)
    numbers = [
        t.call(float if x.dtype.kind == "f" else int, x) if isinstance(x, Array) else x
        for x in args
    ]
    if not any(isinstance(x, Array) for x in numbers):
        return on_host(t, function, *numbers)
    if function is math.log and len(numbers) == 2:
        return t.call(math.log, numbers[0]) / t.call(math.log, numbers[1])
    ufunc = getattr(np, _UFUNC_NAMES.get(function.__name__, function.__name__), None)
    if not isinstance(ufunc, np.ufunc) or ufunc.nin != len(args) or ufunc is np.remainder:
        raise t.unsupported(f"{name_of(function)} cannot take traced data; use NumPy's functions")
    result = t.call(ufunc, *numbers, **({"dtype": float} if ufunc in (np.power, np.fmod) else {}))
    if result.dtype.kind == "b":
        return t.call(bool, result)
    if function in (math.floor, math.ceil, math.trunc):
        return t.call(int, result)
    if function not in (math.hypot, math.degrees, math.fabs, math.tanh, math.atan, math.atan2):
        _require_defined(t, name_of(function), result, numbers)
    return t.call(float, result)


for _name, _function in vars(math).items():
    # These take sequences, whose items they convert or multiply by themselves.
    if callable(_function) and _name[0] != "_" and _name not in ("dist", "fsum", "prod", "sumprod"):
        implements(_function)(partial(_math, _function))


def _converted(kind: type, t: Trace, value: Any, /) -> Any:
    """`float(x)` and its like."""
    if isinstance(value, Number):
        return value if value.__class__ is kind else on_host(t, kind, value)
    array: Any = as_array(t, value)
    if array.weak and array.__class__ is kind:
        return array
    if find := array.on_host:
        return Number(t, t.host.compute(kind, find()))
    if any(size is not ONE for size in array.dims):
        raise t.invalid(f"an array of shape {array.dims} cannot become a Python {kind.__name__}")
    if kind is int and (array.dtype.kind == "f" or array.dtype == np.uint64):
        fits = abs(array.astype(float)) < _TOO_LARGE if array.dtype.kind == "f" else array < 2**63
        t.refuse_any((~fits).read(), "NaN, infinity or over 63 bits cannot become an int")
    limit = 2.0 ** (8 * array.itemsize) if array.dtype.kind != "f" else math.inf
    element = t.b.cast(t.b.reshape(array.read(), ()), np.dtype(kind))
    return scalar(t, element, weak=True, limit=limit)


for _kind in (bool, int, float):
    implements(_kind)(partial(_converted, _kind))


@implements(method="item")
def _item(t: Trace, a: Array, *position: Any) -> Any:
    element = a.flat[position[0]] if len(position) == 1 else a[position] if position else a
    return _converted(type(a.dtype.type(0).item()), t, element)


@implements(method="tolist")
def _tolist(t: Trace, a: Array) -> Any:
    return [row.tolist() for row in a] if a.dims else _item(t, a)
