"""ONNX Runtime's attention operators. Inside them, the axes are batch, head, position, feature."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensmith.dtypes import INT64
from tensmith.errors import UnsupportedError, VerifyError
from tensmith.frontends.onnx.microsoft import plus
from tensmith.frontends.onnx.microsoft_quantized import scaled_product
from tensmith.frontends.onnx.node import Node, of_rank, translates
from tensmith.frontends.onnx.reuse import refuse, term
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import activations, attention, norms, products
from tensmith.graph.decompose.padding import pad_axis
from tensmith.graph.decompose.terms import Term, counting, number, size_term, stack
from tensmith.graph.types import SizeLike, shape_of
from tensmith.ir import Value
from tensmith.loops.build import apply, equal, select
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import floordiv, maximum
from tensmith.loops.operators import OR, TANH
from tensmith.loops.polynomial import add, as_index, mul, product, sub


def _heads(node: Node, name: str = "num_heads") -> int:
    if (count := int(node.attributes.get(name, 0))) < 1:
        raise VerifyError(f"{name} must be positive")
    return count


def _split_heads(x: Term, heads: int) -> Term:
    batch, length, width = shape_of(of_rank(x.value, 3))
    return x.reshape(batch, length, heads, floordiv(width, heads)).transpose(0, 2, 1, 3)


def _merge_heads(x: Term) -> Value:
    batch, heads, length, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, mul(heads, width)).value


def _parts(x: Term, axis: int, sizes: Sequence[Expr]) -> list[Term]:
    x.b.same_size(x.shape[axis], add(*sizes))
    return [x.part(axis, add(ZERO, *sizes[:n]), size) for n, size in enumerate(sizes)]


def _scale(node: Node, query: Term) -> float:
    return float(node.attributes.get("scale") or 1 / math.sqrt(max(node.fixed(query.shape[-1]), 1)))


def _weighted(scores: Term, values: Term) -> Term:
    weights = norms.softmax(scores.b, scores.value, [len(scores.shape) - 1])
    return Term(scores.b, products.matmul(scores.b, weights, values.value))


def _padding(mask: Term, batch: Expr, total: Expr) -> Term:
    """Which keys count. A vector holds where each sequence ends, then perhaps where it starts."""
    b = mask.b
    if len(shape := shape_of(of_rank(mask.value, 1, 2, 3))) > 1:
        rows = shape[1:-1] or (ONE,)
        return (mask > 0).reshape(shape[0], 1, *rows, shape[-1])
    fits = apply(OR, equal(shape[0], batch), equal(shape[0], mul(batch, 2)))
    b.require(fits, f"a mask with one axis needs one or two numbers for each of {batch} sequences")
    both = Term(b, pad_axis(b, mask.value, 0, 0, maximum(sub(mul(batch, 2), shape[0]), 0)))
    ends, starts = (both.part(0, at, batch).along(0, 4) for at in (ZERO, batch))
    keys = counting(b, total, mask.dtype)
    return (keys < ends) & (keys >= starts)


def _attend(
    node: Node,
    fresh: Sequence[Term],
    past: Sequence[Term] | None,
    mask: Term | None,
    bias: Term | None,
) -> tuple[Value, Term, Term]:
    """The result, and all the keys and values. `fresh` are the queries, keys and values."""
    b, (query, key, value) = node.builder, fresh
    batch, _, length, _ = query.shape
    seen, is_self = past[0].shape[2] if past else ZERO, key.shape[2] is length
    if past:
        key, value = (
            Term(b, b.concat([x.value, y.value], 2)) for x, y in zip(past, fresh[1:], strict=True)
        )
    if mask:
        hidden = number(b, node.attributes.get("mask_filter_value", -10000.0), query.dtype)
        bias = plus(hidden.where(~_padding(mask, batch, key.shape[2]), 0), bias)
    # A lone query sees every key, wherever those come from.
    seen = seen if is_self else select(equal(length, ONE), key.shape[2], seen)
    causal = seen if node.attributes.get("unidirectional") else None
    scores = attention.scores(
        b, query.value, key.value, _scale(node, query), bias.value if bias else None, causal
    )
    return _merge_heads(_weighted(Term(b, scores), value)), key, value


def _self_attention(
    node: Node, projected: Term, mask: int, past: int, bias: Term | None
) -> list[Value]:
    """`projected` holds queries, keys and values side by side. The numbers are of inputs."""
    refuse(node, attributes=["do_rotary", "past_present_share_buffer"])
    given = node.attributes.get("qkv_hidden_sizes")
    sizes = list(map(as_index, given)) if given else [floordiv(projected.shape[2], 3)] * 3
    fresh = [_split_heads(x, _heads(node)) for x in _parts(projected, 2, sizes)]
    both = Term(node.builder, of_rank(node[past], 5)) if node.optional(past) else None
    earlier = [both.at(0, 0), both.at(0, 1)] if both else None
    result, *present = _attend(node, fresh, earlier, term(node, mask), bias)
    return [result, stack(present, 0).value] if node.output_count > 1 else [result]


@translates("com.microsoft.Attention")
def _attention(b: GraphBuilder, node: Node) -> list[Value]:
    projected = Term(b, products.matmul(b, of_rank(node[0], 3), of_rank(node[1], 2)))
    return _self_attention(node, plus(projected, term(node, 2)), 3, 4, term(node, 5))


@translates("com.microsoft.QAttention")
def _quantized_attention(b: GraphBuilder, node: Node) -> list[Value]:
    operands = (of_rank(node[0], 3), of_rank(node[1], 2), *map(node.optional, (3, 4, 6, 7)))
    return _self_attention(node, scaled_product(node, *operands) + node[2], 5, 8, None)


@translates("com.microsoft.MultiHeadAttention")
def _multi_head_attention(b: GraphBuilder, node: Node) -> list[Value]:
    refuse(node, 8, 9)
    if not (node.optional(1) and node.optional(2)):
        raise UnsupportedError("MultiHeadAttention with packed inputs")
    given = [Term(b, of_rank(node[0], 3)), *(Term(b, of_rank(node[n], 3, 4)) for n in (1, 2))]
    widths = [x.shape[2] if len(x.shape) == 3 else mul(x.shape[1], x.shape[3]) for x in given]
    bias = term(node, 3)
    biases: Sequence[Term | None] = _parts(bias, 0, widths) if bias else [None] * 3
    # Keys and values that are split into heads already have had their bias.
    fresh = [
        x if len(x.shape) == 4 else _split_heads(plus(x, own), _heads(node))
        for x, own in zip(given, biases, strict=True)
    ]
    past = [Term(b, of_rank(node[n], 4)) for n in (6, 7)] if node.optional(6) else None
    result, key, value = _attend(node, fresh, past, term(node, 4), term(node, 5))
    return [result, key.value, value.value]


def _rotated(
    x: Term, tables: Sequence[Value], places: Term, width: Expr, interleaved: bool
) -> Term:
    """Turns pairs among the first `width` features. `places` are the tokens' rows of the tables."""
    b, half, (*outer, features) = x.b, floordiv(width, 2), x.shape
    cos, sin = (
        Term(b, b.gather(of_rank(table, 2), [places.value], 0, "the table of rotations"))
        .part(2, 0, half)
        .reshape(places.shape[0], 1, places.shape[1], half)
        for table in tables
    )
    step, offset = (2, ONE) if interleaved else (1, half)
    real, imaginary = x.part(3, 0, half, step), x.part(3, offset, half, step)
    pairs = stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 3 + interleaved)
    turned = pairs.reshape(*outer, width)
    if width is features:
        return turned
    return Term(b, b.concat([turned.value, x.part(3, width, sub(features, width)).value], 3))


