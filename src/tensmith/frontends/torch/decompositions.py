"""How PyTorch should break up the operators that have no translator, while it traces."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tensmith.frontends.torch import fused
from tensmith.frontends.torch.call import TRANSLATORS

aten = torch.ops.aten

# PyTorch has decompositions for these too, though its core set keeps them whole.
_BEYOND_CORE = """
    dist grid_sampler_2d linalg_vector_norm narrow_copy new_empty_strided permute_copy
    rrelu_with_noise_backward
    tril_indices triu_indices unbind_copy view_copy upsample_bicubic2d upsample_bilinear2d
    upsample_trilinear3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""


def _dropout(x: torch.Tensor, p: float, is_training: bool | None) -> tuple[Any, Any]:
    """Draws the mask as eager mode does, but without reading `x`, so it need not cut the graph."""
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        return x * 0, torch.zeros_like(x, dtype=torch.bool)
    mask = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _like(draw: Callable[..., torch.Tensor], x: torch.Tensor, **options: Any) -> torch.Tensor:
    return draw(torch.empty_like(x, **options))


def draws_random_numbers(operator: object) -> bool:
    if isinstance(operator, torch._ops.HigherOrderOperator):
        # A checkpoint's draws are wrapped, so that the backward pass can repeat them.
        return operator.name() in ("run_and_save_rng_state", "run_with_rng_state")
    return torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay whole, so that they take from PyTorch's generator what eager does."""
    extra = get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])
    table = {
        operator: function
        for operator, function in {**core_aten_decompositions(), **extra}.items()
        if operator.name() not in TRANSLATORS and not draws_random_numbers(operator)
    }
    return {
        **table,
        **fused.DECOMPOSITIONS,
        aten._efficientzerotensor.default: torch.zeros,
        aten.native_dropout.default: _dropout,
        aten.rand_like.default: partial(_like, aten.uniform.default),
        aten.randn_like.default: partial(_like, aten.normal_functional.default),
    }
