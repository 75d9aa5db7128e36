"""Operators that stand for whole layers, and that PyTorch has no decomposition of."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_PADDING_MASK = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` runs in inference. Any mask that is not zero hides a key."""
    if not query.numel():
        return NotImplemented
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average else weights


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any, **masking: Any) -> Any:
    """What `nn.TransformerEncoderLayer` runs in inference."""
    if not x.numel():
        return NotImplemented
    projections, (uses_gelu, norms_first, eps), norms = rest[:4], rest[4:7], rest[7:11]
    up, down = rest[11:13], rest[13:15]
    masking |= dict(zip(("mask", "mask_type"), rest[15:], strict=False))

    def attend(y: Tensor) -> Any:
        options = {"need_weights": False, **masking}
        return multi_head_attention(y, y, y, width, heads, *projections, **options)[0]

    def feed(y: Tensor) -> Any:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(y, *up)), *down)

    for block, (gain, shift) in ((attend, norms[:2]), (feed, norms[2:])):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], gain, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], gain, shift, eps)
    return x


def weight_norm_backward(gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    products = gradient.to(norms.dtype) * v
    others = [axis for axis in range(v.ndim) if axis != dim]
    along = (products.sum(others, keepdim=True) if others else products) / norms
    return (g / norms * (gradient - v * along / norms)).to(v.dtype), along.to(g.dtype)


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
    torch.ops.aten._weight_norm_interface_backward.default: weight_norm_backward,
}
