"""Steps that combine the elements along axes."""

import numpy as np

from fuzz.graphs.growing import least, most, require
from fuzz.graphs.steps.elementwise import number
from fuzz.graphs.steps.views import factor_of

_EXACT = ["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin"]
_OF_FLOATS = ["ReduceMean", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceLogSumExp"]


def _axes(g, x):
    return sorted(
        {g.axis(x) if g.chance(0.7) else x.rank - 1 for _ in range(g.choice([1, 1, 2, 3]))}
    )


def _last_or_any(g, x):
    require(x.rank)
    return g.choice([x.rank - 1, g.axis(x)])


def reduce(g, x, keep=None):
    require(x.rank and x.dtype != bool)
    axes, operator = _axes(g, x), g.choice(_EXACT + _OF_FLOATS * x.is_float)
    if np.prod([most(x.shape[axis]) for axis in axes]) < 6 and g.chance(0.2):
        operator = "ReduceProd"
    # Of no elements, only a sum is the same to the standard and to the evaluator.
    require(operator == "ReduceSum" or all(least(x.shape[axis]) for axis in axes))
    return getattr(g, operator)(x, axes, keepdims=g.randrange(2) if keep is None else keep)


def centre(g, x):
    total = reduce(g, x, keep=1)
    centred = getattr(g, g.choice(["Sub", "Mul", "Max"]))(x, total)
    return [total, centred] if g.chance(0.3) else centred


def search(g, x):
    axis, operator = g.axis(x), getattr(g, g.choice(["ArgMax", "ArgMin"]))
    require(least(x.shape[axis]))
    found = operator(x, axis=axis, keepdims=1, select_last_index=int(g.chance(0.3)))
    return [found, g.GatherElements(x, found, axis=axis)] if g.chance(0.5) else found


def top(g, x):
    axis = _last_or_any(g, x)
    require(least(x.shape[axis]))
    count = g.width(least(x.shape[axis]))
    return g.TopK(x, [count], axis=axis, largest=g.randrange(2), outputs=2)[:: g.choice([1, -1])]


def scan(g, x):
    return g.CumSum(x, g.axis(x), exclusive=int(g.chance(0.3)), reverse=int(g.chance(0.3)))


def softmax(g, x, axis=None):
    require(x.is_float)
    axis = _last_or_any(g, x) if axis is None else axis
    require(least(x.shape[axis]))
    if g.chance(0.7):
        return g.Softmax(x, axis=axis)
    weights = g.Exp(g.Sub(x, g.ReduceMax(x, [axis])))
    return g.Div(weights, g.ReduceSum(weights, [axis]))


def log_softmax(g, x):
    axis = _last_or_any(g, x)
    require(x.is_float and least(x.shape[axis]))
    if g.chance(0.7):
        return g.LogSoftmax(x, axis=axis)
    shifted = g.Sub(x, g.ReduceMax(x, [axis]))
    return g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), [axis])))


def normalize_rows(g, x):
    require(x.is_float and x.rank)
    axis = max(x.rank - g.choice([1, 1, 2]), 0)
    require(all(map(least, x.shape[axis:])))
    scale, kind = g.weights(x.shape[axis:], x.dtype), g.random()
    if kind < 0.5:
        bias = [g.weights(x.shape[axis:], x.dtype)] if g.chance(0.7) else []
        return g.LayerNormalization(x, scale, *bias, axis=axis, epsilon=0.01)
    if kind < 0.7:
        return g.RMSNormalization(x, scale, axis=axis, epsilon=0.01)
    axes = list(range(axis, x.rank))
    centred = g.Sub(x, g.ReduceMean(x, axes)) if g.chance(0.5) else x
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, number(2, x)), axes), number(0.01, x)))
    return g.Mul(g.Div(centred, spread), scale)


def normalize_channels(g, x):
    require(x.is_float and x.rank > 2 and all(map(least, x.shape[1:])))
    scale, bias, mean = (g.weights(x.shape[1:2], x.dtype) for _ in range(3))
    kind = g.random()
    if kind < 0.5:
        return g.BatchNormalization(x, scale, bias, mean, g.Abs(bias), epsilon=0.5)
    if kind < 0.75:
        return g.InstanceNormalization(x, scale, bias, epsilon=0.01)
    return g.GroupNormalization(x, scale, bias, num_groups=factor_of(g, x.shape[1]), epsilon=0.01)


STEPS = {
    reduce: 3, centre: 3, search: 1, top: 1, scan: 2.5, softmax: 2.5, log_softmax: 0.7,
    normalize_rows: 2.5, normalize_channels: 1,
}  # fmt: skip
