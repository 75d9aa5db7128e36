"""Functions that give views, and those that ask about shapes and types."""

from __future__ import annotations

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensmith.frontends.numpy.array import Array, fresh
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.number import Traced
from tensmith.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_items,
    as_size,
    as_sizes,
    broadcast_shape,
    constant_array,
    has_traced,
    promotable,
    rank_of,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.views import (
    Diagonal,
    Reshaped,
    Stretched,
    Transposed,
    Windows,
    is_dense,
    wide_axes,
)
from tensmith.graph.types import Shape
from tensmith.loops.build import equal, less
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO
from tensmith.loops.index import exact_quotient, floordiv
from tensmith.loops.polynomial import add, as_index, mul, product, sub


def reshaped(array: Array, shape: Shape) -> Array:
    """A view, whatever NumPy would give."""
    return array.viewed(Reshaped(shape))


def transposed(array: Array, order: Any) -> Array:
    if array.is_scalar:
        return array
    return array.viewed(Transposed(tuple(array.dims[axis] for axis in order), tuple(order)))


def copied(t: Trace, array: Array, *, is_dense: bool = True) -> Array:
    if (known := array.known()) is not None:
        return constant_array(t, known.copy("C" if is_dense else "K"))
    return fresh(t, array.read(), is_dense=is_dense)


def view_or_copy(t: Trace, view: Array, is_view: bool | None) -> Array:
    """None stands for a case that depends on layouts which are not followed here."""
    if is_view:
        return view
    result = copied(t, view)
    if is_view is None:
        result.storage.may_be(view.storage)
    return result


def is_contiguous(t: Trace, array: Array) -> bool | None:
    t.has_asked_layout = True
    if not wide_axes(array.dims) or ZERO in array.dims or is_dense(array.dims, array.layout()):
        return True
    strides = array.layout()
    return None if strides is None or any(x.variables for x in strides + array.dims) else False


def _reshapes_in_place(t: Trace, array: Array, shape: Shape) -> bool | None:
    """Axes can merge only if each steps over the whole of the next."""
    old, axes = array.dims, wide_axes(array.dims)
    cuts = {product(shape[axis:]) for axis in range(len(shape))}
    merged = [(a, b) for a, b in itertools.pairwise(axes) if product(old[b:]) not in cuts]
    if not merged or is_contiguous(t, array):
        return True
    if (strides := array.layout()) is None:
        return None
    tests = {equal(strides[a], mul(strides[b], old[b])) for a, b in merged}
    is_exact = not any(size.variables for size in old + shape)
    return True if tests == {TRUE} else False if is_exact and FALSE in tests else None


@implements(np.reshape, aliases=True)
def _reshape(t: Trace, a: Any, /, shape: Any, order: str = "C") -> Any:
    array, given = as_array(t, a), as_items(shape)
    if _is_fortran(t, order):
        return _reshape(t, array.T, given[::-1]).T
    is_open = [not isinstance(size, Array) and bool(size == -1) for size in given]
    sizes = [
        ONE if unknown else as_size(t, size) for size, unknown in zip(given, is_open, strict=True)
    ]
    total, rest = product(array.dims), product(sizes)
    if sum(is_open) == 1 and rest is not ZERO:
        sizes[is_open.index(True)] = t.settle(exact_quotient(total, rest) or floordiv(total, rest))
    fits = equal(total, product(sizes))
    if sum(is_open) > (rest is not ZERO) or (t.is_hosted(fits) and not t.decide(fits)):
        raise t.invalid(f"cannot reshape an array of shape {array.dims} into shape {tuple(given)}")
    if array.is_scalar and not sizes:
        return array
    new = tuple(sizes)
    return view_or_copy(t, reshaped(array, new), _reshapes_in_place(t, array, new))


def _is_fortran(t: Trace, order: str) -> bool:
    if order not in ("C", "F"):
        raise t.unsupported(f"order={order!r} depends on memory layout; write 'C' or 'F'")
    return order == "F"


@implements(method="reshape", aliases=True)
def _reshape_method(t: Trace, a: Array, /, *shape: Any, order: str = "C") -> Any:
    return _reshape(t, a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, method="ravel", aliases=True)
def _ravel(t: Trace, a: Any, order: str = "C") -> Array:
    array = as_array(t, a).T if _is_fortran(t, order) else as_array(t, a)
    return view_or_copy(t, reshaped(array, (product(array.dims),)), is_contiguous(t, array))


@implements(method="flatten")
def _flatten(t: Trace, a: Array, order: str = "C") -> Array:
    return copied(t, reshaped(a.T if _is_fortran(t, order) else a, (product(a.dims),)))


@implements(np.transpose, aliases=True)
def _transpose(t: Trace, a: Any, axes: Any = None) -> Array:
    array = as_array(t, a)
    order = list(range(array.ndim))[::-1] if axes is None else as_axes(t, axes, array.ndim)
    if len(order) != array.ndim:
        raise t.invalid(f"the axes {order} do not match an array of dimension {array.ndim}")
    return transposed(array, order)


