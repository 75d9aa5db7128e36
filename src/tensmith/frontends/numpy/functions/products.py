"""Matrix products and other sums of products."""

from __future__ import annotations

import operator
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensmith.dtypes import BOOL, INT64
from tensmith.frontends.numpy.array import Array, fresh, scalar
from tensmith.frontends.numpy.dispatch import implements
from tensmith.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_type,
    flattened,
    promoted,
    rank_of,
    read,
)
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.decompose import products
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal


def _on_numbers(t: Trace, build: Callable[..., Value], values: Sequence[Value]) -> Value:
    """A sum of products of bools holds if any product does."""
    if dtype_of(values[0]) is not BOOL:
        return build(*values)
    return t.b.cast(build(*(t.b.cast(x, INT64) for x in values)), BOOL)


@implements("matmul")
def _matmul(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /, *, dtype: Any = None) -> Value:
    values = promoted(t, x, y) if dtype is None else [as_type(t, z, dtype) for z in (x, y)]
    left, right = values
    if shape_of(left) and shape_of(right):
        inner, other = shape_of(left)[-1], shape_of(right)[-2:][0]
        shapes = f"{shape_of(left)} and {shape_of(right)}"
        t.b.require(equal(inner, other), f"the shapes {shapes} do not suit a matrix product")
    return _on_numbers(t, lambda *pair: products.matmul(t.b, *pair), values)


def _contract(t: Trace, a: Any, b: Any, first: Any, second: Any) -> Value:
    x, y = promoted(t, a, b)
    left, count = list(range(len(shape_of(x)))), len(shape_of(x))
    summed, paired = as_axes(t, first, count), as_axes(t, second, len(shape_of(y)))
    if len(summed) != len(paired):
        raise t.invalid(f"{len(summed)} axes cannot be paired with {len(paired)}")
    shared = dict(zip(paired, summed, strict=True))
    right = [shared.get(axis, count + axis) for axis in range(len(shape_of(y)))]
    kept = [label for label in left + right if label not in summed]
    return _on_numbers(t, lambda x, y: t.b.contract(x, left, y, right, kept), (x, y))


@implements(np.tensordot)
def _tensordot(t: Trace, a: Any, b: Any, axes: Any = 2) -> Array:
    if not isinstance(axes, tuple | list):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    return fresh(t, _contract(t, a, b, *axes))


@implements(np.dot, method="dot")
def _dot(t: Trace, a: Any, b: Any) -> Any:
    if not (rank_of(a) and rank_of(b)):
        return t.call(np.multiply, t.call(np.asarray, a), t.call(np.asarray, b))
    result = _contract(t, a, b, -1, -min(rank_of(b), 2))
    return fresh(t, result) if shape_of(result) else result


@implements(np.inner)
def _inner(t: Trace, a: Any, b: Any) -> Any:
    return _contract(t, a, b, -1, -1) if rank_of(a) and rank_of(b) else _dot(t, a, b)


@implements(np.vdot)
def _vdot(t: Trace, a: Any, b: Any) -> Value:
    return _contract(t, as_array(t, a).flatten(), as_array(t, b).flatten(), 0, 0)


@implements(np.outer)
def _outer(t: Trace, a: Any, b: Any) -> Any:
    column, row = (fresh(t, flattened(t, x)) for x in promoted(t, a, b))
    return column[:, None] * row


@implements(np.kron)
def _kron(t: Trace, a: Any, b: Any) -> Any:
    rank = max(rank_of(a), rank_of(b))
    x, y = (t.call(np.array, each, ndmin=rank) for each in (a, b))
    spread = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    return read(t, spread.reshape(list(map(operator.mul, x.shape, y.shape))))


@implements(np.linalg.multi_dot)
def _multi_dot(t: Trace, arrays: Any) -> Any:
    letters, count = string.ascii_letters, len(arrays)
    terms = [letters[n : n + 2] for n in range(count)]
    first, last = (rank_of(arrays[end]) == 2 for end in (0, -1))
    terms[0], terms[-1] = terms[0][not first :], terms[-1][: 1 + last]
    return _einsum(t, f"{','.join(terms)}->{'a' * first}{letters[count] * last}", *arrays)


