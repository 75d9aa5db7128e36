"""ONNX Runtime's QLinear operators: each dequantises, does a standard operator, and quantises."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, translates
from tensmith.frontends.onnx.reuse import standard
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import norms
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value


def _real(node: Node, first: int, axis: int = 1) -> Value:
    """The input whose scale and zero point follow it."""
    parts = (node[first], node[first + 1], node.optional(first + 2))
    return standard(node, "DequantizeLinear", *parts, axis=axis)[0]


def _quantized(node: Node, x: Value, scale: int, like: int) -> Value:
    """With no zero point, the result has the type of input `like`."""
    zero = node.optional(scale + 1) or node.builder.scalar(0, dtype_of(node[like]))
    return standard(node, "QuantizeLinear", x, node[scale], zero)[0]


def _around(op_type: str, count: int, b: GraphBuilder, node: Node) -> Value:
    """For an operator of `count` operands."""
    attributes = dict(node.attributes)
    operands = [_real(node, 3 * number) for number in range(count)]
    last = len(shape_of(operands[0])) - 1
    if is_turned := attributes.pop("channels_last", 0):
        operands = [b.move_axis(x, last, 1) for x in operands]
    (result,) = standard(node, op_type, *operands, **attributes)
    return _quantized(node, b.move_axis(result, 1, last) if is_turned else result, 3 * count, 0)


for _name, _count in {
    "Add": 2, "Mul": 2, "AveragePool": 1, "GlobalAveragePool": 1, "LeakyRelu": 1, "Sigmoid": 1,
}.items():  # fmt: skip
    translates(f"com.microsoft.QLinear{_name}")(partial(_around, _name, _count))


@translates("com.microsoft.QLinearSoftmax")
def _softmax(b: GraphBuilder, node: Node) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    x, axis = Term(b, _real(node, 0)), node.axis(-1)
    axes = range(axis, axis + 1 if node.attributes.get("opset", 13) >= 13 else len(x.shape))
    return _quantized(node, norms.softmax(b, x.value, axes), 3, 0)


@translates("com.microsoft.QLinearConcat")
def _concat(b: GraphBuilder, node: Node) -> Value:
    if len(node.inputs) < 5:
        raise VerifyError("there is nothing to join")
    parts = [_real(node, first) for first in range(2, len(node.inputs), 3)]
    return _quantized(node, standard(node, "Concat", *parts, **node.attributes)[0], 0, 2)


@translates("com.microsoft.QLinearWhere")
def _where(b: GraphBuilder, node: Node) -> Value:
    return _quantized(node, b.select(node[0], _real(node, 1), _real(node, 4)), 7, 1)


@translates("com.microsoft.QGemm")
def _gemm(b: GraphBuilder, node: Node) -> Value:
    """The bias is in the units of the integer product."""
    weights = _real(node, 3, axis=0 if node.attributes.get("transB") else 1)
    result = Term(b, standard(node, "Gemm", _real(node, 0), weights, **node.attributes)[0])
    if bias := node.optional(6):
        unit = Term(b, node[1]) * node[4] * node.attributes.get("alpha", 1.0)
        result += Term(b, bias).astype(result.dtype) * unit
    return _quantized(node, result.value, 7, 0) if node.optional(7) else result.value


def _standard(op_type: str, b: GraphBuilder, node: Node) -> Sequence[Value]:
    return standard(node, op_type, *node.inputs, **node.attributes)


for _name in ("QuantizeLinear", "DequantizeLinear"):
    translates(f"com.microsoft.{_name}")(partial(_standard, _name))
