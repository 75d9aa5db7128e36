"""Patterns that one instruction can compute, for `tensorize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.dtypes import INT8, INT32, UINT8, DType
from tensmith.loops.build import apply
from tensmith.loops.expr import Cast, Expr, Word
from tensmith.loops.instructions import DOT_U8_I8
from tensmith.loops.operators import Operator
from tensmith.te.reduction import Reduce


@dataclass(frozen=True)
class DotIntrinsic:
    """`length` steps of `ts.sum(a.astype(total) * b.astype(total), k, dtype=total)`.

    `a` and `b`, in either order, have the types in `factors`. `operator` takes the sum so far
    and a word of each, and means the same on every processor.
    """

    name: str
    length: int
    factors: tuple[DType, DType]
    total: DType
    operator: Operator

    def match(self, reduction: Reduce) -> list[Expr] | None:
        """The narrow factors, in the instruction's order."""
        narrow = [term.value for term in reduction.terms if isinstance(term, Cast)]
        if reduction.is_sum_of_products and reduction.dtype is self.total:
            for factors in (narrow, narrow[::-1]):
                if tuple(factor.dtype for factor in factors) == self.factors:
                    return factors
        return None

    def step(self, total: Expr, steps_of_factors: Sequence[Sequence[Expr]]) -> Expr:
        return apply(self.operator, total, *(Word(tuple(steps)) for steps in steps_of_factors))


def is_widened_byte(source: DType, dtype: DType) -> bool:
    return source in dot_u8_i8.factors and dtype is dot_u8_i8.total


dot_u8_i8 = DotIntrinsic("dot_u8_i8", 4, (UINT8, INT8), INT32, DOT_U8_I8)
