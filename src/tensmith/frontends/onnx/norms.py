"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.dtypes import FLOAT16, FLOAT32
from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.node import Node, axes_in, axis_in, translates
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import norms, reductions
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.terms import Term, counting
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.operators import SQRT
from tensmith.loops.polynomial import product
from tensmith.te.reduction import ARGMAX


def _row_axes(node: Node) -> range:
    """Before opset 13, the axis and all those after it are one row."""
    axis = node.axis(1 if node.opset < 13 else -1)
    return range(axis, len(shape_of(node[0])) if node.opset < 13 else axis + 1)


@translates("Softmax")
def _softmax(b: GraphBuilder, node: Node) -> Value:
    # The standard defines it by steps that each have the input's type.
    softmax = norms.softmax_in_halves if dtype_of(node[0]) is FLOAT16 else norms.softmax
    return softmax(b, node[0], _row_axes(node))


@translates("LogSoftmax")
def _log_softmax(b: GraphBuilder, node: Node) -> Value:
    return norms.log_softmax(b, node[0], _row_axes(node))


@translates("Hardmax")
def _hardmax(b: GraphBuilder, node: Node) -> Value:
    x, axes = Term(b, node[0]), _row_axes(node)
    length = product(x.shape[axis] for axis in axes)
    rows = x.reshape(*x.shape[: axes.start], length, *x.shape[axes.stop :])
    best = b.emit(ops.Search, rows.value, reducer=ARGMAX, axes=(axes.start,))
    is_best = counting(b, length).along(axes.start, len(rows.shape)).equals(best)
    return is_best.astype(x.dtype).reshape(*x.shape).value


@translates("LayerNormalization")
def _layer_normalization(b: GraphBuilder, node: Node) -> Sequence[Value]:
    x, bias, shape = node[0], node.optional(2), shape_of(node[0])
    axes = range(node.axis(-1), len(shape))
    standard, *statistics = norms.standardize(b, widen(b, x), axes, _epsilon(node))
    result = Term(b, standard) * b.broadcast(widen(b, node[1]), shape)
    result = result + b.broadcast(widen(b, bias), shape) if bias else result
    stash = node.dtype("stash_type", FLOAT32)
    return [result.astype(dtype_of(x)).value, *(b.cast(value, stash) for value in statistics)]


@translates("BatchNormalization")
def _batch_normalization(b: GraphBuilder, node: Node) -> Sequence[Value]:
    x, rank = Term(b, widen(b, node[0])), len(shape_of(node[0]))
    if node.opset < 14 and node.output_count > 1:
        raise UnsupportedError("BatchNormalization in training mode before opset 14")
    # With spatial=0, the parameters cover every axis but the first.
    covered = 1 if node.attributes.get("spatial", 1) else rank - 1
    scale, bias, mean, variance = (_parameter(node[n], x, covered) for n in range(1, 5))
    running = []
    if node.attributes.get("training_mode"):
        axes, momentum = [0, *range(2, rank)], node.attributes.get("momentum", 0.9)
        old = (mean, variance)
        mean = Term(b, reductions.mean(b, x.value, axes))
        variance = Term(b, reductions.variance(b, x.value, axes))
        for was, now in zip(old, (mean, variance), strict=True):
            mixed = was * momentum + now * (1 - momentum)
            running.append(mixed.reshape(*shape_of(node[3])).astype(dtype_of(node[3])).value)
    result = (x - mean) * (scale / (variance + _epsilon(node)).apply(SQRT)) + bias
    return [result.astype(dtype_of(node[0])).value, *running]


@translates("InstanceNormalization")
def _instance_normalization(b: GraphBuilder, node: Node) -> Value:
    axes = range(axis_in(1, len(shape_of(node[0]))) + 1, len(shape_of(node[0])))
    standard = Term(b, norms.standardize(b, widen(b, node[0]), axes, _epsilon(node))[0])
    result = standard * _parameter(node[1], standard) + _parameter(node[2], standard)
    return result.astype(dtype_of(node[0])).value


@translates("GroupNormalization")
def _group_normalization(b: GraphBuilder, node: Node) -> Value:
    """The standard's body takes the square of the mean from the mean square, which cancels."""
    shape = shape_of(node[0])
    standard = norms.standardize_groups(
        b, widen(b, node[0]), node.attributes["num_groups"], _epsilon(node)
    )
    # Before opset 21 there is a scale and a bias for each group, and not for each channel.
    rows = Term(b, standard if node.opset < 21 else b.reshape(standard, shape))
    result = rows * _parameter(node[1], rows) + _parameter(node[2], rows)
    return result.reshape(*shape).astype(dtype_of(node[0])).value


@translates("MeanVarianceNormalization")
def _mean_variance_normalization(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, widen(b, node[0]))
    axes = axes_in(node.attributes.get("axes", [0, 2, 3]), len(x.shape)) or range(len(x.shape))
    deviation = Term(b, reductions.variance(b, x.value, axes)).apply(SQRT)
    result = (x - reductions.mean(b, x.value, axes)) / (deviation + _epsilon(node, 1e-9))
    return result.astype(dtype_of(node[0])).value


@translates("LpNormalization")
def _lp_normalization(b: GraphBuilder, node: Node) -> Value:
    x, order = Term(b, widen(b, node[0])), node.attributes.get("p", 2)
    if order not in (1, 2):
        raise VerifyError(f"p must be 1 or 2, got {order}")
    norm = Term(b, norms.vector_norm(b, x.value, [node.axis(-1)], order))
    return (x / norm).where(norm.differs(0), 0).astype(dtype_of(node[0])).value


@translates("LRN")
def _local_response_normalization(b: GraphBuilder, node: Node) -> Value:
    get, size = node.attributes.get, node.attributes["size"]
    if size < 1 or len(shape_of(node[0])) < 2:
        raise VerifyError("the size must be positive, and the input must have channels")
    return norms.local_response(
        b, node[0], size, get("alpha", 1e-4), get("beta", 0.75), get("bias", 1)
    )


def _epsilon(node: Node, default: float = 1e-5) -> float:
    return float(node.attributes.get("epsilon", default))


def _parameter(values: Value, like: Term, axes: int = 1) -> Term:
    """Values for so many axes after the batch, ready to broadcast."""
    covered = Term(like.b, values).astype(like.dtype).reshape(*like.shape[1 : 1 + axes])
    return covered.along(1, len(like.shape))
