"""Steps that compute with sizes, and those whose sizes come from the data."""

import numpy as np
from onnx import numpy_helper

from fuzz.graphs.growing import least, require
from fuzz.graphs.steps.elementwise import cast, condition_on
from fuzz.graphs.steps.views import size_of


def count_from(g, x, limit):
    """An int64 scalar below `limit`, which only the call knows."""
    if g.chance(0.4):
        return g.input([], lambda *_: g.data.integers(limit))
    return g.Mod(g.ReduceSum(cast(g, condition_on(g, x), "int64"), keepdims=0), limit)


def _amount(g, x, axis):
    if g.chance(0.5):
        return g.Unsqueeze(count_from(g, x, g.choice([3, 7, 20])), [0])
    size = size_of(g, x, axis)
    operator, by = g.choice([("Div", 2), ("Sub", 1), ("Mod", 4), ("Min", 16)])
    amount = getattr(g, operator)(size, [by])
    require(all(known.array >= 0 for known in amount.calls))
    return amount


def positions(g, x):
    axis = g.axis(x)
    counted = g.Range(0, g.Gather(g.Shape(x), axis), 1)
    return g.Add(x, cast(g, g.Reshape(counted, [-1, *[1] * (x.rank - axis - 1)]), x.dtype))


def size_as_number(g, x):
    size = g.Size(x) if g.chance(0.3) else size_of(g, x, g.axis(x))
    size = cast(g, g.Add(size, 1), x.dtype)
    require(x.dtype.itemsize > 1)
    return [size] * g.chance(0.3) + [g.Div(x, size)]


def filled(g, x):
    one = numpy_helper.from_array(np.ones(1, x.dtype))
    like = g.ConstantOfShape(g.Shape(x), value=one)
    return [like] * g.chance(0.3) + [g.Concat(x, like, axis=g.axis(x))]


def cut_at(g, x):
    axis = g.axis(x)
    amount = _amount(g, x, axis)
    starts, ends = g.choice([([0], g.Add(amount, [1])), (amount, [2**62])])
    return g.Slice(x, starts, ends, [axis])


def pad_by(g, x):
    axis = g.axis(x)
    place = axis + x.rank * g.randrange(2)
    return g.Pad(x, g.Mul(_amount(g, x, axis), [int(n == place) for n in range(2 * x.rank)]))


def top_so_many(g, x):
    axis = g.axis(x)
    require(least(x.shape[axis]))
    count = g.Min(g.Add(_amount(g, x, axis), [1]), size_of(g, x, axis))
    return g.TopK(x, count, axis=axis, largest=1, outputs=2)[0]


def compress(g, x):
    axis = g.axis(x)
    others = [n for n in range(x.rank) if n != axis]
    require(all(least(x.shape[n]) for n in others))
    if x.dtype == bool or g.chance(0.3):
        return g.Compress(x, g.weights([x.shape[axis]], np.dtype(bool)), axis=axis)
    rows = g.ReduceSum(x, others, keepdims=0) if others else x
    return g.Compress(x, g.Greater(rows, np.zeros((), x.dtype)), axis=axis)


def select(g, x):
    require(0 < x.rank < 5)
    mask = condition_on(g, x)
    require(mask.shape == x.shape)
    places = g.NonZero(mask)
    return [places] * g.chance(0.3) + [g.GatherND(x, g.Transpose(places, perm=[1, 0]))]


STEPS = {
    positions: 2, size_as_number: 1, filled: 1, cut_at: 3, pad_by: 1, top_so_many: 0.7, compress: 2,
    select: 1,
}  # fmt: skip
