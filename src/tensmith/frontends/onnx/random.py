"""Random numbers and dropout. No two runtimes draw the same numbers, even from one seed."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tensmith.dtypes import BOOL, FLOAT32, INT32, DType
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import norms, random, reductions
from tensmith.graph.decompose.arithmetic import known_scalar, widen
from tensmith.graph.decompose.sorting import count_at_most
from tensmith.graph.decompose.terms import Term, number
from tensmith.graph.types import Shape, as_shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.te.reduction import SUM


def _key(b: GraphBuilder, node: Node) -> Term:
    seed = node.attributes.get("seed")
    return random.key_from(b, None if seed is None else int.from_bytes(struct.pack("<d", seed)))


def _result_type(b: GraphBuilder, node: Node) -> tuple[Shape, DType]:
    if like := node.optional(0):
        return shape_of(like), node.dtype("dtype", dtype_of(like))
    return tuple(map(b.as_size, as_shape(node.attributes["shape"]))), node.dtype("dtype", FLOAT32)


@translates("RandomUniform")
@translates("RandomUniformLike")
def _uniform(b: GraphBuilder, node: Node) -> Value:
    shape, dtype = _result_type(b, node)
    low, high = float(node.attributes.get("low", 0)), float(node.attributes.get("high", 1))
    return (random.uniform(_key(b, node), shape, dtype) * (high - low) + low).astype(dtype).value


@translates("RandomNormal")
@translates("RandomNormalLike")
def _normal(b: GraphBuilder, node: Node) -> Value:
    shape, dtype = _result_type(b, node)
    mean, scale = float(node.attributes.get("mean", 0)), float(node.attributes.get("scale", 1))
    return (random.normal(_key(b, node), shape, dtype) * scale + mean).astype(dtype).value


@translates("Bernoulli")
def _bernoulli(b: GraphBuilder, node: Node) -> Value:
    chance = Term(b, widen(b, node[0]))
    drawn = random.uniform(_key(b, node), chance.shape, chance.dtype)
    return (drawn < chance).astype(node.dtype("dtype", dtype_of(node[0]))).value


@translates("Multinomial")
def _multinomial(b: GraphBuilder, node: Node) -> Value:
    chances = norms.softmax(b, b.cast(of_rank(node[0], 2), "float64"), [1])
    limits = Term(b, reductions.cumulative(b, SUM, chances, 1))
    shape = as_shape([limits.shape[0], node.attributes.get("sample_size", 1)])
    drawn = random.uniform(_key(b, node), shape, limits.dtype) * limits.take(
        number(b, -1, INT32), 1
    ).along(0, 2)
    return count_at_most(limits, drawn).astype(node.dtype("dtype", INT32)).value


@translates("Dropout")
def _dropout(b: GraphBuilder, node: Node) -> Sequence[Value]:
    x, training = Term(b, widen(b, node[0])), node.optional(2)
    # Before opset 10 the mask has the input's type.
    mask_type = dtype_of(node[0]) if node.opset < 10 else BOOL
    if training is None or known_scalar(training) == 0:
        return [node[0], number(b, 1, mask_type).broadcast(*x.shape).value]
    given = Term(b, node[1]).reshape() if node.optional(1) else number(b, 0.5, x.dtype)
    ratio = given.astype(x.dtype).where(Term(b, training).reshape(), 0)
    kept = random.uniform(_key(b, node), x.shape, x.dtype) >= ratio
    return [(x * (1 / (1 - ratio))).where(kept, 0).astype(dtype_of(node[0])).value, kept.value]
