"""The type of a tensor: an element type, and sizes that may be symbolic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tensmith import ir
from tensmith.dtypes import INDEX, STORABLE, DType, DTypeLike, as_dtype
from tensmith.errors import ArgumentError, UnsupportedError, VerifyError
from tensmith.limits import MOST_AXES
from tensmith.loops.expr import Buffer, Const, Dim, Expr
from tensmith.loops.polynomial import as_index, expect_tractable
from tensmith.loops.sizes import expect_storable
from tensmith.te.value import Value

Shape = tuple[Expr, ...]
# A number, a symbolic size's name, or arithmetic on `ts.dim`.
SizeLike = int | str | Value | Expr


def as_size_expr(size: SizeLike) -> Expr:
    expr = size.expr if isinstance(size, Value) else size
    if isinstance(expr, Expr) and expr.dtype is INDEX:
        return expr
    if isinstance(expr, str):
        return Dim(expr)
    if isinstance(expr, int | np.integer):
        return as_index(int(expr))
    raise ArgumentError(f"a size is a whole number, a name or made of ts.dim, got {size!r}")


def as_shape(sizes: Iterable[SizeLike]) -> Shape:
    return tuple(map(as_size_expr, sizes))


def abbreviated(expr: Expr) -> SizeLike:
    """A fixed size as its number, and a named one as its name."""
    if isinstance(expr, Const) and expr.dtype is INDEX:
        return int(expr.value)
    return expr.name if isinstance(expr, Dim) else expr


class TensorType(ir.Type):
    name = "tensor.type"
    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, DType) or not isinstance(self.shape, tuple):
            raise ArgumentError("make a tensor's type with tensor_type(shape, dtype)")
        if len(self.shape) > MOST_AXES:
            raise UnsupportedError(f"a tensor of more than {MOST_AXES} axes")
        for size in self.shape:
            if not isinstance(size, Expr) or size.dtype is not INDEX or size.high < 0:
                raise VerifyError(f"{size!r} is not a size")
            expect_tractable(size)
        expect_storable("a tensor", self.shape)

    @property
    def sizes(self) -> tuple[int | Value, ...]:
        """The shape in the kernel language, which has Python's arithmetic."""
        return tuple(size.high if isinstance(size, Const) else Value(size) for size in self.shape)

    def parameters(self) -> Sequence[object]:
        return [self.dtype.name, *map(abbreviated, self.shape)]

    @classmethod
    def from_parameters(cls, *parameters: Any) -> Self:
        dtype, *sizes = parameters
        return cls(as_shape(sizes), dtype_named(dtype))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def tensor_type(shape: Iterable[SizeLike], dtype: DTypeLike = "float32") -> TensorType:
    return TensorType(as_shape(shape), as_dtype(dtype))


def dtype_named(name: object) -> DType:
    for dtype in STORABLE:
        if dtype.name == name:
            return dtype
    raise ArgumentError(f"{name!r} is not an element type")


def type_of(value: ir.Value) -> TensorType:
    if not isinstance(value, ir.Value) or not isinstance(value.type, TensorType):
        raise ArgumentError(f"expected a tensor of the graph, got {value!r}")
    return value.type


def shape_of(value: ir.Value) -> Shape:
    return type_of(value).shape


def dtype_of(value: ir.Value) -> DType:
    return type_of(value).dtype


def buffers_like(values: Iterable[tuple[str, ir.Value]]) -> list[Buffer]:
    return [Buffer(name, shape_of(value), dtype_of(value)) for name, value in values]
