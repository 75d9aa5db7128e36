"""The functions that users write kernels with. Their names and results follow NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from tensmith.dtypes import BOOL, INDEX, DTypeLike, as_dtype
from tensmith.errors import ArgumentError
from tensmith.limits import LONGEST_INDEX
from tensmith.loops import operators as ops
from tensmith.loops.bounds import is_size
from tensmith.loops.build import cast, load
from tensmith.loops.expr import Const, Dim, Expr, Var
from tensmith.loops.polynomial import as_index
from tensmith.loops.sizes import expect_storable
from tensmith.te.guarding import safe_select
from tensmith.te.tensor import Computed, Constant, Placeholder, Tensor, family_of
from tensmith.te.value import Value, ValueLike, as_value, combine, common_type, convert

Shape = Sequence[ValueLike] | ValueLike
Element = Callable[..., ValueLike]


class Scalar(Value):
    """A number that is passed at the call. List it among a kernel's arguments."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Placeholder) -> None:
        super().__init__(load(tensor, ()))
        self.tensor = tensor


def dim(name: str) -> Value:
    """A size that is known only at the call. Sizes with one name are one size."""
    if not isinstance(name, str):
        raise ArgumentError(f"ts.dim takes a name, got {name!r}")
    return Value(Dim(name))


def placeholder(shape: Shape, dtype: DTypeLike = "float32", name: str = "input") -> Tensor:
    """An input tensor."""
    return Placeholder(name, as_dims(shape, name), as_dtype(dtype))


def constant(array: ArrayLike, name: str = "constant") -> Tensor:
    """A tensor that is known when compiling. The array is copied."""
    return Constant(name, np.array(array))


def scalar(dtype: DTypeLike = "float32", name: str = "scalar") -> Value:
    """An input that is one number."""
    return Scalar(Placeholder(name, (), as_dtype(dtype)))


@overload
def compute(shape: Shape, element: Element, name: str = ...) -> Tensor: ...
@overload
def compute(
    shape: Shape, element: Callable[..., tuple[ValueLike, ...]], name: str = ...
) -> tuple[Tensor, ...]: ...
def compute(
    shape: Shape, element: Callable[..., Any], name: str = "compute"
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose element at some indices is `element(*indices)`; several, for a tuple."""
    axes = axes_for(element, as_dims(shape, name), name)
    result = element(*map(Value, axes))
    if isinstance(result, tuple) and result:
        return family_of(name, axes, [stored(part) for part in result])
    return Computed(name, axes, stored(result))


def stored(value: ValueLike) -> Expr:
    """As a tensor holds it: an index becomes an int64."""
    given = as_value(value)
    return cast(given.expr, given.dtype)


def axes_for(element: Callable[..., Any], dims: Sequence[Expr], name: str) -> tuple[Var, ...]:
    """Loop variables that are named after the function's parameters."""
    if not callable(element):
        raise ArgumentError(f"{name} needs a function of its indices, got {element!r}")
    signature = inspect.signature(element)
    try:
        bound = signature.bind(*dims)
    except TypeError:
        message = f"{name} has {len(dims)} axes, but its function takes {signature}"
        raise ArgumentError(message) from None
    names = []
    for parameter, given in bound.arguments.items():
        starred = isinstance(given, tuple)
        names += [f"{parameter}{i}" for i in range(len(given))] if starred else [parameter]
    return tuple(map(Var, names, dims))


def as_dims(shape: Shape, owner: str) -> tuple[Expr, ...]:
    dims = []
    for size in shape if isinstance(shape, Sequence) else [shape]:
        dims.append(as_index_of(size))
        if dims[-1].dtype is not INDEX or not is_size(dims[-1]) or dims[-1].high < 0:
            kinds = f"a whole number or made of ts.dim, in at most {LONGEST_INDEX} parts"
            raise ArgumentError(f"{owner}: a size is {kinds}, got {size}")
    expect_storable(owner, dims)
    return tuple(dims)


def as_index_of(value: ValueLike) -> Expr:
    """NumPy's integers count as indices, as Python's do."""
    expr = as_value(value).expr
    return as_index(int(expr.value)) if isinstance(expr, Const) and expr.dtype.is_integer else expr


def where(condition: ValueLike, chosen: ValueLike, otherwise: ValueLike) -> Value:
    """The side that it does not pick cannot fail, so it can guard a border."""
    a, b = as_value(chosen), as_value(otherwise)
    dtype = common_type(a, b)
    test = cast(as_value(condition).expr, BOOL)
    return Value(safe_select(test, convert(a, dtype), convert(b, dtype)), weak=a.weak and b.weak)


def maximum(a: ValueLike, b: ValueLike) -> Value:
    return combine(ops.MAX, a, b)


def minimum(a: ValueLike, b: ValueLike) -> Value:
    return combine(ops.MIN, a, b)


def clip(x: ValueLike, low: ValueLike | None = None, high: ValueLike | None = None) -> Value:
    """A bound that is None, or a Python integer beyond the range of x's type, is no bound."""
    result = as_value(x)
    if result.dtype.is_integer and not result.weak:
        limits = np.iinfo(result.dtype.numpy)
        low = None if isinstance(low, int) and low < limits.min else low
        high = None if isinstance(high, int) and high > limits.max else high
    result = result if low is None else maximum(result, low)
    return result if high is None else minimum(result, high)


def truncdiv(a: ValueLike, b: ValueLike) -> Value:
    """Integer division that rounds towards zero."""
    return combine(ops.TRUNCDIV, a, b)


def fmod(a: ValueLike, b: ValueLike) -> Value:
    """The remainder with the sign of `a`."""
    return combine(ops.FMOD, a, b)


def logical_and(a: ValueLike, b: ValueLike) -> Value:
    return as_value(a).astype(BOOL) & as_value(b).astype(BOOL)


def logical_or(a: ValueLike, b: ValueLike) -> Value:
    return as_value(a).astype(BOOL) | as_value(b).astype(BOOL)


def logical_not(x: ValueLike) -> Value:
    return ~as_value(x).astype(BOOL)


def abs(x: ValueLike) -> Value:
    return combine(ops.ABS, x)


def sqrt(x: ValueLike) -> Value:
    return combine(ops.SQRT, x)
