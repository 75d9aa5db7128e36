"""The fused operators that ONNX Runtime's optimisers write. Each is taken apart, to fuse anew."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensmith.dtypes import FLOAT32, INT32
from tensmith.frontends.onnx.node import TRANSLATORS, Node, of_rank, translates
from tensmith.frontends.onnx.reuse import activation, standard, term
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import activations, norms, products
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.terms import Term, counting, number
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.index import floordiv
from tensmith.te.reduction import SUM

_EPSILON = 1e-12


def plus(x: Term, *others: Term | None) -> Term:
    """With those that are given."""
    return sum(filter(None, others), x)


def _gelu(approximate: bool, b: GraphBuilder, node: Node) -> Value:
    return activations.gelu(b, plus(Term(b, node[0]), term(node, 1)).value, approximate=approximate)


@translates("com.microsoft.QuickGelu")
def _quick_gelu(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, node[0])
    return (x * activations.sigmoid(b, (x * node.attributes.get("alpha", 1.702)).value)).value


@translates("com.microsoft.BiasSplitGelu")
def _bias_split_gelu(b: GraphBuilder, node: Node) -> Value:
    x = Term(b, of_rank(node[0], 3)) + node[1]
    half = floordiv(x.shape[2], 2)
    gate = activations.gelu(b, x.part(2, half, half).value, approximate=False)
    return (x.part(2, 0, half) * gate).value


@translates("com.microsoft.BiasAdd")
def _bias_add(b: GraphBuilder, node: Node) -> Value:
    return (Term(b, node[0]) + node[1] + node[2]).value


def _by_root_mean_square(x: Term, scale: Value, axis: int, epsilon: float) -> list[Value]:
    """The result, and the factor of each row."""
    factor = norms.inverse_root_mean_square(x.b, x.value, range(axis, len(x.shape)), epsilon)
    result = Term(x.b, widen(x.b, x.value)) * factor * widen(x.b, scale)
    return [result.astype(dtype_of(scale)).value, x.b.cast(factor, FLOAT32)]


# ONNX Runtime keeps this one in the default domain.
@translates("SimplifiedLayerNormalization")
def _simplified_norm(b: GraphBuilder, node: Node) -> list[Value]:
    x, axis = Term(b, node[0]), node.axis(-1)
    return _by_root_mean_square(x, node[1], axis, node.attributes.get("epsilon", 1e-5))


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_norm(b: GraphBuilder, node: Node) -> list[Value]:
    x = plus(Term(b, of_rank(node[0], 2, 3)) + node[1], term(node, 3))
    epsilon = node.attributes.get("epsilon", _EPSILON)
    result, factor = _by_root_mean_square(x, node[2], len(x.shape) - 1, epsilon)
    return [result, number(b, 0, FLOAT32).broadcast(*shape_of(factor)).value, factor, x.value]


def _layer_norm(node: Node, x: Term, scale: int) -> list[Value]:
    parameters = (node[scale], node.optional(scale + 1))
    epsilon = node.attributes.get("epsilon", _EPSILON)
    return standard(node, "LayerNormalization", x.value, *parameters, epsilon=epsilon)


@translates("com.microsoft.SkipLayerNormalization")
def _skip_norm(b: GraphBuilder, node: Node) -> list[Value]:
    x = plus(Term(b, node[0]) + node[1], term(node, 4))
    return [*_layer_norm(node, x, 2), x.value]


@translates("com.microsoft.EmbedLayerNormalization")
def _embed_norm(b: GraphBuilder, node: Node) -> list[Value]:
    def rows(table: int, indices: Value) -> Term:
        subject = f"axis 0 of {node.input_names[table]!r}"
        return Term(b, b.gather(of_rank(node[table], 2), [indices], 0, subject))

    batch, length = shape_of(of_rank(node[0], 2))
    x = rows(2, node[0]) + rows(3, node.optional(8) or counting(b, length).value)
    x = x + rows(4, node[1]) if node.optional(1) else x
    mask = term(node, 7)
    counts = mask.equals(1).astype(INT32).reduce(SUM, 1) if mask else number(b, 0, INT32)
    return [_layer_norm(node, x, 5)[0], counts.broadcast(batch).value, x.value]


def _group_norm(b: GraphBuilder, node: Node) -> list[Value]:
    """With a skip and a bias, if it has them."""
    last = node.attributes.get("channels_last", 1)

    def channels_first(value: Value) -> Term:
        x = Term(b, of_rank(value, 2, 4))
        return (
            x.along(0, 4) if len(x.shape) == 2 else Term(b, b.move_axis(value, 3 if last else 1, 1))
        )

    skip, bias = node.optional(3), term(node, 4)
    x = plus(
        channels_first(node[0]), channels_first(skip) if skip else None, bias and bias.along(1, 4)
    )
    groups, epsilon = node.attributes.get("groups", 0), node.attributes.get("epsilon", 1e-5)
    (y,) = standard(
        node, "GroupNormalization", x.value, node[1], node[2], num_groups=groups, epsilon=epsilon
    )
    if node.attributes.get("activation"):
        y = (Term(b, y) * activations.sigmoid(b, y)).value
    return [b.move_axis(value, 1, 3 if last else 1) for value in (y, x.value)]


@translates("com.microsoft.FusedMatMul")
@translates("com.microsoft.TransposeMatMul")
def _fused_matmul(b: GraphBuilder, node: Node) -> Value:
    def oriented(x: Value, side: str) -> Value:
        if (rank := len(shape_of(x))) < 2:
            return x
        x = b.move_axis(x, 0, rank - 2) if node.attributes.get(f"transBatch{side}") else x
        return b.move_axis(x, rank - 1, rank - 2) if node.attributes.get(f"trans{side}") else x

    product = products.matmul(b, oriented(node[0], "A"), oriented(node[1], "B"))
    alpha = node.attributes.get("alpha", 1)
    return product if alpha == 1 else b.apply("mul", product, alpha)


def _activated(node: Node, x: Term, parameters: Sequence[float]) -> Value:
    name, supply = node.attributes.get("activation"), iter(parameters)
    return (activation(node, name, supply, supply)(x) if name else x).value


@translates("com.microsoft.FusedGemm")
def _fused_gemm(b: GraphBuilder, node: Node) -> Value:
    (product,) = standard(node, "Gemm", *node.inputs, **node.attributes)
    names = [f"activation_{name}" for name in ("alpha", "beta", "gamma")]
    given = [node.attributes[name] for name in names if name in node.attributes]
    return _activated(node, Term(b, product), given)


@translates("com.microsoft.FusedConv")
def _fused_conv(b: GraphBuilder, node: Node) -> Value:
    (image,) = standard(node, "Conv", *node.inputs[:3], **node.attributes)
    total = plus(Term(b, image), term(node, 3))
    return _activated(node, total, node.attributes.get("activation_params", ()))


TRANSLATORS.update(
    {
        "com.microsoft.BiasGelu": partial(_gelu, False),
        "com.microsoft.FastGelu": partial(_gelu, True),
        "com.microsoft.Gelu": partial(_gelu, False),
        "com.microsoft.GroupNorm": _group_norm,
        "com.microsoft.SkipGroupNorm": _group_norm,
    }
)