def _places(given: Term, length: SizeLike) -> Term:
    """One number is the place of the first token."""
    if product(given.shape) is ONE:
        return given.reshape(1, 1) + counting(given.b, length, given.dtype)
    return Term(given.b, of_rank(given.value, 2))


@translates("com.microsoft.RotaryEmbedding")
def _rotary_embedding(b: GraphBuilder, node: Node) -> Value:
    refuse(node, attributes=["is_packed_batching"])
    x, covered = Term(b, of_rank(node[0], 3, 4)), mul(shape_of(of_rank(node[2], 2))[1], 2)
    if is_flat := len(x.shape) == 3:
        x = _split_heads(
            x, node.attributes.get("num_heads") or node.fixed(floordiv(x.shape[2], covered))
        )
    width = as_index(node.attributes.get("rotary_embedding_dim") or x.shape[3])
    places, interleaved = _places(Term(b, node[1]), x.shape[2]), node.attributes.get("interleaved")
    result = _rotated(x, (node[2], node[3]), places, width, bool(interleaved))
    return _merge_heads(result) if is_flat else result.value


def _updated_cache(past: Term | None, fresh: Term, places: Term, total: Expr) -> Term:
    """Each sequence's past, then its new entries at `places`, then zeros."""
    b, (batch, heads, _, width) = fresh.b, fresh.shape
    if past is None:
        kept = number(b, 0, fresh.dtype).broadcast(batch, heads, total, width)
    else:
        is_past = counting(b, past.shape[2]).along(2, 4) < places.part(1, 0, 1).along(0, 4)
        kept = Term(b, pad_axis(b, past.where(is_past, 0).value, 2, 0, sub(total, past.shape[2])))
    indices = [counting(b, batch).along(0, 3), counting(b, heads).along(1, 3)]
    indices.append(places.reshape(batch, 1, places.shape[1]))
    where = [x.value for x in indices]
    return Term(b, b.scatter(kept.value, where, fresh.value, 0, None, "the cache"))


