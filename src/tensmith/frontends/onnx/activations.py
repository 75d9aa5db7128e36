"""Activation functions."""

from __future__ import annotations

from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import activations
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.terms import Term, as_real
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.operators import MAX


@translates("Relu")
def _relu(b: GraphBuilder, node: Node) -> Value:
    return b.apply(MAX, node[0], 0)


@translates("LeakyRelu")
def _leaky_relu(b: GraphBuilder, node: Node) -> Value:
    return activations.leaky_relu(b, node[0], node.attributes.get("alpha", 0.01))


@translates("PRelu")
def _parametric_relu(b: GraphBuilder, node: Node) -> Value:
    return activations.leaky_relu(b, node[0], b.broadcast(node[1], shape_of(node[0])))


@translates("ThresholdedRelu")
def _thresholded_relu(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, node[0])
    return x.where(x > node.attributes.get("alpha", 1), 0).value


@translates("Elu")
def _elu(b: GraphBuilder, node: Node) -> Value:
    return activations.elu(b, node[0], node.attributes.get("alpha", 1))


@translates("Selu")
def _selu(b: GraphBuilder, node: Node) -> Value:
    alpha = node.attributes.get("alpha", 1.6732631921768188)
    return activations.elu(b, node[0], alpha, node.attributes.get("gamma", 1.0507010221481323))


@translates("Celu")
def _celu(b: GraphBuilder, node: Node) -> Value:
    if not (alpha := node.attributes.get("alpha", 1)):
        raise VerifyError("alpha must not be 0")
    return activations.elu(b, node[0], alpha, inner=1 / alpha)


@translates("Sigmoid")
def _sigmoid(b: GraphBuilder, node: Node) -> Value:
    return activations.sigmoid(b, node[0])


@translates("HardSigmoid")
def _hard_sigmoid(b: GraphBuilder, node: Node) -> Value:
    slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return activations.hard_sigmoid(b, node[0], slope, offset)


@translates("Gelu")
def _gelu(b: GraphBuilder, node: Node) -> Value:
    approximate = node.choice("approximate", "none", "tanh") == "tanh"
    return activations.gelu(b, node[0], approximate=approximate)


@translates("Softplus")
def _softplus(b: GraphBuilder, node: Node) -> Value:
    return activations.softplus(b, node[0])


@translates("Mish")
def _mish(b: GraphBuilder, node: Node) -> Value:
    return activations.mish(b, node[0])


@translates("Softsign")
def _softsign(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, widen(b, node[0]))
    return (x / (abs(x) + 1)).astype(dtype_of(node[0])).value


@translates("Shrink")
def _shrink(b: GraphBuilder, node: Node) -> Value:
    x, dtype = as_real(b, node[0]), dtype_of(node[0])
    bias, limit = node.attributes.get("bias", 0), node.attributes.get("lambd", 0.5)
    shrunk: Term = (x + bias).where(x < -limit, (x - bias).where(x > limit, 0))
    return shrunk.astype(dtype).value
