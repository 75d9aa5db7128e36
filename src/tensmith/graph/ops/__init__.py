"""The primitive operators. Everything else decomposes into these."""

from tensmith.graph.ops.movement import Concat, Gather, Pad
from tensmith.graph.ops.pointwise import Cast, Elementwise, Select
from tensmith.graph.ops.reductions import Contract, Reduce
from tensmith.graph.ops.sources import Elements, Iota, Stored
from tensmith.graph.ops.views import Broadcast, Reshape, Slice, Transpose, Windows

__all__ = [
    "Broadcast", "Cast", "Concat", "Contract", "Elements", "Elementwise", "Gather", "Iota",
    "Pad", "Reduce", "Reshape", "Select", "Slice", "Stored", "Transpose", "Windows",
]  # fmt: skip
