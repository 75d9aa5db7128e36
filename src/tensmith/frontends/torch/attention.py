"""Scaled dot-product attention on (batch, head, position, feature), and its gradient."""

from __future__ import annotations

from typing import Any

from tensmith.errors import UnsupportedError
from tensmith.frontends.torch.call import Call, translates
from tensmith.graph.decompose import attention, norms, products, reductions
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import floordiv
from tensmith.loops.operators import DIV, MUL, SQRT, SUB
from tensmith.loops.polynomial import sub
from tensmith.te.reduction import SUM

_KEYS = [3]


def _scale(c: Call, query: Value, scale: float | None) -> Value:
    if scale is not None:
        return c.widened(scale)
    return c.b.apply(DIV, 1, c.b.apply(SQRT, c.widened(c.b.sizes(shape_of(query)[-1:]))))


def _operands(c: Call, *tensors: Value) -> list[Value]:
    """The query, and the others with as many heads as it has."""
    return [attention.repeat_heads(c.b, c.widened(x), shape_of(tensors[0])[1]) for x in tensors]


def _weights(
    c: Call,
    query: Value,
    key: Value,
    is_causal: bool,
    mask: Value | None,
    scale: Value,
    past: Expr = ZERO,
) -> tuple[Value, Value]:
    """The scores, and their softmax. A query that may see no key gives each a weight of 0."""
    scores = attention.scores(c.b, query, key, scale, mask, past if is_causal else None)
    may_see_none = mask or (is_causal and past.low < 0)
    return scores, (norms.masked_softmax if may_see_none else norms.softmax)(c.b, scores, _KEYS)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attend(
    c: Call,
    query: Value,
    key: Value,
    value: Value,
    _dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    """PyTorch picks this operator only where there is no dropout."""
    query, key, value = _operands(c, query, key, value)
    scores, weights = _weights(c, query, key, is_causal, mask, _scale(c, query, scale))
    return [products.matmul(c.b, weights, value), norms.log_sum_exp(c.b, scores, _KEYS)]


@translates(
    "_scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention"
    " _scaled_dot_product_cudnn_attention"
)
def _attend_on_gpu(
    c: Call, query: Value, key: Value, value: Value, *rest: Any
) -> list[Value | None]:
    """For inference. PyTorch's backward pass needs the other results, which differ by operator."""
    names = [formal.name for formal in c.node.target._schema.arguments]
    given = dict(zip(names[3:], rest, strict=True))
    if given["dropout_p"] or any(user.args[1] for user in c.node.users if user.users):
        raise UnsupportedError("with dropout or a gradient")
    query, key, value = _operands(c, query, key, value)
    scale = _scale(c, query, given["scale"])
    # Flash attention alone, which takes no bias, lines the last query up with the last key.
    past = ZERO if "attn_bias" in given else sub(shape_of(key)[2], shape_of(query)[2])
    _, weights = _weights(c, query, key, given["is_causal"], given.get("attn_bias"), scale, past)
    return [products.matmul(c.b, weights, value), *[None] * (len(c.types) - 1)]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attend_backward(
    c: Call, gradient: Value, query: Value, key: Value, value: Value, result: Value, *options: Any
) -> list[Value]:
    b, (batch, heads, *_) = c.b, shape_of(query)
    *_, is_causal, mask, scale = options
    groups, scale = shape_of(key)[1], _scale(c, query, scale)
    query, key, value, gradient, result = _operands(c, query, key, value, gradient, result)
    _, weights = _weights(c, query, key, is_causal, mask, scale)

    expected = reductions.reduce(b, SUM, b.apply(MUL, gradient, result), _KEYS)
    of_weights = products.einsum(b, "bhqf,bhkf->bhqk", [gradient, value])
    of_scores = b.apply(MUL, b.apply(MUL, weights, b.apply(SUB, of_weights, expected)), scale)

    def per_key(x: Value, y: Value) -> Value:
        """Summed over the queries, and over the heads that share a key."""
        shared = [batch, groups, floordiv(heads, groups)]
        operands = [b.reshape(z, [*shared, *shape_of(z)[2:]]) for z in (x, y)]
        return products.einsum(b, "bghqk,bghqf->bgkf", operands)

    of_query = products.matmul(b, of_scores, key)
    return [of_query, per_key(of_scores, query), per_key(weights, gradient)]
