"""Steps that read or write at indices, which may come from the data."""

import numpy as np

from fuzz.graphs.growing import least, most, require
from fuzz.graphs.steps.elementwise import cast
from fuzz.graphs.steps.views import size_of

# The evaluator scatters one index at a time.
_MOST_INDICES = 300


def indices(g, shape, size):
    """Some count from the end, and some are repeated."""
    require(least(size))
    if all(isinstance(each, int) for each in shape) and g.chance(0.5):
        return g.constant(np.asarray(g.data.integers(-least(size), least(size), shape)))
    sizes = np.broadcast_to(size, len(g.worlds))
    return g.input(shape, lambda shape, call: g.data.integers(-sizes[call], sizes[call], shape))


def _with(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def _few(g, x, axis):
    return g.size(g.spare(_with(x.shape, axis)))


def gather(g, x):
    axis = g.axis(x)
    shape = g.choice([[], [_few(g, x, axis)], [_few(g, x, axis)], [2, g.width(5)]])
    return g.Gather(x, indices(g, shape, x.shape[axis]), axis=g.either_way(x, axis))


def look_up(g, x):
    """`x` itself gives the indices."""
    tables = [y for y in g.values if y.rank and least(y.shape[0]) and y.rank + x.rank < 6]
    table = g.choice(tables) if tables and g.chance(0.5) else None
    table = table or g.weights([g.width(), g.width(min(g.spare(x.shape), 65))], g.dtype)
    require(g.spare([*x.shape, *table.shape[1:]]))
    size = g.Squeeze(size_of(g, table, 0), [0])
    return g.Gather(table, g.Mod(cast(g, x, "int64"), size))


def gather_elements(g, x):
    axis = g.axis(x)
    places = indices(g, _with(x.shape, axis, _few(g, x, axis)), x.shape[axis])
    return g.GatherElements(x, places, axis=axis)


def _tuples(g, x):
    require(x.rank)
    depth = g.randint(1, min(x.rank, 2))
    count = g.size(min(g.spare(x.shape[depth:]), _MOST_INDICES))
    return indices(g, [count, depth], min(map(least, x.shape[:depth]))), x.shape[depth:]


def gather_tuples(g, x):
    return g.GatherND(x, _tuples(g, x)[0])


def _reduction(g, x):
    return g.choice(["none", "add", "add", "max"]) if x.dtype != bool else "none"


def scatter_elements(g, x):
    axis = g.axis(x)
    shape = _with(x.shape, axis, g.size(17))
    if np.prod([most(size) for size in shape]) > _MOST_INDICES:
        shape = [min(least(size), 5) for size in shape]
    places, updates = indices(g, shape, x.shape[axis]), g.beside(shape, x.dtype)
    return g.ScatterElements(x, places, updates, axis=axis, reduction=_reduction(g, x))


def scatter_tuples(g, x):
    places, row = _tuples(g, x)
    if g.chance(0.5):
        # The updates read the table that they go into.
        updates = g.GatherND(x, g.Slice(places, [-1], [-(2**62)], [0], [-1]))
    else:
        updates = g.beside([places.shape[0], *row], x.dtype)
    return g.ScatterND(x, places, updates, reduction=_reduction(g, x))


STEPS = {
    gather: 3, look_up: 1, gather_elements: 1, gather_tuples: 1, scatter_elements: 1.5,
    scatter_tuples: 2,
}  # fmt: skip