@translates("com.microsoft.GroupQueryAttention")
def _group_query_attention(b: GraphBuilder, node: Node) -> list[Value]:
    refuse(node, *range(12, 17), attributes=["sliding_window_cache", "qk_output"])
    get, heads, shared = node.attributes.get, _heads(node), _heads(node, "kv_num_heads")
    if node.optional(1):
        query = _split_heads(Term(b, node[0]), heads)
        key, value = (_split_heads(Term(b, node[n]), shared) for n in (1, 2))
    else:
        packed = _split_heads(Term(b, node[0]), heads + 2 * shared)
        query, key, value = _parts(packed, 1, list(map(as_index, (heads, shared, shared))))
    batch, _, length, width = query.shape
    longest, lasts = b.read_size(node[6]), Term(b, node[5]).astype(INT64).reshape(batch, 1)
    # A first prompt is padded on the right; any other call brings the last tokens of each sequence.
    is_later = Term(b, node[6]).astype(INT64).reshape().differs(size_term(b, length))
    places = (lasts + 1 - size_term(b, length)).where(is_later, 0) + counting(b, length)
    if get("do_rotary"):
        given, covered = term(node, 9), mul(shape_of(of_rank(node[7], 2))[1], 2)
        rows, interleaved = _places(given, length) if given else places, get("rotary_interleaved")
        query, key = (
            _rotated(x, (node[7], node[8]), rows, covered, bool(interleaved)) for x in (query, key)
        )
    pasts = [Term(b, of_rank(node[n], 4)) if node.optional(n) else None for n in (3, 4)]
    total = b.as_size(maximum(longest, pasts[0].shape[2] if pasts[0] else ZERO))
    key, value = (
        _updated_cache(*pair, places, total) for pair in zip(pasts, (key, value), strict=True)
    )

    # The queries that share a head of the cache get an axis of their own.
    def grouped(x: Term) -> Term:
        split = (ONE, ONE) if x.shape[1] is ONE else (shared, floordiv(x.shape[1], shared))
        return x.reshape(x.shape[0], *split, *x.shape[2:])

    operands = (grouped(query).value, grouped(key).value, _scale(node, query))
    scores = Term(b, attention.scores(b, *operands, None, None))
    if limit := get("softcap"):
        scores = (scores / limit).apply(TANH) * limit
    if bias := term(node, 10):
        bias = bias.part(3, 0, b.as_size(longest))
        scores += grouped(Term(b, pad_axis(b, bias.value, 3, 0, sub(total, bias.shape[3]))))
    keys, own = counting(b, total), places.reshape(batch, 1, 1, length, 1)
    visible = keys <= (own if get("causal", 1) else lasts.along(0, 5))
    if (window := get("local_window_size", -1)) > 0:
        visible &= keys > own - window
    scores = scores.where(visible, -math.inf)
    result = _weighted(scores, grouped(value))
    if (sink := term(node, 11)) or get("smooth_softmax", 0) == 1:
        # A sink is one more score, which takes its share of the weight and gives nothing.
        extra = grouped(sink.along(1, 4)) if sink else number(b, 0, scores.dtype)
        margin = Term(b, norms.log_sum_exp(b, scores.value, [4])) - extra
        result *= activations.sigmoid(b, margin.value)
    return [_merge_heads(result.reshape(batch, heads, length, width)), key.value, value.value]
