"""Matrix products, softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.frontends.torch.call import Call, axes_of, translates
from tensmith.frontends.torch.pointwise import scaled
from tensmith.graph.builder import Operand
from tensmith.graph.decompose import norms, products, reductions
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.index import floordiv
from tensmith.loops.operators import ADD, DIV, MUL, SQRT, SUB
from tensmith.loops.polynomial import Index


@translates("mm bmm mv dot")
def _matmul(c: Call, x: Value, y: Value) -> Value:
    return products.matmul(c.b, x, y)


@translates("addbmm addmm addmv baddbmm")
def _add_product(c: Call, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> Value:
    """With a beta of 0 the bias is not read, so a NaN in it does not spread."""
    sums_batch = len(shape_of(x)) == len(shape_of(y)) > len(c.shape)
    product = products.einsum(c.b, "bik,bkj->ij", [x, y]) if sums_batch else _matmul(c, x, y)
    result = c.widened(scaled(c, c.widened(product), alpha))
    if beta == 0:
        return result
    term = scaled(c, c.widened(bias), beta)
    if isinstance(beta, Value):
        term = c.choose(beta, term, 0)
    return c.b.apply(ADD, result, term)


@translates("_softmax")
def _softmax(c: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return norms.softmax(c.b, c.typed(x), axes_of(x, dim))


@translates("_safe_softmax")
def _safe_softmax(c: Call, x: Value, dim: int, _dtype: Any) -> Value:
    return norms.masked_softmax(c.b, c.typed(x), axes_of(x, dim))


@translates("_log_softmax")
def _log_softmax(c: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return norms.log_softmax(c.b, c.typed(x), axes_of(x, dim))


def per_channel(c: Call, values: Value | None) -> Value | None:
    """A vector, ready to broadcast along axis 1 of the result."""
    shape = (c.shape[1], *[ONE] * (len(c.shape) - 2))
    return values and c.b.reshape(c.widened(values), shape)


def _affine(c: Call, x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = c.b.apply(MUL, x, c.widened(weight)) if weight else x
    return c.b.apply(ADD, x, c.widened(bias)) if bias else x


@translates("native_layer_norm")
def _layer_norm(
    c: Call, x: Value, row: Sequence[Index], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    axes = range(len(c.shape) - len(row), len(c.shape))
    result, *statistics = norms.standardize(c.b, c.widened(x), axes, eps)
    return [_affine(c, result, weight, bias), *statistics]


@translates("native_group_norm")
def _group_norm(
    c: Call, x: Value, weight: Value | None, bias: Value | None, *sizes: Any
) -> list[Value]:
    *_, groups, eps = sizes
    batch, channels, *image = c.shape
    grouped = c.b.reshape(c.widened(x), [batch, groups, floordiv(channels, groups), *image])
    result, *statistics = norms.standardize(c.b, grouped, range(2, len(c.shape) + 1), eps)
    result = c.b.reshape(result, c.shape)
    return [_affine(c, result, per_channel(c, weight), per_channel(c, bias)), *statistics]


@translates("_native_batch_norm_legit_no_training")
def _batch_norm_by_history(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> list[Value | None]:
    b = c.b
    deviation = b.apply(SQRT, b.apply(ADD, c.widened(variance), eps))
    scale = b.apply(DIV, c.widened(1 if weight is None else weight), deviation)
    shift = b.apply(
        SUB, c.widened(0 if bias is None else bias), b.apply(MUL, c.widened(mean), scale)
    )
    return [_affine(c, c.widened(x), per_channel(c, scale), per_channel(c, shift)), None, None]


@translates("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    c: Call, x: Value, weight: Value | None, bias: Value | None, *options: Any
) -> list[Value]:
    axes = [0, *range(2, len(c.shape))]
    result, *statistics = norms.standardize(c.b, c.widened(x), axes, options[-1])
    return [_affine(c, result, per_channel(c, weight), per_channel(c, bias)), *statistics]


@translates("_native_batch_norm_legit_functional")
def _batch_norm(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    """The last two results are the new running mean and variance."""
    b, axes = c.b, [0, *range(2, len(c.shape))]
    if not is_training:
        results = _batch_norm_by_history(c, x, weight, bias, mean, variance, momentum, eps)
        return [*results, mean, variance]

    def blend(old: Value, new: Value) -> Value:
        recent = b.apply(MUL, b.reshape(new, shape_of(old)), momentum)
        return b.apply(ADD, recent, b.apply(MUL, c.widened(old), 1 - momentum))

    result, centre, scale = _batch_norm_by_batch(c, x, weight, bias, eps)
    unbiased = reductions.variance(b, c.widened(x), axes, 1)
    return [result, centre, scale, blend(mean, centre), blend(variance, unbiased)]
