"""Operators with no operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import INT64, DType, as_dtype
from tensmith.graph.dialect import Fusion, Shape, TensorOp, TensorType
from tensmith.loops.build import cast, less, select
from tensmith.loops.expr import Buffer, Expr
from tensmith.loops.index import ravel
from tensmith.loops.polynomial import as_index, product


@dataclass(frozen=True, eq=False)
class Data:
    """An array as an attribute. It is compared by identity, since it may be huge."""

    array: NDArray[Any]

    def __repr__(self) -> str:
        return f"<{self.array.nbytes} bytes>"


class Stored(ir.Operation, ir.Pure):
    """A constant that lives in memory. It has no expression: kernels take it as an argument."""

    name = "tensor.stored"
    data = ir.Attribute[Data]()

    def result_types(self) -> Sequence[ir.Type]:
        array = self.data.array
        return (TensorType(tuple(map(as_index, array.shape)), as_dtype(array.dtype)),)


class Elements(TensorOp):
    """A few elements, each a constant or an expression over sizes, in row-major order."""

    name = "tensor.elements"
    fusion = Fusion.VIEW
    values = ir.Attribute[tuple[Expr, ...]]()
    shape = ir.Attribute[Shape]()
    dtype = ir.Attribute[DType]()

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(
            0 < len(self.values) == product(self.shape).high, "the shape must fit the values"
        )
        return TensorType(self.shape, self.dtype)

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
    length = ir.Attribute[Expr]()

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((self.length,), INT64)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return cast(index[0], INT64)
