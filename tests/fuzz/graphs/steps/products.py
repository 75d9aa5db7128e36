"""Matrix products, einsums and attention."""

import numpy as np

from fuzz.graphs.growing import fixed, least, most, require
from fuzz.graphs.steps.elementwise import activate, cast, number
from fuzz.graphs.steps.reductions import softmax
from fuzz.graphs.steps.views import factor_of, reshaped, shape_from


def _new_width(g, others, inner):
    return g.width(min(g.spare(others), g.spare([inner])))


def _swapped(g, x, first=-2, second=-1):
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return g.Transpose(x, perm=order)


def project(g, x, width=None):
    require(x.rank)
    inner, width = x.shape[-1], width or _new_width(g, x.shape[:-1], x.shape[-1])
    if g.chance(0.25):
        return g.MatMul(x, _swapped(g, g.weights([width, inner], x.dtype, most(inner))))
    return g.MatMul(x, g.weights([inner, width], x.dtype, most(inner)))


def layer(g, x, width=None):
    y = project(g, x, width)
    y = g.Add(y, g.weights(y.shape[-1:], y.dtype)) if g.chance(0.7) else y
    return activate(g, y) if g.chance(0.6) else y


def feed_forward(g, x):
    require(x.rank)
    return g.Add(x, layer(g, layer(g, x), fixed(x.shape[-1])))


def from_the_left(g, x):
    require(x.rank > 1)
    inner = x.shape[-2]
    rows = [_new_width(g, [*x.shape[:-2], x.shape[-1]], inner)] * g.chance(0.85)
    return g.MatMul(g.weights([*rows, inner], x.dtype, most(inner)), x)


def multiply(g, x):
    """Both factors are computed."""
    require(x.rank > 1)
    like = [y for y in g.values if y.dtype == x.dtype and y.rank > 1]
    y = g.choice([y for y in like if x.shape[-1] in y.shape[-2:]] or [x])
    y = y if y.shape[-2] == x.shape[-1] else _swapped(g, y)
    require(y.shape[:-2] in ([], x.shape[:-2]) and g.spare([*x.shape[:-1], y.shape[-1]]))
    return g.MatMul(x, y)


def gemm(g, x):
    require(x.rank == 2 and x.is_float)
    across, down = g.randrange(2), g.randrange(2)
    rows, inner = x.shape[:: -1 if across else 1]
    width = _new_width(g, [rows], inner)
    w = g.weights([inner, width][:: -1 if down else 1], x.dtype, most(inner))
    added = g.choice([None, [width], [rows, 1], [rows, width]])
    factors = {"alpha": g.choice([1.0, 2.0]), "beta": g.choice([1.0, 3.0])}
    return g.Gemm(x, w, added and g.beside(added, x.dtype), transA=across, transB=down, **factors)


def einsum(g, x):
    require(0 < x.rank < 5)
    own = "abcd"[: x.rank]
    sizes = dict(zip(own, x.shape, strict=True))
    shared = g.sample(own, g.randint(0, x.rank))
    summed = [label for label in own if g.chance(0.6 if label in shared else 0.1)]
    kept = [label for label in own if label not in summed]
    room = min(g.spare([sizes[label] for label in each]) for each in (kept, shared))
    sizes["z"], new = g.size(room), ["z"] * g.chance(0.7)
    other, result = (g.sample(each + new, len(each + new)) for each in (shared, kept))
    y = g.beside([sizes[label] for label in other], x.dtype)
    return g.Einsum(x, y, equation=f"{own},{''.join(other)}->{''.join(result)}")


