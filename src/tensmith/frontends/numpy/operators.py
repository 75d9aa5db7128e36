"""Python's operators on traced arrays and scalars, each of which is a ufunc."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.frontends.numpy import number
from tensmith.frontends.numpy.number import PYTHON_NUMBERS, Number, Traced


class Operators(Traced):
    """A scalar cannot change. A `weak` one is a Python number that comes from data."""

    __slots__ = ("is_scalar", "weak")
    is_scalar: bool
    weak: bool


def is_python_number(value: object) -> bool:
    return type(value) in (*PYTHON_NUMBERS, Number) or (isinstance(value, Operators) and value.weak)


UFUNCS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "matmul": np.matmul,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute,
    "invert": np.invert,
}  # fmt: skip


def _operator(name: str, *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        operands = [*others, self] if swapped else [self, *others]
        is_mask = not (swapped or self.is_scalar) and self.dtype.kind == "b"
        if name == "pow" and is_mask and others[0].__class__ is int and others[0] == 2:
            # NumPy's operator squares here, which gives another type than np.power does.
            return self.owner.call(np.square, self)
        if all(map(is_python_number, operands)):
            return self.owner.call(number.operate, name, *operands)
        return self.owner.call(UFUNCS[name], *operands)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if self.is_scalar:
            return NotImplemented
        return self.owner.call(UFUNCS[name], self, other, out=self)

    return method


for _name in (*number.ARITHMETIC, *number.COMPARISONS, *number.UNARY, "matmul"):
    setattr(Operators, f"__{_name}__", _operator(_name))
for _name in (*number.ARITHMETIC, "matmul"):
    setattr(Operators, f"__r{_name}__", _operator(_name, swapped=True))
    setattr(Operators, f"__i{_name}__", _in_place(_name))
