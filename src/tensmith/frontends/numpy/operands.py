"""Turns what users pass to NumPy functions into arrays, graph values, sizes and axes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import INT64, as_dtype
from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.number import PYTHON_NUMBERS, Number, Traced
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.storage import Storage
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.views import is_dense, wide_axes
from tensmith.graph import ops
from tensmith.graph.types import Shape, as_shape, shape_of
from tensmith.ir import Value
from tensmith.loops.build import apply, equal, less, select
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import FALSE, ONE, ZERO, Expr
from tensmith.loops.operators import OR
from tensmith.loops.polynomial import as_index, product, sub

DType = np.dtype[Any]


def traced_in(value: Any) -> Iterator[Traced]:
    if isinstance(value, Traced):
        yield value
    elif isinstance(value, slice):
        yield from traced_in((value.start, value.stop, value.step))
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from traced_in(item)


def has_traced(value: Any) -> bool:
    return any(True for _ in traced_in(value))


def constant_array(t: Trace, array: NDArray[Any]) -> Array:
    """It takes the memory over."""
    dtype = array.dtype.newbyteorder("=")
    dense = array.flags.c_contiguous
    return Array(Storage(t, array.astype(dtype, copy=False), as_shape(array.shape), dtype, dense))


def as_array(t: Trace, value: Any) -> Array:
    """As `np.asarray`, except that a scalar stays one."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Number):
        return fresh(t, as_type(t, value, dtype_for(t, value)))
    if not has_traced(value):
        return constant_array(t, np.array(value))
    if not isinstance(value, tuple | list):
        raise t.invalid(f"expected an array, got {type(value).__name__}")
    return as_array(t, t.call(np.stack, [as_array(t, item) for item in value]))


def dtype_for(t: Trace, value: Any) -> DType:
    """The type that it would have as an array."""
    return np.dtype(type(value.example)) if isinstance(value, Number) else as_array(t, value).dtype


def promotable(t: Trace, value: Any) -> Any:
    """What `np.result_type` needs to know of it: a Python number is weak."""
    return value.__class__(0) if is_python_number(value) else dtype_for(t, value)


def common_dtype(t: Trace, *values: Any) -> DType:
    return np.result_type(*(promotable(t, value) for value in values))


def as_type(t: Trace, value: Any, dtype: Any) -> Value:
    """An unsafe cast, except that a Python int must fit."""
    dtype = np.dtype(dtype)
    if isinstance(value, Number):
        if dtype.kind in "iu":
            is_plain = type(value.example) is int and dtype == np.int64
            place = value.place if is_plain else t.host.compute(dtype.type, value.place)
            return t.scalar_input(place, dtype)
        own = np.dtype(bool if type(value.example) is bool else float)
        return t.b.cast(t.scalar_input(value.place, own), dtype)
    if type(value) in PYTHON_NUMBERS:
        with np.errstate(over="ignore"):
            return t.constant(np.array(value, dtype))
    array = as_array(t, value)
    if array.weak and dtype.kind in "iu" and array.dtype.kind == "i" and dtype != array.dtype:
        _require_fit(t, array.read(), dtype)
    return t.b.cast(array.read(), as_dtype(dtype))


def _require_fit(t: Trace, value: Value, dtype: DType) -> None:
    b = t.b
    changed = b.apply("ne", b.cast(b.cast(value, dtype), INT64), value)
    if dtype.kind == "u":
        changed = b.apply("or", changed, b.apply("lt", value, 0))
    t.refuse_any(changed, f"a Python integer is out of bounds for {dtype}")


def read(t: Trace, value: Any) -> Value:
    return as_array(t, value).read()


def promoted(t: Trace, *values: Any) -> list[Value]:
    """As arrays, in their common type."""
    arrays = [as_array(t, value) for value in values]
    dtype = np.result_type(*(array.dtype for array in arrays))
    return [as_type(t, array, dtype) for array in arrays]


def is_integer(value: Any) -> bool:
    """Whether it can stand for a position or a size."""
    if isinstance(value, Array):
        return not value.dims and value.dtype.kind in "iu"
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def hosted_index(t: Trace, value: Any) -> Expr | None:
    """An integer as an index, unless it comes from data."""
    if isinstance(value, Array) and value.on_host and is_integer(value):
        value = Number(t, t.host.compute(int, value.on_host()))
    if isinstance(value, Number) and is_integer(value):
        return value.as_index()
    if isinstance(value, Array) and is_integer(value) and value.known() is None:
        return None
    return as_index(operator.index(value))


def as_size(t: Trace, value: Any) -> Expr:
    size = hosted_index(t, value)
    if size is None:
        size = t.b.read_size(as_type(t, value, np.int64))
    if t.decide(less(size, 0)):
        raise t.invalid("negative dimensions are not allowed")
    return t.settle(size)


