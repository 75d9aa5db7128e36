"""Steps that move elements to places that the graph fixes."""

import numpy as np

from fuzz.graphs.growing import fixed, least, require
from fuzz.graphs.steps.elementwise import number


def size_of(g, x, axis):
    """As a vector of one element, in one of the ways that exporters write it."""
    if g.chance(0.5):
        return g.Shape(x, start=axis, end=axis + 1)
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])


def shape_from(g, x, runs):
    """Each run is a number, or a list of the axes of `x` whose sizes are to be multiplied."""
    parts = []
    for run in runs:
        if isinstance(run, int):
            parts.append([run])
        elif all(isinstance(x.shape[axis], int) for axis in run) and g.chance(0.85):
            parts.append([int(np.prod([x.shape[axis] for axis in run]))])
        else:
            parts.append(size_of(g, x, run[0]))
            for axis in run[1:]:
                parts[-1] = g.Mul(parts[-1], size_of(g, x, axis))
    if all(isinstance(part, list) for part in parts):
        return [size for (size,) in parts]
    return g.Concat(*parts, axis=0)


def reshaped(g, x, runs):
    return g.Reshape(x, shape_from(g, x, runs), allowzero=1)


def factor_of(g, size):
    return g.choice([n for n in range(1, fixed(size) + 1) if size % n == 0][1:-1] or [size])


def transpose(g, x):
    require(x.rank > 1)
    return g.Transpose(x, perm=g.sample(range(x.rank), x.rank))


def merge_axes(g, x):
    require(x.rank > 1)
    axis = g.randrange(x.rank - 1)
    if g.chance(0.25):
        return g.Flatten(x, axis=axis + 1)
    runs = [[n] for n in range(x.rank)]
    runs[axis : axis + 2] = [[axis, axis + 1]]
    if g.chance(0.4) and all(map(least, x.shape)):
        return g.Reshape(x, shape_from(g, x, [*[0] * axis, -1, *runs[axis + 1 :]]))
    return reshaped(g, x, runs)


def split_axis(g, x):
    axis, runs = g.axis(x), [[n] for n in range(x.rank)]
    factor = factor_of(g, x.shape[axis])
    runs[axis : axis + 1] = [x.shape[axis] // factor, factor]
    return reshaped(g, x, runs)


def regroup(g, x):
    """The sizes in another order, so that no axis keeps its elements."""
    require(x.rank > 1)
    return reshaped(g, x, [[axis] for axis in g.sample(range(x.rank), x.rank)])


def unit_axis(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return g.Squeeze(x, [g.choice(ones)]) if ones else g.Unsqueeze(x, [g.randint(0, x.rank)])


def cut(g, x):
    axes = g.sample(range(x.rank), min(g.choice([1, 1, 2]), x.rank))
    require(axes)
    steps = [g.choice([1, 1, 1, 2, 3, -1, -2]) for _ in axes]
    starts = [g.choice([0, 0, 1, 2, -3, -17]) if n > 0 else g.choice([-1, -2, 8]) for n in steps]
    ends = [
        g.choice([2**62, 2**62, -1, 5, 16]) if n > 0 else g.choice([-(2**62), 0]) for n in steps
    ]
    # Going back from before the start, the standard takes one element and the evaluator none.
    require(
        all(n > 0 or least(x.shape[a]) >= -s for a, s, n in zip(axes, starts, steps, strict=True))
    )
    return g.Slice(x, starts, ends, axes, steps)


def join(g, x):
    axis, parts = g.axis(x), [x]

    def across(y):
        return [size for n, size in enumerate(y.shape) if n != axis]

    like = [y for y in g.values if (y.rank, y.dtype, across(y)) == (x.rank, x.dtype, across(x))]
    for _ in range(g.choice([1, 1, 1, 2, 4])):
        shape = [g.size(g.spare(across(x))) if n == axis else s for n, s in enumerate(x.shape)]
        parts.append(g.choice(like) if like and g.chance(0.75) else g.weights(shape, x.dtype))
    return g.Concat(*g.sample(parts, len(parts)), axis=g.either_way(x, axis))


def split(g, x):
    axis = g.axis(x)
    require(least(x.shape[axis]) > 1)
    if isinstance(size := x.shape[axis], int) and g.chance(0.6):
        first = g.randrange(1, size)
        return g.Split(x, [first, size - first], axis=axis, outputs=2)
    return g.Split(x, axis=axis, num_outputs=2, outputs=2)


def pad(g, x):
    require(x.rank)
    axes = {g.axis(x), g.axis(x)}
    amounts = [g.choice([0, 1, 1, 2, 3, -1]) * (n % x.rank in axes) for n in range(2 * x.rank)]
    require(all(least(x.shape[axis]) >= 2 or min(amounts) >= 0 for axis in axes))
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    fill = [number(g.choice([0, 2]), x)] * (mode == "constant")
    return g.Pad(x, amounts, *fill, mode=mode)


def repeat(g, x):
    axis, count = g.axis(x), g.width(min(g.spare(x.shape), 17))
    if x.shape[axis] == 1 or g.chance(0.4):
        wide = x if x.shape[axis] == 1 else g.Unsqueeze(x, [axis])
        return g.Expand(wide, [count, *[1] * (wide.rank - axis - 1)])
    return g.Tile(x, [min(count, 3) if n == axis else 1 for n in range(x.rank)])


def triangle(g, x):
    require(x.rank > 1)
    return g.Trilu(x, g.randint(-2, 2), upper=g.randrange(2))


STEPS = {
    transpose: 5, merge_axes: 3, split_axis: 2, regroup: 1, unit_axis: 1, cut: 3, join: 3,
    split: 1.5, pad: 2, repeat: 1.5, triangle: 0.5,
}  # fmt: skip
