"""The tensor dialect: a few primitive operators, what decomposes into them, and their fusion."""

from tensmith.graph import decompose, ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Fusion, Graph, TensorOp
from tensmith.graph.pipeline import TensorDialect, simplification
from tensmith.graph.types import TensorType, tensor_type

__all__ = [
    "Fusion", "Graph", "GraphBuilder", "TensorDialect", "TensorOp", "TensorType", "decompose",
    "ops", "simplification", "tensor_type",
]  # fmt: skip
