"""The ways in which one array can be a view of another: how each is read, and written through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tensmith.graph import GraphBuilder, ops
from tensmith.graph.decompose.products import diagonal
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.polynomial import add, mul, product
from tensmith.ordering import inverse

# In elements; None where NumPy's own would depend on more than is followed here.
Strides = tuple[Expr, ...] | None


def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def wide_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size is not ONE]


def is_dense(shape: Shape, strides: Strides) -> bool:
    if strides is None:
        return False
    return all(strides[axis] is dense_strides(shape)[axis] for axis in wide_axes(shape))


@dataclass(frozen=True)
class View:
    shape: Shape

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        raise NotImplementedError

    def write(self, b: GraphBuilder, parent: Value, new: Value) -> Value:
        """The parent, with what this view shows of it replaced."""
        raise NotImplementedError

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        """From the parent's shape and strides."""
        raise NotImplementedError

    @property
    def sizes(self) -> Sequence[Expr]:
        return ()

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        """The same view of a real array, given the values of `sizes`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Sliced(View):
    starts: Shape
    steps: tuple[int, ...]

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return b.slice(parent, self.starts, self.steps, self.shape)

    def write(self, b: GraphBuilder, parent: Value, new: Value) -> Value:
        is_whole = self.shape == shape_of(parent) and set(self.starts) <= {ZERO}
        if is_whole and set(self.steps) <= {1}:
            return new
        return b.insert_slice(parent, new, self.starts, self.steps)

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        return tuple(map(mul, strides, self.steps))

    @property
    def sizes(self) -> Sequence[Expr]:
        return (*self.starts, *self.shape)

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        starts, counts = sizes[: array.ndim], sizes[array.ndim :]
        onward = [slice(start, None, step) for start, step in zip(starts, self.steps, strict=True)]
        keys: Any = (*onward, ...), (*map(slice, counts), ...)
        return np.asarray(array[keys[0]][keys[1]])


@dataclass(frozen=True)
class Transposed(View):
    order: tuple[int, ...]

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return b.transpose(parent, self.order)

    def write(self, b: GraphBuilder, parent: Value, new: Value) -> Value:
        return b.transpose(new, inverse(self.order))

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        return tuple(strides[axis] for axis in self.order)

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        return array.transpose(self.order)


@dataclass(frozen=True)
class Reshaped(View):
    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return b.reshape(parent, self.shape)

    def write(self, b: GraphBuilder, parent: Value, new: Value) -> Value:
        return b.reshape(new, shape_of(parent))

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        if is_dense(shape, strides):
            return dense_strides(self.shape)
        old, new = wide_axes(shape), wide_axes(self.shape)
        if [shape[axis] for axis in old] != [self.shape[axis] for axis in new]:
            return None
        kept = {to: strides[axis] for to, axis in zip(new, old, strict=True)}
        return tuple(kept.get(axis, ZERO) for axis in range(len(self.shape)))

    @property
    def sizes(self) -> Sequence[Expr]:
        return self.shape

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        return array.reshape(sizes)


@dataclass(frozen=True)
class Picked(View):
    """One position, from data, along each of some axes from `axis`. They are `of_array`'s sizes."""

    axis: int
    indices: tuple[Value, ...]
    subject: str

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return b.gather(parent, self.indices, self.axis, self.subject)

    def write(self, b: GraphBuilder, parent: Value, new: Value) -> Value:
        return b.scatter(parent, self.indices, new, self.axis, None, self.subject)

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        return (*strides[: self.axis], *strides[self.axis + len(self.indices) :])

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        key: Any = (*[slice(None)] * self.axis, *sizes, ...)
        return np.asarray(array[key])


@dataclass(frozen=True)
class ReadOnly(View):
    """NumPy refuses to write through it."""


@dataclass(frozen=True)
class Stretched(ReadOnly):
    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return b.broadcast(parent, self.shape)

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        kept = (ZERO if size is ONE else step for size, step in zip(shape, strides, strict=True))
        return (*[ZERO] * (len(self.shape) - len(shape)), *kept)

    @property
    def sizes(self) -> Sequence[Expr]:
        return self.shape

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        return np.broadcast_to(array, sizes)


@dataclass(frozen=True)
class Diagonal(ReadOnly):
    """Of the last two axes."""

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        return diagonal(b, parent, len(self.shape) - 1, len(self.shape))

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        return (*strides[:-2], add(*strides[-2:]))

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        return array.diagonal(0, -2, -1)


@dataclass(frozen=True)
class Windows(ReadOnly):
    """They slide along `axis`, and each lies along a new last axis."""

    axis: int
    size: int

    def read(self, b: GraphBuilder, parent: Value) -> Value:
        last, count = len(self.shape) - 2, self.shape[self.axis]
        geometry = {"counts": (count,), "sizes": (self.size,), "strides": (1,), "dilations": (1,)}
        windows = b.emit(ops.Windows, b.move_axis(parent, self.axis, last), **geometry)
        return b.move_axis(windows, last, self.axis)

    def strides(self, shape: Shape, strides: Shape) -> Strides:
        return (*strides, strides[self.axis])

    def of_array(self, array: NDArray[Any], *sizes: int) -> NDArray[Any]:
        return sliding_window_view(array, self.size, self.axis)


def appended(views: tuple[View, ...], new: View) -> tuple[View, ...]:
    """Like views merge, since each read goes through them all, as in a loop of `x = x[1:]`."""
    match views[-1:], new:
        case (last,), Reshaped(shape) if shape == last.shape:
            return views
        case (Transposed(_, first),), Transposed(shape, order):
            return (*views[:-1], Transposed(shape, tuple(first[axis] for axis in order)))
        case (Sliced(_, origin, strides),), Sliced(shape, starts, steps) if ZERO not in shape:
            starts = tuple(map(add, origin, map(mul, starts, strides)))
            axes = zip(shape, strides, steps, strict=True)
            steps = tuple(1 if count is ONE else a * b for count, a, b in axes)
            if max(map(abs, steps), default=1) < 2**31:
                return (*views[:-1], Sliced(shape, starts, steps))
    return (*views, new)