@implements("vecdot")
def _vecdot(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /, *, axis: Any = -1) -> Value:
    x, y = t.call(np.moveaxis, x, axis, -1), t.call(np.moveaxis, y, axis, -1)
    return (x[..., None, :] @ y[..., None])[..., 0, 0].read()  # type: ignore[no-any-return]


@implements("matvec")
def _matvec(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /) -> Any:
    return t.call(np.matmul, x, t.call(np.expand_dims, y, -1))[..., 0].read()


@implements("vecmat")
def _vecmat(t: Trace, ufunc: np.ufunc, x: Any, y: Any, /) -> Any:
    return t.call(np.matmul, t.call(np.expand_dims, x, -2), y)[..., 0, :].read()


@implements(np.einsum)
def _einsum(t: Trace, *operands: Any, dtype: Any = None, optimize: Any = False) -> Array:
    """The order of the products is always chosen, whatever `optimize` says."""
    equation, *given = operands if isinstance(operands[0], str) else _with_letters(operands)
    values = promoted(t, *given) if dtype is None else [as_type(t, x, dtype) for x in given]
    result = _on_numbers(t, lambda *each: products.einsum(t.b, equation, each), values)
    if not shape_of(result):
        return scalar(t, result)
    array = fresh(t, result, is_dense=len(shape_of(result)) == 1)
    if len(given) == 1 and isinstance(given[0], Array):
        letters, _, kept = equation.partition("->")
        if set(filter(str.isalpha, letters)) <= set(kept) or not _:
            array.storage.may_be(given[0].storage)
    return array


def _with_letters(operands: Sequence[Any]) -> list[Any]:
    """From the form in which each operand is followed by a list of numbers for its axes."""

    def text(labels: Sequence[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if label is ... else letters[label] for label in labels)

    inputs = ",".join(map(text, operands[1::2]))
    if len(operands) % 2:
        return [f"{inputs}->{text(operands[-1])}", *operands[:-1:2]]
    return [inputs, *operands[::2]]


@implements(np.trace, method="trace")
def _trace(
    t: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    return t.call(np.diagonal, a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.cross, np.linalg.cross)
def _cross(t: Trace, a: Any, b: Any, *, axis: Any = -1) -> Any:
    x, y = (t.call(np.moveaxis, fresh(t, value), axis, 0) for value in promoted(t, a, b))
    if x.shape[0] != 3 or y.shape[0] != 3:
        raise t.unsupported("np.cross compiles for vectors of three elements")
    parts = [x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    result = t.call(np.stack, parts, axis)
    result.storage.is_dense = result.ndim == 1 or as_axis(t, axis, result.ndim) == result.ndim - 1
    return result


@implements(np.convolve)
def _convolve(t: Trace, a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = (t.call(np.atleast_1d, fresh(t, x)) for x in promoted(t, a, v))
    if signal.ndim != 1 or taps.ndim != 1:
        raise t.invalid("np.convolve takes vectors")
    if taps.shape[0] > signal.shape[0]:
        signal, taps = taps, signal
    count = len(taps)
    margins = {"full": (count - 1,) * 2, "same": (count // 2, (count - 1) // 2), "valid": (0, 0)}
    if mode not in margins or not count:
        raise t.invalid(f"np.convolve takes vectors with elements, and a mode in {list(margins)}")
    return t.call(sliding_window_view, t.call(np.pad, signal, margins[mode]), count) @ taps[::-1]


@implements(np.correlate)
def _correlate(t: Trace, a: Any, v: Any, mode: str = "valid") -> Any:
    signal, taps = as_array(t, a), as_array(t, v)
    if signal.size < taps.size:
        return _correlate(t, taps, signal, mode)[::-1].copy()
    return _convolve(t, signal, taps[::-1], mode)
