"""The types and the frame of the tensor dialect, and what every tensor operator must declare."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensmith import ir
from tensmith.dtypes import DType
from tensmith.loops.expr import Buffer, Expr
from tensmith.loops.stmt import Requirement

Shape = tuple[Expr, ...]


@dataclass(frozen=True)
class TensorType(ir.Type):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def type_of(value: ir.Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def shape_of(value: ir.Value) -> Shape:
    return type_of(value).shape


def dtype_of(value: ir.Value) -> DType:
    return type_of(value).dtype


class Fusion(enum.Enum):
    VIEW = "free to repeat wherever it is read, being only index arithmetic"
    POINTWISE = "each element costs a fixed amount of work"
    REDUCTION = "each element combines many of its operand's"
    CONTRACTION = "a reduction that reads each operand's elements many times"


class TensorOp(ir.Operation, ir.Pure):
    """An operator with one result: a type rule, a tensor expression and a fusion kind."""

    fusion: ClassVar[Fusion]

    @property
    def result(self) -> ir.Value:
        return self.results[0]

    def result_types(self) -> Sequence[ir.Type]:
        return (self.infer(*map(type_of, self.operands)),)

    def infer(self, *operands: TensorType) -> TensorType:
        raise NotImplementedError

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        """The result's element at `index`, in terms of loads from the operands."""
        raise NotImplementedError

    def expect(self, condition: bool, problem: str) -> None:
        if not condition:
            raise self.error(problem)


class Require(ir.Operation):
    """Something that the sizes must satisfy for the graph to mean anything."""

    name = "tensor.require"
    requirement = ir.Attribute[Requirement]()


class Return(ir.Operation):
    name = "tensor.return"


class Graph(ir.Operation):
    """A function over tensors. Its one block ends in a `Return`."""

    name = "tensor.graph"
    symbol = ir.Attribute[str]()
    input_names = ir.Attribute[tuple[str, ...]]()
    output_names = ir.Attribute[tuple[str, ...]]()

    @property
    def body(self) -> ir.Block:
        return self.regions[0].blocks[0]

    @property
    def outputs(self) -> list[ir.Value]:
        assert isinstance(self.body.last, Return)
        return self.body.last.operands
