"""Tensors: inputs, constants, and those defined by an expression for each element."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import INDEX, INT64, as_dtype
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.loops.build import apply, cast, checked_index, const, load, select
from tensmith.loops.expr import ONE, ZERO, Buffer, CheckedIndex, Const, Expr, Load, Var
from tensmith.loops.operators import LE
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Requirement
from tensmith.loops.walk import find, guard, rewriter, substitute
from tensmith.ordering import post_order
from tensmith.te.bounds_check import check_reads, describe_axis, users_line
from tensmith.te.reduction import Reduce, reductions_in, round_shared_products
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
        return Value(read(self, key if isinstance(key, tuple) else (key,)))


def read(buffer: Buffer, key: Sequence[ValueLike]) -> Expr:
    """A load at the indices that a user wrote."""
    if len(key) != len(buffer.dims):
        raise ArgumentError(f"{buffer.name} takes {len(buffer.dims)} indices, got {len(key)}")
    line = users_line()
    indices = []
    for axis, value in enumerate(map(as_value, key)):
        index, subject = value.expr, describe_axis(buffer, axis, line)
        if not value.dtype.is_integer:
            raise ArgumentError(f"{subject} needs an integer index, got {value.dtype}")
        if isinstance(index, Const):
            index = as_index(int(index.value))
        elif index.dtype is not INDEX:
            index = checked_index(index, buffer.dims[axis], subject=subject)
        indices.append(index)
    buffer.read_at[tuple(indices)] = line
    return load(buffer, indices)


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


class Bundle(Expr):
    """Several expressions as one, so that they are walked and rewritten together."""

    __slots__ = ()

    def __init__(self, parts: tuple[Expr, ...]) -> None:
        super().__init__(parts[-1].dtype, parts)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Bundle(args)


class Computed(Tensor):
    """Element `axes` is `body`, which holds at most one reduction and reads only in bounds.

    The tensors of one `family` have the same axes and share a reduction, so one stage makes them.
    """

    # In a tensor whose body reads its own elements, the buffer that stands for it there.
    itself: Buffer | None = None

    def __init__(
        self, name: str, axes: tuple[Var, ...], body: Expr, *, trusted: bool = False
    ) -> None:
        """A `trusted` body is a rearrangement of one whose reads were checked."""
        super().__init__(name, tuple(axis.extent for axis in axes), body.dtype)
        if stray := [v for v in body.variables if isinstance(v, Var) and v not in axes]:
            first = min(var.name for var in stray)
            raise ArgumentError(f"{name} uses the axis {first} outside a reduction over it")
        reductions = reductions_in(body)
        if len(reductions) > 1:
            body, reductions = separate_reductions(name, body), []
        self.axes = axes
        self.family: tuple[Computed, ...] = (self,)
        loops = [*axes, *(axis for reduction in reductions for axis in reduction.axes)]
        self.requirements: list[Requirement]
        self.body, self.requirements = (body, []) if trusted else check_reads(name, body, loops)

    def with_body(self, body: Expr, name: str | None = None) -> Self:
        """Another tensor of this kind, whose body reads within the same bounds."""
        twin = copy.copy(self)
        Buffer.__init__(twin, name or self.name, self.dims, self.dtype)
        twin.body, twin.family = body, (twin,)
        return twin


def family_of(
    name: str, axes: tuple[Var, ...], bodies: Sequence[Expr], *, trusted: bool = False
) -> tuple[Computed, ...]:
    """A tensor for each body. If they have a reduction between them, it is done once."""
    whole: Expr = Bundle(tuple(bodies))
    count = len(reductions_in(whole))
    if count > 1:
        whole = separate_reductions(name, whole)
    names = [f"{name}{number}" for number in range(len(bodies))] if len(bodies) > 1 else [name]
    tensors = tuple(
        Computed(own, axes, body, trusted=trusted)
        for own, body in zip(names, whole.args, strict=True)
    )
    for tensor in tensors if count == 1 else ():
        tensor.family = tensors
    return tensors


def separate_reductions(name: str, body: Expr) -> Expr:
    """Gives each reduction tensors of its own, over the axes that it depends on."""
    made: dict[Reduce, tuple[Computed, ...]] = {}

    def separate(node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return node
        if not all(isinstance(buffer, Tensor) for buffer in node.buffers):
            raise UnsupportedError(f"{name}: a step of a scan can have only one reduction")
        axes = sorted((v for v in node.variables if isinstance(v, Var)), key=lambda v: v.order)
        if (first := node.components[0]) not in made:
            own = f"{name}_{node.reducer.name}{len(made)}"
            made[first] = family_of(own, tuple(axes), node.components)
        return load(made[first][node.component], axes)

    return rewriter(separate)(round_shared_products(body))


def define(name: str, dims: Sequence[Expr], element: Callable[[list[Expr]], Expr]) -> Computed:
    """A tensor from a function on `loops` indices; for the compiler's own use."""
    axes, index = axes_over(dims)
    return Computed(name, axes, element(index))


def axes_over(dims: Sequence[Expr]) -> tuple[tuple[Var, ...], list[Expr]]:
    """A variable for each size, and the index that they make."""
    axes = tuple(Var(f"i{number}", dim) for number, dim in enumerate(dims))
    return axes, [ZERO if axis.extent is ONE else axis for axis in axes]


def expand_read(read: Load, axes: Sequence[Var], body: Expr) -> Expr:
    """What `read` yields, from the tensor whose element `axes` is `body`."""
    value = substitute(body, dict(zip(axes, read.indices, strict=True)))
    checks = [
        check for index in read.indices if index.can_fail for check in find(index, CheckedIndex)
    ]
    kept = find(value, CheckedIndex) if checks else []
    for check in (check for check in checks if check not in kept):
        # The body has no use for this index, but a bad one is still an error.
        passed = apply(LE, const(0, INT64), cast(check, INT64))
        value = select(passed, value, const(0, value.dtype))
    return guard(value, read.predicate)


def through_views(read: Expr) -> Expr:
    """The read that this one comes to, past the tensors that only rearrange another."""
    while isinstance(read, Load) and isinstance(view := read.buffer, Computed):
        if not isinstance(view.body, Load):
            break
        read = expand_read(read, view.axes, view.body)
    return read


def tensors_read(body: Expr) -> list[Tensor]:
    """Oldest first, which puts producers before their consumers."""
    return sorted((b for b in body.buffers if isinstance(b, Tensor)), key=lambda t: t.serial)


def reachable(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs and all that they read, each after what it reads."""

    def sources(tensor: Tensor) -> Sequence[Tensor]:
        if not isinstance(tensor, Computed):
            return []
        if tensor is not tensor.family[0]:
            return tensor.family[:1]
        return [source for member in tensor.family for source in tensors_read(member.body)]

    return post_order(outputs, sources)


def constant_tensors(tensors: Iterable[Tensor]) -> set[Tensor]:
    """Those that depend on no input and no symbolic size. Producers must come first."""
    known: set[Tensor] = set()
    for tensor in tensors:
        is_derived = isinstance(tensor, Computed) and tensor.body.buffers <= known
        is_static = not any(size.variables for size in tensor.dims)
        if isinstance(tensor, Constant | Weight) or (is_derived and is_static):
            known.add(tensor)
    return known
