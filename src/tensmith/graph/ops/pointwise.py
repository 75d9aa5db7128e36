"""Operators on the elements at one index. Their operands have equal shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.dtypes import BOOL, FLOAT32, DType
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.syntax import takes
from tensmith.graph.types import TensorType, dtype_of
from tensmith.loops.build import apply, cast, load, select
from tensmith.loops.expr import Buffer, Expr
from tensmith.loops.operators import Operator
from tensmith.te.intrinsics import is_widened_byte


class Elementwise(TensorOp):
    name = "tensor.elementwise"
    fusion = Fusion.POINTWISE
    operator = ir.Attribute[Operator]()

    @property
    def label(self) -> str:
        return self.operator.name

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(takes(self.operator, len(operands)), "the number of operands is wrong")
        self.expect(len(set(operands)) == 1, "the operands must have one type")
        dtype = operands[0].dtype
        self.expect(dtype.kind in self.operator.kinds, f"{self.operator} does not take {dtype}")
        return replace(operands[0], dtype=BOOL) if self.operator.compares else operands[0]

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return apply(self.operator, *(load(operand, index) for operand in operands))


class Quotient(Elementwise):
    """A division that a user wrote, which unlike a model's is never done with a reciprocal."""

    name = "tensor.quotient"
    is_as_written = True


class Cast(TensorOp):
    name = "tensor.cast"
    operand_count = 1
    dtype = ir.Attribute[DType]()

    @property
    def fusion(self) -> Fusion:  # type: ignore[override]
        """Bytes and halves can be widened as they are loaded; the reader's schedule decides."""
        source = dtype_of(self.operands[0])
        is_free = is_widened_byte(source, self.dtype) or (source.is_half and self.dtype is FLOAT32)
        return Fusion.VIEW if is_free else Fusion.POINTWISE

    def infer(self, *operands: TensorType) -> TensorType:
        return replace(operands[0], dtype=self.dtype)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return cast(load(operands[0], index), self.dtype)


class Select(TensorOp):
    name = "tensor.select"
    fusion = Fusion.POINTWISE
    operand_count = 3

    def infer(self, *operands: TensorType) -> TensorType:
        condition, chosen, otherwise = operands
        self.expect(chosen == otherwise, "the two sides must have one type")
        self.expect(condition == replace(chosen, dtype=BOOL), "the condition must be bool")
        return chosen

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return select(*(load(operand, index) for operand in operands))
