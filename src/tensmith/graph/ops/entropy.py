"""The one operator whose result does not follow from its operands."""

from __future__ import annotations

from typing import Any

from tensmith import ir
from tensmith.dtypes import UINT64
from tensmith.graph.dialect import TensorOp
from tensmith.graph.types import TensorType
from tensmith.te.external import external
from tensmith.te.value import Value, ValueLike


class Entropy(TensorOp, ir.Varies):
    """Bits that differ each time it runs. They are good for noise, and not for secrets."""

    name = "tensor.entropy"
    operand_count = 0

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType((), UINT64)

    def compute(self, index: tuple[Value, ...], *operands: Any) -> ValueLike:
        # `rand` differs from one call to the next, and `clock` from one process to the next.
        drawn, ticks = (external(name, "int32", [])().astype(UINT64) for name in ("rand", "clock"))
        return drawn << 32 ^ ticks
