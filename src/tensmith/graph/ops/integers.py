"""Element-wise operators on integers and bits that no scalar operator covers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensmith import ir
from tensmith.dtypes import BOOL, DType
from tensmith.graph.dialect import TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops.build import bitcast, load
from tensmith.loops.expr import Buffer, Expr
from tensmith.te.math import power
from tensmith.te.value import Value, ValueLike


class IntegerPower(TensorOp):
    """Wraps. A negative exponent gives the true power rounded towards zero."""

    name = "tensor.integer_power"
    operand_count = 2

    def infer(self, *operands: TensorType) -> TensorType:
        base, exponent = operands
        self.expect(base == exponent, "the operands must have one type")
        self.expect(base.dtype.is_integer, "the operands must be integers")
        return base

    def compute(self, index: tuple[Value, ...], *operands: Any) -> ValueLike:
        return power(*(operand[index] for operand in operands))


class Bitcast(TensorOp):
    """The same bits, as another type of the same width."""

    name = "tensor.bitcast"
    operand_count = 1
    dtype = ir.Attribute[DType]()

    def infer(self, *operands: TensorType) -> TensorType:
        (source,) = operands
        self.expect(source.dtype.bits == self.dtype.bits, "the types must have one width")
        self.expect(BOOL not in (source.dtype, self.dtype), "a bool has no bits to speak of")
        return replace(source, dtype=self.dtype)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return bitcast(load(operands[0], index), self.dtype)
