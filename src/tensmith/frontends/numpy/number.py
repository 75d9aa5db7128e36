"""Python numbers that change from call to call: float arguments, and sizes.

Python itself does their arithmetic, at each call, so it is exactly Python's. Only a use that needs
the actual value, such as `range(n)`, ties the compiled code to that value.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable
from typing import Any

from tensmith import recipe
from tensmith.frontends.numpy.trace import Trace
from tensmith.loops import index as ix
from tensmith.loops import polynomial
from tensmith.loops.build import less
from tensmith.loops.expr import Expr

PYTHON_NUMBERS = (bool, int, float)

_ON_SIZES: dict[object, Callable[..., Expr]] = {
    operator.add: polynomial.add,
    operator.sub: polynomial.sub,
    operator.mul: polynomial.mul,
    operator.neg: lambda a: polynomial.mul(a, -1),
    operator.floordiv: ix.floordiv,
    operator.mod: ix.mod,
}


def is_traced_code(frame: types.FrameType) -> bool:
    """Its globals are stand-ins."""
    return type(frame.f_globals) is not dict


def operate(name: str, *numbers: Any) -> Any:
    """One of Python's operators, on Python's own numbers."""
    return getattr(operator, f"__{name}__")(*numbers)


class Traced:
    """Stands for one of the user's values, and takes over the NumPy calls that it is passed to."""

    __slots__ = ("owner",)
    owner: Trace

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **keywords: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.owner.call(function, *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self.owner.call(function, *args, **keywords)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)


class Number(Traced):
    """An int has an `expr` if it is a polynomial in sizes."""

    __slots__ = ("expr", "place")

    def __init__(self, trace: Trace, place: int, expr: Expr | None = None) -> None:
        self.owner = trace
        self.place = place
        self.expr = expr

    @property
    def example(self) -> Any:
        """Its value in the call that is being traced."""
        return self.owner.host.values[self.place]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    def pinned(self) -> Any:
        return self.owner.host.pin(self.place)

    def as_index(self) -> Expr:
        if self.expr is not None:
            return self.owner.use(self.expr)
        if self.example < 0:
            return polynomial.as_index(self.pinned())
        return self.owner.use(self.owner.dim(f"number{self.place}", self.place))

    def __bool__(self) -> bool:
        return bool(self.owner.host.pin(self.owner.host.compute(bool, self.place)))

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.owner.host.pin(self.owner.host.compute(int, self.place)))

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __copy__(self, memo: object = None) -> Number:
        return self

    __deepcopy__ = __copy__

    def __round__(self, *digits: Any) -> Any:
        return on_host(self.owner, round, self, *digits)


def on_host(trace: Trace, function: Callable[..., Any], *operands: Any) -> Any:
    """A function of Numbers and constants, which Python will work out at each call."""
    places = [x.place if isinstance(x, Number) else trace.host.constant(x) for x in operands]
    place = trace.host.compute(function, *places)
    kind = type(trace.host.values[place])
    if kind not in PYTHON_NUMBERS or (kind is bool and trace.compares_identities):
        return trace.host.pin(place)
    trace.has_open_bool |= kind is bool
    if function is operator.pow:
        # A negative exponent makes a float of an int, and a negative base can make a complex.
        trace.host.check(recipe.has_type, place, kind)
    return Number(trace, place, _size_of(trace, function, operands) if kind is int else None)


def _size_of(trace: Trace, function: object, operands: tuple[Any, ...]) -> Expr | None:
    sizes = [x.expr if isinstance(x, Number) else polynomial.as_index(x) for x in operands]
    known = [size for size in sizes if size is not None]
    if function not in _ON_SIZES or len(known) < len(sizes):
        return None
    divides = function in (operator.floordiv, operator.mod)
    return None if divides and not trace.decide(less(0, known[1])) else _ON_SIZES[function](*known)


def _method(function: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(type(other) in (*PYTHON_NUMBERS, Number) for other in others):
            return NotImplemented
        return on_host(self.owner, function, *((*others, self) if swapped else (self, *others)))

    return method


ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "pos", "abs", "invert")

for _name in (*ARITHMETIC, *COMPARISONS, *UNARY):
    setattr(Number, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
for _name in ARITHMETIC:
    setattr(Number, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), swapped=True))
for _function in (math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _method(_function))
