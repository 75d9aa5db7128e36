"""Steps on a batch of images, between which kernels choose their layouts."""

import math

import numpy as np

from fuzz.graphs.growing import fixed, least, require
from fuzz.graphs.steps.elementwise import activate
from fuzz.graphs.steps.reductions import normalize_channels
from fuzz.graphs.steps.views import factor_of

# Size, stride, dilation, and the padding before and after.
WINDOWS = {
    (1, 1, 1, 0, 0): 5, (3, 1, 1, 1, 1): 8, (3, 2, 1, 1, 1): 3, (2, 2, 1, 0, 0): 3,
    (3, 1, 1, 0, 0): 1, (1, 2, 1, 0, 0): 1, (3, 2, 1, 0, 1): 1, (3, 1, 2, 2, 2): 1,
    (5, 1, 1, 2, 2): 1, (4, 2, 1, 1, 1): 1, (7, 2, 1, 3, 3): 0.3, (2, 3, 1, 1, 0): 0.3,
}  # fmt: skip


def _window(g, x, *, must_fit=True, alone=None):
    require(x.is_float and 3 <= x.rank <= 5 and all(map(least, x.shape[1:])))
    axes = [alone or g.weighted(WINDOWS)] * (x.rank - 2)
    if not alone and g.chance(0.15):
        axes[g.randrange(len(axes))] = (1, 1, 1, 0, 0)
    for size, (taps, _, gap, before, after) in zip(x.shape[2:], axes, strict=True):
        require(not must_fit or least(size) + before + after > (taps - 1) * gap)
    sizes, strides, dilations, before, after = map(list, zip(*axes, strict=True))
    return {
        "kernel_shape": sizes,
        "strides": strides,
        "dilations": dilations,
        "pads": before + after,
    }


def _channels(g, x, window, growth=1, filters=None):
    """The groups, and the channels and filters in each."""
    channels, taps = fixed(x.shape[1]), math.prod(window["kernel_shape"])
    groups = 1 if filters else g.weighted({1: 7, factor_of(g, channels): 1} | {channels: 2})
    room = min(g.spare([x.shape[0], growth, *x.shape[2:]]), g.spare([channels // groups, taps]))
    each = filters or (g.choice([1, 1, 2]) if groups == channels > 1 else g.width(room // groups))
    return groups, channels // groups, each


def convolve(g, x, filters=None, alone=None):
    window = _window(g, x, alone=alone)
    groups, depth, each = _channels(g, x, window, filters=filters)
    shape = [groups * each, depth, *window["kernel_shape"]]
    w = g.weights(shape, x.dtype, math.prod(shape[1:]))
    bias = [g.weights(shape[:1], x.dtype)] if g.chance(0.6) else []
    return g.Conv(x, w, *bias, group=groups, **window)


def block(g, x):
    y = convolve(g, x)
    return activate(g, normalize_channels(g, y) if g.chance(0.3) else y)


def residual(g, x):
    y = activate(g, convolve(g, x, alone=(3, 1, 1, 1, 1)))
    return g.Add(x, convolve(g, y, x.shape[1], alone=(1, 1, 1, 0, 0)))


def convolve_back(g, x):
    window = _window(g, x, must_fit=False)
    groups, depth, each = _channels(g, x, window, math.prod(window["strides"]))
    shape = [groups * depth, each, *window["kernel_shape"]]
    w = g.weights(shape, x.dtype, depth * math.prod(shape[2:]))
    bias = [g.weights([groups * each], x.dtype)] if g.chance(0.5) else []
    extra = [(stride - 1) * g.randrange(2) for stride in window["strides"]]
    y = g.ConvTranspose(x, w, *bias, group=groups, output_padding=extra, **window)
    require(all(map(least, y.shape[1:])))
    return y


def pool(g, x):
    window = _window(g, x)
    require(math.prod(window["kernel_shape"]) > 1)
    if g.chance(0.55):
        return g.MaxPool(x, **window)
    return g.AveragePool(x, count_include_pad=g.randrange(2), **window)


def excite(g, x):
    require(x.rank > 2 and all(map(least, x.shape)))
    pooled = g.GlobalAveragePool(x) if g.chance(0.7) else g.GlobalMaxPool(x)
    if g.chance(0.3):
        return pooled
    return g.Mul(x, g.Sigmoid(convolve(g, pooled, x.shape[1], alone=(1, 1, 1, 0, 0))))


def resize(g, x):
    """The factors are exact in float32, so no position is near a tie without being one."""
    require(x.is_float and x.rank in (3, 4) and all(least(size) > 1 for size in x.shape[2:]))
    factor, mode = g.choice([2, 2, 0.5, 4]), g.choice(["nearest", "nearest", "linear", "cubic"])
    require(g.spare(x.shape) >= factor ** (x.rank - 2))
    rule = g.choice(["half_pixel", "asymmetric", *["align_corners"] * (mode != "nearest")])
    scales = np.array([1, 1, *[factor] * (x.rank - 2)], np.float32)
    return g.Resize(x, None, scales, mode=mode, coordinate_transformation_mode=rule)


def shuffle_pixels(g, x):
    require(x.rank == 4)
    if np.all(np.mod(x.shape[1], 4) == 0):
        return g.DepthToSpace(x, blocksize=2, mode=g.choice(["DCR", "CRD"]))
    require(not any(np.any(np.mod(size, 2)) for size in x.shape[2:]))
    return g.SpaceToDepth(x, blocksize=2)


STEPS = {
    convolve: 5, block: 4, residual: 1, convolve_back: 2, pool: 3, excite: 1, resize: 2,
    shuffle_pixels: 2,
}  # fmt: skip
