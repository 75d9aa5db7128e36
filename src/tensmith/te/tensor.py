"""Tensors: inputs, constants, and those defined by an expression for each element."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import INDEX, as_dtype
from tensmith.errors import ArgumentError
from tensmith.loops.build import checked_index, load
from tensmith.loops.expr import ONE, ZERO, Buffer, Const, Expr, Load, Var
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Requirement
from tensmith.loops.walk import find, guard, rewriter, substitute
from tensmith.ordering import post_order
from tensmith.te.bounds_check import check_reads
from tensmith.te.reduction import Reduce
from tensmith.te.value import Value, ValueLike, as_value


class Tensor(Buffer):
    """Index it inside `compute` to read an element."""

    # Without this, Python would iterate for ever through __getitem__.
    __iter__ = None

    @property
    def shape(self) -> tuple[int | Value, ...]:
        return tuple(int(dim.value) if isinstance(dim, Const) else Value(dim) for dim in self.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    def __getitem__(self, key: ValueLike | tuple[ValueLike, ...]) -> Value:
        values = [as_value(part) for part in (key if isinstance(key, tuple) else (key,))]
        if len(values) != self.ndim:
            raise ArgumentError(f"{self.name} takes {self.ndim} indices, got {len(values)}")
        return Value(load(self, [self._index(axis, value) for axis, value in enumerate(values)]))

    def _index(self, axis: int, value: Value) -> Expr:
        subject = f"axis {axis} of {self.name}"
        if not value.dtype.is_integer:
            raise ArgumentError(f"{subject} needs an integer index, got {value.dtype}")
        if value.expr.dtype is INDEX:
            return value.expr
        return checked_index(value.expr, self.dims[axis], subject=subject)


class Placeholder(Tensor):
    """An input."""


class Weight(Placeholder):
    """An input that will be bound to a constant, so that work on it alone is done only once."""


class Constant(Tensor):
    """A tensor that is known when compiling."""

    def __init__(self, name: str, data: NDArray[Any]) -> None:
        dtype = as_dtype(data.dtype)
        super().__init__(name, tuple(map(as_index, data.shape)), dtype)
        self.data = np.require(data, dtype.numpy, ("C", "A"))


class Computed(Tensor):
    """Element `axes` is `body`, which holds at most one reduction and reads only in bounds."""

    def __init__(self, name: str, axes: tuple[Var, ...], body: Expr) -> None:
        super().__init__(name, tuple(axis.extent for axis in axes), body.dtype)
        if stray := [v for v in body.variables if isinstance(v, Var) and v not in axes]:
            first = min(var.name for var in stray)
            raise ArgumentError(f"{name} uses the axis {first} outside a reduction over it")
        reductions = find(body, Reduce)
        if len(reductions) > 1:
            body, reductions = _separate_reductions(name, body), []
        self.axes = axes
        loops = [*axes, *(axis for reduction in reductions for axis in reduction.axes)]
        self.requirements: list[Requirement]
        self.body, self.requirements = check_reads(name, body, loops)


def _separate_reductions(name: str, body: Expr) -> Expr:
    """Gives each reduction a tensor of its own, over the axes that it depends on."""
    count = 0

    def separate(node: Expr) -> Expr:
        nonlocal count
        if not isinstance(node, Reduce):
            return node
        count += 1
        axes = sorted((v for v in node.variables if isinstance(v, Var)), key=lambda v: v.order)
        return load(Computed(f"{name}_{node.reducer.name}{count}", tuple(axes), node), axes)

    return rewriter(separate)(body)


def define(name: str, dims: Sequence[Expr], element: Callable[[list[Expr]], Expr]) -> Computed:
    """A tensor from a function on `loops` indices; for the compiler's own use."""
    axes = tuple(Var(f"i{number}", dim) for number, dim in enumerate(dims))
    return Computed(name, axes, element([ZERO if axis.extent is ONE else axis for axis in axes]))


def expand_read(read: Load, axes: Sequence[Var], body: Expr) -> Expr:
    """What `read` yields, from the tensor whose element `axes` is `body`."""
    return guard(substitute(body, dict(zip(axes, read.indices, strict=True))), read.predicate)


def tensors_read(body: Expr) -> list[Tensor]:
    """Oldest first, which puts producers before their consumers."""
    return sorted((b for b in body.buffers if isinstance(b, Tensor)), key=lambda t: t.serial)


def reachable(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs and all that they read, each after what it reads."""
    return post_order(outputs, lambda t: tensors_read(t.body) if isinstance(t, Computed) else [])
