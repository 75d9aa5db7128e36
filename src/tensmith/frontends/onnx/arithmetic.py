"""Element-wise operators and reductions."""

from __future__ import annotations

from functools import partial, reduce

from tensmith.errors import UnsupportedError
from tensmith.frontends.onnx.node import TRANSLATORS, Node, axes_in, translates
from tensmith.frontends.onnx.reading import read_dtype
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import activations, arithmetic, reductions
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops import operators as ops
from tensmith.te import reduction

_LARGEST_EXPONENT = 8


def _apply(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return b.apply(operator, *node.operands)


def _apply_swapped(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return b.apply(operator, node[1], node[0])


def _apply_in_turn(operator: ops.Operator, b: GraphBuilder, node: Node) -> Value:
    return reduce(partial(b.apply, operator), node.operands)


def _reduce(reducer: reduction.Reducer | None, b: GraphBuilder, node: Node) -> Value:
    """With no reducer, the mean."""
    x, rank = node[0], len(shape_of(node[0]))
    axes = axes_in(node.integers("axes", 1) or [], rank)
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(rank))
    result = reductions.reduce(b, reducer, x, axes) if reducer else reductions.mean(b, x, axes)
    return result if node.attributes.get("keepdims", 1) else reductions.drop_axes(b, result, axes)


TRANSLATORS.update(
    Abs=partial(_apply, ops.ABS),
    Add=partial(_apply, ops.ADD),
    And=partial(_apply, ops.AND),
    Equal=partial(_apply, ops.EQ),
    Erf=partial(_apply, ops.ERF),
    Exp=partial(_apply, ops.EXP),
    Greater=partial(_apply_swapped, ops.LT),
    GreaterOrEqual=partial(_apply_swapped, ops.LE),
    Less=partial(_apply, ops.LT),
    LessOrEqual=partial(_apply, ops.LE),
    Max=partial(_apply_in_turn, ops.MAX),
    Min=partial(_apply_in_turn, ops.MIN),
    Mul=partial(_apply, ops.MUL),
    Neg=partial(_apply, ops.NEG),
    Not=partial(_apply, ops.NOT),
    Or=partial(_apply, ops.OR),
    ReduceMax=partial(_reduce, reduction.MAX),
    ReduceMean=partial(_reduce, None),
    ReduceMin=partial(_reduce, reduction.MIN),
    ReduceProd=partial(_reduce, reduction.PROD),
    ReduceSum=partial(_reduce, reduction.SUM),
    Sqrt=partial(_apply, ops.SQRT),
    Sub=partial(_apply, ops.SUB),
    Sum=partial(_apply_in_turn, ops.ADD),
    Tanh=partial(_apply, ops.TANH),
    Xor=partial(_apply, ops.XOR),
)


@translates("Div")
def _div(b: GraphBuilder, node: Node) -> Value:
    return arithmetic.divide(b, node[0], node[1])


@translates("Reciprocal")
def _reciprocal(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.DIV, 1, node[0])


@translates("Pow")
def _pow(b: GraphBuilder, node: Node) -> Value:
    exponents = set(node.numbers(1))
    if len(exponents) != 1 or not exponents <= set(range(_LARGEST_EXPONENT + 1)):
        raise UnsupportedError(f"Pow, except by one whole number from 0 to {_LARGEST_EXPONENT}")
    x, _ = b.broadcast_together(node[0], node[1])
    return arithmetic.whole_power(b, x, int(exponents.pop()))


@translates("IsNaN")
def _is_nan(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.NE, node[0], node[0])


@translates("Where")
def _where(b: GraphBuilder, node: Node) -> Value:
    return b.select(*node.operands)


@translates("Cast")
def _cast(b: GraphBuilder, node: Node) -> Value:
    return b.cast(node[0], read_dtype(node.attributes["to"]))


@translates("CastLike")
def _cast_like(b: GraphBuilder, node: Node) -> Value:
    return b.cast(node[0], dtype_of(node[1]))


@translates("Relu")
def _relu(b: GraphBuilder, node: Node) -> Value:
    return b.apply(ops.MAX, node[0], 0)


@translates("Clip")
def _clip(b: GraphBuilder, node: Node) -> Value:
    x = node[0]
    for number, (name, operator) in enumerate((("min", ops.MAX), ("max", ops.MIN)), 1):
        limit = node.optional(number) or node.attributes.get(name)
        x = x if limit is None else b.apply(operator, x, limit)
    return x


@translates("Sigmoid")
def _sigmoid(b: GraphBuilder, node: Node) -> Value:
    return activations.sigmoid(b, node[0])


@translates("Gelu")
def _gelu(b: GraphBuilder, node: Node) -> Value:
    return activations.gelu(b, node[0], approximate=node.attributes.get("approximate") == b"tanh")
