"""Matrix products and the determinant."""

from __future__ import annotations

from tensmith.errors import UnsupportedError
from tensmith.frontends.onnx.node import Node, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import products, quantized_products
from tensmith.graph.decompose.determinant import determinant
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.operators import ADD, MUL


@translates("MatMul")
def _matmul(b: GraphBuilder, node: Node) -> Value:
    return quantized_products.matmul(b, node[0], node[1])


@translates("Gemm")
def _gemm(b: GraphBuilder, node: Node) -> Value:
    def scaled(x: Value, name: str) -> Value:
        factor = node.attributes.get(name, 1)
        if not dtype_of(x).is_float and factor % 1:
            raise UnsupportedError(f"Gemm on integers with a fractional {name}")
        return x if factor == 1 else b.apply(MUL, x, factor)

    def oriented(x: Value, name: str) -> Value:
        axes = list(range(len(shape_of(x))))
        return b.transpose(x, axes[:-2] + axes[:-3:-1]) if node.attributes.get(name) else x

    x, y = oriented(node[0], "transA"), oriented(node[1], "transB")
    result = scaled(quantized_products.matmul(b, x, y), "alpha")
    bias = node.optional(2)
    if bias is None or node.attributes.get("beta") == 0:
        return result
    return b.apply(ADD, result, b.broadcast(scaled(bias, "beta"), shape_of(result)))


@translates("Einsum")
def _einsum(b: GraphBuilder, node: Node) -> Value:
    return products.einsum(b, node.attributes["equation"].decode(errors="replace"), node.operands)


@translates("Det")
def _determinant(b: GraphBuilder, node: Node) -> Value:
    return determinant(b, node[0])
