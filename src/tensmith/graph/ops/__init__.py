"""The primitive operators. Everything else decomposes into these."""

from tensmith.graph.ops.integers import Bitcast, IntegerPower
from tensmith.graph.ops.movement import Concat, Gather, Pad
from tensmith.graph.ops.pointwise import Cast, Elementwise, Select
from tensmith.graph.ops.reductions import Contract, Reduce
from tensmith.graph.ops.repeats import Diagonal, Extend
from tensmith.graph.ops.sources import Elements, Iota, Stored
from tensmith.graph.ops.views import Broadcast, Reshape, Slice, Transpose, Windows

__all__ = [
    "Bitcast",
    "Broadcast",
    "Cast",
    "Concat",
    "Contract",
    "Diagonal",
    "Elements",
    "Elementwise",
    "Extend",
    "Gather",
    "IntegerPower",
    "Iota",
    "Pad",
    "Reduce",
    "Reshape",
    "Select",
    "Slice",
    "Stored",
    "Transpose",
    "Windows",
]  # fmt: skip