def rank_of(value: Any) -> int:
    """As `np.ndim`, which cannot look into a list of traced values."""
    if isinstance(value, tuple | list | range):
        return 1 + (rank_of(value[0]) if value else 0)
    return int(value.ndim) if isinstance(value, np.ndarray) else 0


def as_items(value: Any) -> Sequence[Any]:
    """For the arguments that take one thing or several."""
    return tuple(value) if rank_of(value) else (value,)


def as_sizes(t: Trace, value: Any) -> Shape:
    return tuple(as_size(t, size) for size in as_items(value))


def as_axis(t: Trace, axis: Any, rank: int) -> int:
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise t.invalid(f"axis {axis} is out of bounds for an array of dimension {rank}")
    return int(axis % rank)


def as_axes(t: Trace, axis: Any, rank: int) -> list[int]:
    """None means all of them."""
    axes = list(range(rank)) if axis is None else [as_axis(t, x, rank) for x in as_items(axis)]
    if len(set(axes)) < len(axes):
        raise t.invalid(f"an axis is repeated in {axes}")
    return axes


def along(t: Trace, x: Value, axis: Any) -> tuple[Value, int]:
    """For functions that flatten when they are given no axis."""
    if axis is None or not shape_of(x):
        return flattened(t, x), as_axis(t, 0 if axis is None else axis, 1)
    return x, as_axis(t, axis, len(shape_of(x)))


def flattened(t: Trace, x: Value) -> Value:
    return t.b.reshape(x, [product(shape_of(x))])


def broadcast_shape(t: Trace, *shapes: Shape) -> Shape:
    result: list[Expr] = []
    for axis in range(max(map(len, shapes)), 0, -1):
        sizes = [s[-axis] for s in shapes if len(s) >= axis and s[-axis] is not ONE]
        hosted = [size for size in sizes if t.is_hosted(size)]
        if any(equal(hosted[0], size) is FALSE for size in hosted):
            listed = " ".join(str(tuple(shape)) for shape in shapes)
            raise t.invalid(f"operands could not be broadcast together with shapes {listed}")
        if hosted or not sizes:
            result.append(reduce(t.b.same_size, hosted) if hosted else ONE)
        else:
            result.append(t.b.as_size(reduce(lambda a, b: select(equal(a, 1), b, a), sizes)))
    return tuple(result)


def stretched(t: Trace, x: Value, shape: Shape) -> Value:
    """A size from data may turn out to be 1, and then it repeats, as any size of 1 does."""
    own = shape_of(x)
    more = []
    for size, wanted in zip(own, shape[len(shape) - len(own) :], strict=True):
        more.append(ZERO if t.is_hosted(size) or wanted is ONE else sub(wanted, size))
        if more[-1] is not ZERO:
            fits = apply(OR, equal(size, wanted), equal(size, 1))
            t.b.require(fits, f"a size that depends on data must be 1 or equal to {wanted}")
    if set(more) <= {ZERO}:
        return x
    return t.b.emit(ops.Extend, x, before=(ZERO,) * len(own), after=tuple(more), mode="edge")


def broadcastable(t: Trace, values: Sequence[Value]) -> list[Value]:
    """With shapes that the graph broadcasts as NumPy would."""
    shape = broadcast_shape(t, *map(shape_of, values))
    return [stretched(t, x, shape) for x in values]


def assigned(t: Trace, value: Any, shape: Shape, dtype: DType) -> Value:
    """The right side of an assignment to something of that shape and type."""
    new = as_type(t, value, dtype)
    given = shape_of(new)
    while len(given) > len(shape) and given[0] is ONE:
        given = given[1:]
    pairs = zip(reversed(given), reversed(shape), strict=False)
    if len(given) > len(shape) or any(equal(a, 1) is equal(a, b) is FALSE for a, b in pairs):
        raise t.invalid(f"could not broadcast an array from shape {given} into shape {shape}")
    return t.b.broadcast(stretched(t, t.b.reshape(new, given), shape), shape)


def as_mask(t: Trace, where: Any, shape: Shape) -> Value | None:
    """For the option `where=`. None if it picks everything."""
    return None if where is True else assigned(t, where, shape, np.dtype(bool))


def is_row_major(array: Array) -> bool:
    """Whether NumPy is sure to lay out in C's order what it computes from this array."""
    axes, strides = wide_axes(array.dims), array.layout()
    if len(axes) <= 1 or is_dense(array.dims, strides):
        return True
    steps = [abs(estimate(strides[axis])) for axis in axes] if strides else []
    return bool(steps) and steps == sorted(steps, reverse=True)
