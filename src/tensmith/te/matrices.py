"""The matrix products that a GPU's tensor cores do in one instruction, for `tensorize`."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from tensmith.loops.halves import unwidened
from tensmith.te.reduction import Reduce


@dataclass(frozen=True)
class MatrixIntrinsic:
    """16 by 8 results of a float32 sum of products of `factor`s, 16 terms at a time."""

    name: str
    factor: DType

    def matches(self, reduction: Reduce) -> bool:
        narrow = [unwidened(term).dtype for term in reduction.terms]
        is_wide = reduction.is_sum_of_products and reduction.dtype is FLOAT32
        return is_wide and narrow == [self.factor] * 2


mma_f16 = MatrixIntrinsic("mma_f16", FLOAT16)
mma_bf16 = MatrixIntrinsic("mma_bf16", BFLOAT16)