def _masked(g, scores):
    """Every row keeps a key."""
    rows, columns = scores.shape[-2:]
    hidden, kind = number(g.choice([-np.inf, -np.inf, -1000]), scores), g.random()
    if kind < 0.4:
        return scores
    if kind < 0.6:
        shape = shape_from(g, scores, [[scores.rank - 2], [scores.rank - 1]])
        return g.Where(g.Trilu(g.Expand(np.array(True), shape), upper=0), scores, hidden)

    def draw(shape, _):
        return (g.data.random(shape) < 0.6) | (np.arange(shape[-1]) == shape[-1] - 1)

    seen = g.input(g.choice([[columns], [rows, columns]]), draw)
    if kind < 0.8:
        return g.Where(seen, scores, hidden)
    return g.Add(scores, g.Where(seen, number(0, scores), hidden))


def _attend(g, query, key, value):
    require(g.spare([*query.shape[:-1], key.shape[-2]]))
    if query.rank == 4 and g.chance(0.15):
        require(all(map(least, query.shape + key.shape)))
        return g.Attention(query, key, value, is_causal=g.randrange(2))
    scores = g.MatMul(query, _swapped(g, key))
    factor = max(most(query.shape[-1]), 1) ** 0.5
    if g.chance(0.5):
        scores = g.Div(scores, number(factor, scores))
    elif g.chance(0.8):
        scores = g.Mul(scores, number(1 / factor, scores))
    weights = softmax(g, _masked(g, scores), scores.rank - 1)
    # Sometimes the weights are wanted too, and so must be stored after all.
    return [weights] * g.chance(0.15) + [g.MatMul(weights, value)]


def attend(g, x):
    require(x.is_float and x.rank > 1)
    shape = [*x.shape[:-2], g.size(g.spare(x.shape[:-1])), x.shape[-1]]
    key = g.beside(g.choice([x.shape, shape]), x.dtype)
    return _attend(g, x, key, g.choice([key, g.beside(key.shape, x.dtype)]))


def attend_in_heads(g, x):
    require(x.is_float and x.rank in (2, 3))
    width, outer = fixed(x.shape[-1]), [[axis] for axis in range(x.rank - 1)]
    heads = factor_of(g, width)

    def in_heads(y):
        return _swapped(g, reshaped(g, y, [*outer, heads, width // heads]), -3, -2)

    if g.chance(0.5):
        parts = g.Split(project(g, x, 3 * width), axis=x.rank - 1, num_outputs=3, outputs=3)
    else:
        parts = [x, g.beside(x.shape, x.dtype), project(g, x, width)]
    y = _attend(g, *map(in_heads, parts))
    y = _swapped(g, y[-1] if isinstance(y, list) else y, -3, -2)
    return reshaped(g, y, [*outer, width])


def quantized(g, x):
    """Two layers in a row are alike but for their scales."""
    require(x.rank > 1 and x.dtype == np.float32)
    inner = fixed(x.shape[-1])
    for _ in range(g.randint(1, 2)):
        require(g.spare([inner, inner]))
        w = g.data.integers(-8, 8, [inner, inner]).astype(np.int8)
        scale, zero = np.float32(g.choice([0.25, 1, 4])), np.uint8(g.choice([100, 128]))
        rounded = g.QuantizeLinear(x, scale, zero)
        if g.chance(0.5):
            x = g.Mul(cast(g, g.MatMulInteger(rounded, w, zero), "float32"), scale / 16)
        else:
            unit = np.float32(g.choice([0.03, 0.05]))
            x = g.MatMul(g.DequantizeLinear(rounded, scale, zero), g.DequantizeLinear(w, unit))
    return x


def tied(g, x):
    """One large table is written twice, the second time transposed."""
    require(x.rank and x.dtype.itemsize > 2)
    inner = fixed(x.shape[-1])
    width = 2**14 // inner + g.width(65)
    require(g.spare([*x.shape[:-1], width]))
    table = g.numbers([inner, width], x.dtype, inner)
    return g.MatMul(activate(g, g.MatMul(x, table)), table.T.copy())


STEPS = {
    project: 3, layer: 3, feed_forward: 1, from_the_left: 1.5, multiply: 2, gemm: 3, einsum: 2.5,
    attend: 2, attend_in_heads: 2, quantized: 0.7, tied: 1.2,
}  # fmt: skip