@implements(method="transpose", aliases=True)
def _transpose_method(t: Trace, a: Array, /, *axes: Any) -> Array:
    return _transpose(t, a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes", aliases=True)
def _swapaxes(t: Trace, a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(t, a)
    first, second = as_axis(t, axis1, array.ndim), as_axis(t, axis2, array.ndim)
    swapped = {first: second, second: first}
    return transposed(array, [swapped.get(axis, axis) for axis in range(array.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, aliases=True)
def _matrix_transpose(t: Trace, x: Any) -> Array:
    return _swapaxes(t, x, -1, -2)


@implements(np.moveaxis, aliases=True)
def _moveaxis(t: Trace, a: Any, source: Any, destination: Any) -> Array:
    array = as_array(t, a)
    sources, places = as_axes(t, source, array.ndim), as_axes(t, destination, array.ndim)
    order = [axis for axis in range(array.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transposed(array, order)


@implements(np.squeeze, method="squeeze", aliases=True)
def _squeeze(t: Trace, a: Any, axis: Any = None) -> Array:
    array = as_array(t, a)
    if axis is None:
        for size in array.dims:
            t.is_hosted(size) or t.fixed(size, "squeeze with no axis")
        axis = [n for n, size in enumerate(array.dims) if size is ONE]
    axes = [] if not array.dims and axis in (0, -1) else as_axes(t, axis, array.ndim)
    for n in axes:
        t.b.require(equal(array.dims[n], 1), f"axis {n} cannot be squeezed: its size is not 1")
    kept = tuple(size for n, size in enumerate(array.dims) if n not in axes)
    return array if array.is_scalar else reshaped(array, kept)


@implements(np.expand_dims, aliases=True)
def _expand_dims(t: Trace, a: Any, axis: Any) -> Array:
    array = as_array(t, a)
    rank = array.ndim + len(as_items(axis))
    axes, sizes = as_axes(t, axis, rank), iter(array.dims)
    return reshaped(array, tuple(ONE if n in axes else next(sizes) for n in range(rank)))


def _at_least(rank: int, t: Trace, *arys: Any) -> Any:
    def widened(array: Array) -> Array:
        missing = rank - array.ndim
        after = min(missing, 1) if rank == 3 else 0
        shape = (*[ONE] * (missing - after), *array.dims, *[ONE] * after)
        return reshaped(array, shape) if missing > 0 else array

    results = tuple(widened(as_array(t, x)) for x in arys)
    return results[0] if len(results) == 1 else results


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    implements(_function, aliases=True)(partial(_at_least, _rank))


@implements(np.flip, aliases=True)
def _flip(t: Trace, m: Any, axis: Any = None) -> Any:
    array = t.call(np.asarray, m)
    axes = as_axes(t, axis, array.ndim)
    return array[tuple(slice(None, None, -1 if n in axes else 1) for n in range(array.ndim))]


implements(np.flipud, aliases=True)(partial(_flip, axis=0))
implements(np.fliplr, aliases=True)(partial(_flip, axis=1))


@implements(np.broadcast_to)
def _broadcast_to(t: Trace, array: Any, shape: Any) -> Array:
    source, sizes = as_array(t, array), as_sizes(t, shape)
    t.b.broadcast(source.read(), sizes)
    return source.viewed(Stretched(sizes))


@implements(np.broadcast_arrays)
def _broadcast_arrays(t: Trace, *args: Any) -> tuple[Array, ...]:
    arrays = [t.call(np.asarray, x) for x in args]
    shape = broadcast_shape(t, *(array.dims for array in arrays))
    return tuple(x if x.dims == shape else x.viewed(Stretched(shape)) for x in arrays)


@implements(sliding_window_view)
def _windows(t: Trace, x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, sizes = as_array(t, x), list(map(operator.index, as_items(window_shape)))
    axes = range(array.ndim) if axis is None else as_items(axis)
    if len(axes) != len(sizes):
        raise t.invalid(f"{len(sizes)} window size(s) were given for {len(axes)} axes")
    for n, size in zip([as_axis(t, n, array.ndim) for n in axes], sizes, strict=True):
        t.b.require(less(size - 1, array.dims[n]), f"a window of {size} is larger than the array")
        count = t.settle(add(sub(array.dims[n], size), 1))
        shape = (*array.dims[:n], count, *array.dims[n + 1 :], as_index(size))
        array = array.viewed(Windows(shape, n, size))
    return array


@implements(np.diagonal, method="diagonal")
def _diagonal(t: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    offset = operator.index(offset)
    array = _moveaxis(t, a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *_, rows, columns = array.shape
    square: Array = array[..., :columns, :rows]
    return square.viewed(Diagonal(square.dims[:-1]))


@implements(np.shape, aliases=True)
def _shape(t: Trace, a: Any) -> tuple[Any, ...]:
    return as_array(t, a).shape if isinstance(a, Array | list | tuple | range) else ()


@implements(np.ndim, aliases=True)
def _ndim(t: Trace, a: Any) -> int:
    return rank_of(a)


@implements(np.size, aliases=True)
def _size(t: Trace, a: Any, axis: Any = None) -> Any:
    return as_array(t, a).size if axis is None else _shape(t, a)[axis]


@implements(np.result_type)
def _result_type(t: Trace, *args: Any) -> Any:
    return np.result_type(*(promotable(t, x) if has_traced(x) else x for x in args))


@implements(np.isscalar)
def _isscalar(t: Trace, element: Any) -> bool:
    return not isinstance(element, np.ndarray | list | tuple | dict)


@implements(np.iterable)
def _iterable(t: Trace, y: Any) -> bool:
    return bool(rank_of(y)) if isinstance(y, Traced) else np.iterable(y)


@implements(np.iscomplexobj)
def _iscomplexobj(t: Trace, x: Any) -> bool:
    return False
