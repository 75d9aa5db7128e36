"""Patterns that one instruction can compute, for `tensorize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.dtypes import BFLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from tensmith.errors import ArgumentError
from tensmith.loops import dots
from tensmith.loops.build import apply, bitcast, cast
from tensmith.loops.expr import Apply, Cast, Expr, Word
from tensmith.loops.operators import Operator
from tensmith.target import Target
from tensmith.te.matrices import mma_bf16 as mma_bf16
from tensmith.te.matrices import mma_f16 as mma_f16
from tensmith.te.reduction import Reduce
from tensmith.te.value import Value


@dataclass(frozen=True)
class DotIntrinsic:
    """`length` steps of `ts.sum(widen(a) * widen(b), k, dtype=total)`.

    `a` and `b`, in either order, have the types in `factors`. `operator` takes the sum so far
    and a word of each, and has a meaning on every processor.
    """

    operator: Operator

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def factors(self) -> tuple[DType, DType]:
        return dots.FACTORS[self.operator]

    @property
    def length(self) -> int:
        return INT32.bits // self.factors[0].bits

    @property
    def total(self) -> DType:
        return FLOAT32 if self.factors[0].is_float else INT32

    def widen(self, factor: Value) -> Value:
        """For integers, `astype(total)`. A float also consents to having its subnormals flushed."""
        if not (isinstance(factor, Value) and factor.dtype in self.factors):
            raise ArgumentError(f"{self.name} multiplies {' by '.join(map(str, self.factors))}")
        return Value(self.term(factor.expr))

    def term(self, factor: Expr) -> Expr:
        wide = cast(factor, self.total)
        return apply(dots.LOOSELY, wide) if self.total.is_float else wide

    def match(self, reduction: Reduce) -> list[Expr] | None:
        """The narrow factors, in the instruction's order."""
        narrow = [x for term in reduction.terms if (x := _narrow(term)) and self.term(x) is term]
        if reduction.is_sum_of_products and reduction.dtype is self.total:
            for factors in (narrow, narrow[::-1]):
                if tuple(factor.dtype for factor in factors) == self.factors:
                    return factors
        return None

    def step(self, total: Expr, steps_of_factors: Sequence[Sequence[Expr]]) -> Expr:
        words = [Word(tuple(steps)) for steps in steps_of_factors]
        if self.total is INT32:
            return apply(self.operator, total, *words)
        return bitcast(apply(self.operator, bitcast(total, INT32), *words), self.total)

    def is_fast_on(self, target: Target, lanes: int | None = None) -> bool:
        """Whether the target has the instruction, and gains by it."""
        if not dots.instruction_for(self.operator, target, lanes or target.lanes(self.total)):
            return False
        # Intel's and Apple's cores are no quicker at this than at two float32 multiply-adds.
        is_quick = (
            target.llvm_cpu.startswith("znver") if target.is_x86 else target.system != "macos"
        )
        return is_quick or BFLOAT16 not in self.factors


def _narrow(term: Expr) -> Expr | None:
    match term:
        case Cast(value) | Apply(dots.LOOSELY, (Cast(value),)):
            return value
    return None


def is_widened_byte(source: DType, dtype: DType) -> bool:
    return source in (UINT8, INT8) and dtype is INT32


dot_u8_i8 = DotIntrinsic(dots.DOT_U8_I8)
dot_i8_i8 = DotIntrinsic(dots.DOT_I8_I8)
dot_i16_i16 = DotIntrinsic(dots.DOT_I16_I16)
dot_bf16 = DotIntrinsic(dots.DOT_BF16)
DOTS = (dot_u8_i8, dot_i8_i8, dot_i16_i16, dot_bf16)
