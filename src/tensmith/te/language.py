"""The functions that users write kernels with. Their names and results follow NumPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tensmith.dtypes import BOOL, INDEX, INT64, UINT64, DTypeLike, as_dtype
from tensmith.errors import ArgumentError
from tensmith.loops import operators as ops
from tensmith.loops import walk
from tensmith.loops.build import cast
from tensmith.loops.expr import Const, Dim, Expr, Var
from tensmith.loops.polynomial import as_index
from tensmith.te import reduction
from tensmith.te.bounds_check import is_size
from tensmith.te.tensor import Computed, Constant, Placeholder, Tensor
from tensmith.te.value import Value, ValueLike, as_value, combine, common_type, convert

Shape = Sequence[ValueLike] | ValueLike
Axes = Value | Sequence[Value]


class ReduceAxis(Value):
    """A loop variable for reductions to run over."""

    __slots__ = ()


def dim(name: str) -> Value:
    """A size that is known only at the call. Sizes with one name are one size."""
    return Value(Dim(name))


def placeholder(shape: Shape, dtype: DTypeLike = "float32", name: str = "input") -> Tensor:
    """An input tensor."""
    return Placeholder(name, _dims(shape, name), as_dtype(dtype))


def constant(array: ArrayLike, name: str = "constant") -> Tensor:
    """A tensor that is known when compiling. The array is copied."""
    return Constant(name, np.array(array))


def reduce_axis(extent: ValueLike, name: str = "k") -> Value:
    """A variable that a reduction runs from 0 up to `extent`."""
    return ReduceAxis(Var(name, _size(extent, name)))


def compute(shape: Shape, element: Callable[..., ValueLike], name: str = "compute") -> Tensor:
    """The tensor whose element at some indices is `element(*indices)`."""
    dims = _dims(shape, name)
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
    axes = tuple(map(Var, names, dims))
    value = as_value(element(*map(Value, axes)))
    return Computed(name, axes, cast(value.expr, value.dtype))


def _dims(shape: Shape, owner: str) -> tuple[Expr, ...]:
    return tuple(_size(size, owner) for size in (shape if isinstance(shape, Sequence) else [shape]))


def _size(size: ValueLike, owner: str) -> Expr:
    expr = as_value(size).expr
    if isinstance(expr, Const) and expr.dtype.is_integer:
        expr = as_index(int(expr.value))
    if expr.dtype is not INDEX or not is_size(expr) or expr.high < 0:
        raise ArgumentError(f"{owner}: a size is a whole number or made of ts.dim, got {size}")
    return expr


def where(condition: ValueLike, chosen: ValueLike, otherwise: ValueLike) -> Value:
    """Reads only the side that it picks, so it can guard a border."""
    a, b = as_value(chosen), as_value(otherwise)
    dtype = common_type(a, b)
    test = cast(as_value(condition).expr, BOOL)
    return Value(walk.where(test, convert(a, dtype), convert(b, dtype)), weak=a.weak and b.weak)


def maximum(a: ValueLike, b: ValueLike) -> Value:
    return combine(ops.MAX, a, b)


def minimum(a: ValueLike, b: ValueLike) -> Value:
    return combine(ops.MIN, a, b)


def clip(x: ValueLike, low: ValueLike, high: ValueLike) -> Value:
    return minimum(maximum(x, low), high)


def truncdiv(a: ValueLike, b: ValueLike) -> Value:
    """Integer division that rounds towards zero."""
    return combine(ops.TRUNCDIV, a, b)


def abs(x: ValueLike) -> Value:
    return combine(ops.ABS, x)


def sqrt(x: ValueLike) -> Value:
    return combine(ops.SQRT, x)


def exp(x: ValueLike) -> Value:
    return combine(ops.EXP, x)


def erf(x: ValueLike) -> Value:
    return combine(ops.ERF, x)


def tanh(x: ValueLike) -> Value:
    return combine(ops.TANH, x)


def sum(term: ValueLike, axis: Axes, dtype: DTypeLike | None = None) -> Value:
    """Accumulates in `dtype`. By default integers widen to 64 bits."""
    return _reduce(reduction.SUM, _widened(term, dtype), axis)


def prod(term: ValueLike, axis: Axes, dtype: DTypeLike | None = None) -> Value:
    return _reduce(reduction.PROD, _widened(term, dtype), axis)


def max(term: ValueLike, axis: Axes) -> Value:
    return _reduce(reduction.MAX, as_value(term), axis)


def min(term: ValueLike, axis: Axes) -> Value:
    return _reduce(reduction.MIN, as_value(term), axis)


def all(term: ValueLike, axis: Axes) -> Value:
    return min(as_value(term).astype(BOOL), axis)


def any(term: ValueLike, axis: Axes) -> Value:
    return max(as_value(term).astype(BOOL), axis)


def _widened(term: ValueLike, dtype: DTypeLike | None) -> Value:
    value = as_value(term)
    default = {"float": value.dtype, "uint": UINT64}.get(value.dtype.kind, INT64)
    return value.astype(default if dtype is None else dtype)


def _reduce(reducer: reduction.Reducer, term: Value, axis: Axes) -> Value:
    variables: list[Var] = []
    for given in axis if isinstance(axis, Sequence) else [axis]:
        if not (isinstance(given, ReduceAxis) and isinstance(given.expr, Var)):
            raise ArgumentError(f"ts.{reducer.name} runs over a ts.reduce_axis, got {given}")
        if given.expr in variables:
            raise ArgumentError(f"ts.{reducer.name} got the axis {given} twice")
        variables.append(given.expr)
    return Value(reduction.reduce(reducer, tuple(variables), cast(term.expr, term.dtype)))
