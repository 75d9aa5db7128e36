"""The primitive operators. Everything else decomposes into these."""

from tensmith.graph.ops.blocks import BlockProduct
from tensmith.graph.ops.control import Branch, Loop, NameSize, ReadSizes
from tensmith.graph.ops.entropy import Entropy
from tensmith.graph.ops.indexing import Gather, Scatter, TruePositions
from tensmith.graph.ops.integers import Bitcast, IntegerPower
from tensmith.graph.ops.movement import Concat, Insert, Pad
from tensmith.graph.ops.pointwise import Cast, Elementwise, Quotient, Select
from tensmith.graph.ops.reductions import (
    Contract,
    Cumulative,
    CumulativeAlong,
    Reduce,
    Search,
    Transform,
)
from tensmith.graph.ops.repeats import Diagonal, Extend
from tensmith.graph.ops.sorting import ArgSort
from tensmith.graph.ops.sources import Elements, Existing, Iota, Stored
from tensmith.graph.ops.views import Broadcast, Reshape, Slice, Transpose, Windows

__all__ = [
    "ArgSort",
    "Bitcast",
    "BlockProduct",
    "Branch",
    "Broadcast",
    "Cast",
    "Concat",
    "Contract",
    "Cumulative",
    "CumulativeAlong",
    "Diagonal",
    "Elements",
    "Elementwise",
    "Entropy",
    "Existing",
    "Extend",
    "Gather",
    "Insert",
    "IntegerPower",
    "Iota",
    "Loop",
    "NameSize",
    "Pad",
    "Quotient",
    "ReadSizes",
    "Reduce",
    "Reshape",
    "Scatter",
    "Search",
    "Select",
    "Slice",
    "Stored",
    "Transform",
    "Transpose",
    "TruePositions",
    "Windows",
]  # fmt: skip
