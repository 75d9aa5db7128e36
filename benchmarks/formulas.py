"""Each kernel as a user would write it for arrays (NumPy and JAX), and for PyTorch."""

import math
from typing import NamedTuple

import numpy as np


class Formula(NamedTuple):
    """Each takes its library, then the operands. NumPy has no convolution, so `jax` may differ."""

    arrays: object
    torch: object
    jax: object = None


def _both(function):
    return Formula(function, function)


def _softmax(xp, x, axis=-1):
    weights = xp.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _layer_norm(xp, x, scale, shift):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def _gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def laplace(x):
    return x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]


def blur(x):
    across = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3
    return (across[:-2] + across[1:-1] + across[2:]) / 3


def _box(x):
    across = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return across[:-2] + across[1:-1] + across[2:]


def harris(x):
    """The strength of corners, from Sobel gradients summed over three by three pixels."""
    right, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    dx = right[:-2] + 2 * right[1:-1] + right[2:]
    dy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = _box(dx * dx), _box(dy * dy), _box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy)


def _distances(xp, x, y):
    return xp.sqrt(((x[:, None] - y[None]) ** 2).sum(-1))


def _attention(xp, q, k, v, causal=False):
    scores = q @ k.swapaxes(-1, -2) * (1 / math.sqrt(q.shape[-1]))
    if causal:
        steps = xp.arange(q.shape[-2])
        scores = xp.where(steps <= steps[:, None], scores, -np.inf)
    return _softmax(xp, scores) @ v


def _convolution(torch, x, w, stride=1, groups=1):
    return torch.nn.functional.conv2d(x, w, None, stride, w.shape[-1] // 2, 1, groups)


def _jax_convolution(_, x, w, stride=1, groups=1):
    from jax import lax

    padding = [(w.shape[-1] // 2,) * 2] * 2
    return lax.conv_general_dilated(x, w, (stride,) * 2, padding, feature_group_count=groups)


def _functions(torch):
    return torch.nn.functional


FORMULAS = {
    "softmax": Formula(_softmax, lambda torch, x, axis=-1: torch.softmax(x, axis)),
    "layer_norm": Formula(
        _layer_norm, lambda t, x, w, b: _functions(t).layer_norm(x, tuple(w.shape), w, b)
    ),
    "rms_norm": Formula(
        lambda xp, x, w: x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
        lambda t, x, w: x * t.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w,
    ),
    "bias_gelu": Formula(
        lambda xp, x, b: _gelu(xp, x + b),
        lambda t, x, b: _functions(t).gelu(x + b, approximate="tanh"),
    ),
    "swiglu": Formula(
        lambda xp, x, y: x / (1 + xp.exp(-x)) * y, lambda t, x, y: _functions(t).silu(x) * y
    ),
    "tanh": _both(lambda xp, x: xp.tanh(x)),
    "axpy": _both(lambda _, x, y: 3 * x + y),
    "sum": _both(lambda _, x, axis: x.sum(axis)),
    "max": _both(lambda xp, x, axis: xp.amax(x, axis)),
    "argmax": _both(lambda _, x, axis: x.argmax(axis)),
    "variance": Formula(
        lambda _, x, axis: x.var(axis), lambda _, x, axis: x.var(axis, correction=0)
    ),
    "transpose": Formula(
        lambda _, x, order: x.transpose(order).copy(),
        lambda _, x, order: x.permute(order).contiguous(),
    ),
    "laplace": _both(lambda _, x: laplace(x)),
    "blur": _both(lambda _, x: blur(x)),
    "harris": _both(lambda _, x: harris(x)),
    "distances": _both(_distances),
    "matmul": _both(lambda _, x, y: x @ y),
    "linear": _both(lambda _, x, w: x @ w.T),
    "gram": _both(lambda _, x, y: x.T @ y),
    "attention": Formula(
        _attention,
        lambda t, q, k, v, causal=False: _functions(t).scaled_dot_product_attention(
            q, k, v, is_causal=causal
        ),
    ),
    "convolution": Formula(None, _convolution, _jax_convolution),
}
