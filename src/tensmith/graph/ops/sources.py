"""Operators with no operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import INT64, DType, as_dtype
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.folding import is_small
from tensmith.graph.interfaces import InMemory
from tensmith.graph.types import Shape, TensorType, dtype_of, shape_of
from tensmith.loops.build import cast, const, less, select
from tensmith.loops.expr import ONE, Buffer, Const, Expr
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import as_index, product


class Stored(ir.Operation, ir.Pure, ir.Constant, InMemory):
    """A constant that lives in memory. It has no expression: kernels take it as an argument."""

    name = "tensor.stored"
    operand_count = 0
    data = ir.Attribute[ir.Data]()

    @property
    def array(self) -> NDArray[Any]:
        return self.data.array

    def infer_types(self) -> Sequence[ir.Type]:
        return (TensorType(tuple(map(as_index, self.array.shape)), as_dtype(self.array.dtype)),)

    def constant_value(self) -> Sequence[Expr] | None:
        if not is_small(shape_of(self.result)):
            return None
        dtype = dtype_of(self.result)
        return [const(x, dtype) for x in self.array.ravel().tolist()]


class Existing(ir.Operation, ir.Pure):
    """Whatever is in the memory that its one user, which works in place, gets for its result."""

    name = "tensor.existing"
    operand_count = 0
    subject = ir.Attribute[str]()
    shape = ir.Attribute[Shape]()
    dtype = ir.Attribute[DType]()

    def infer_types(self) -> Sequence[ir.Type]:
        return (TensorType(self.shape, self.dtype),)


class Elements(TensorOp, ir.Constant):
    """A few elements, each a constant or an expression over sizes, in row-major order."""

    name = "tensor.elements"
    fusion = Fusion.VIEW
    operand_count = 0
    values = ir.Attribute[tuple[Expr, ...]]()
    shape = ir.Attribute[Shape]()
    dtype = ir.Attribute[DType]()

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect_indices(*self.shape)
        self.expect(
            0 < len(self.values) == product(self.shape).high, "the shape must fit the values"
        )
        self.expect(
            all(x.dtype is self.dtype for x in self.values), "the values must have the given type"
        )
        return TensorType(self.shape, self.dtype)

    def constant_value(self) -> Sequence[Expr]:
        return self.values

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        position = ravel(index, self.shape)
        result = self.values[-1]
        for number in reversed(range(len(self.values) - 1)):
            result = select(less(position, number + 1), self.values[number], result)
        return result


class Iota(TensorOp):
    """0, 1, 2 and so on."""

    name = "tensor.iota"
    fusion = Fusion.VIEW
    operand_count = 0
    length = ir.Attribute[Expr]()

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.length,), INT64)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return cast(index[0], INT64)


def constant(builder: ir.Builder, array: NDArray[Any]) -> ir.Value:
    """The array is copied only if it is not dense, aligned and in this machine's byte order."""
    dtype = as_dtype(array.dtype)
    if array.size == 1:
        return known(builder, [const(array.item(), dtype)], (ONE,) * array.ndim, dtype)
    return builder.create(Stored, data=ir.Data(np.require(array, dtype.numpy, ("C", "A")))).result


def known(builder: ir.Builder, elements: Sequence[Expr], shape: Shape, dtype: DType) -> ir.Value:
    """A tensor from its elements, in row-major order."""
    values = [element.value for element in elements if isinstance(element, Const)]
    if len(values) == len(elements) != 1:
        sizes = [size.high for size in shape]
        return constant(builder, np.array(values, dtype.numpy).reshape(sizes))
    return builder.create(Elements, values=tuple(elements), shape=shape, dtype=dtype).result
