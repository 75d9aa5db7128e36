"""Compiles a random graph, and compares it with the reference and with an unfused run."""

from contextlib import suppress
from random import Random

import numpy as np
from onnx import numpy_helper

import tensmith as ts
from fuzz.graphs.drawing import draw
from fuzz.graphs.reference import is_float
from fuzz.graphs.walking import run_nodes
from support.guarded import guarded


def target_for(seed):
    random = Random(f"target {seed}")
    cores, kind = random.choice([None, None, 1, 16]), random.random()
    if kind < 0.03:
        return ts.Target(backend="c", cores=cores)
    # Without AVX-512, and with nothing past SSE4.
    features = "-avx512f" if kind < 0.23 else "-avx" if kind < 0.35 else ""
    return ts.Target(features=features * ts.Target().is_x86, cores=cores)


def share_of_tolerance(got, want, known, what):
    """At most 1, or it raises."""
    assert (got.dtype, got.shape) == (known.dtype, want.shape), what
    if not known.tolerance:
        np.testing.assert_array_equal(got.astype(want.dtype), want, what)
        return 0
    got, want = got.astype(np.float64), want.astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = np.abs(got - want).max(initial=0, where=got != want)
    assert error <= known.tolerance, f"{what}: off by {error}, over {known.tolerance}"
    return error / known.tolerance


def check(seed, unfused=None, **options):
    """Returns the largest share of its tolerance that any value used."""
    drawn = draw(seed)
    graph, worst = drawn.model.graph, 0
    module = ts.compile(drawn.model, **{"target": target_for(seed), "threads": 2, **options})
    constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    _poison(module, drawn.feeds)
    # All the calls come first, so that one would show if it wrote to another's results.
    calls = [_call(module, feed, at_end=n != 1) for n, feed in enumerate(drawn.feeds)]
    for n, (feed, world, results) in enumerate(zip(drawn.feeds, drawn.worlds, calls, strict=True)):
        alone = run_nodes(unfused, graph.node, constants | feed) if unfused else {}
        pairs = [(name, "unfused", x, world[name].array) for name, x in alone.items()]
        for output, got in zip(graph.output, results, strict=True):
            pairs.append((output.name, "fused", got, world[output.name].array))
            if unfused:
                pairs.append((output.name, "fused against unfused", got, alone[output.name]))
        for name, kind, got, want in pairs:
            what = f"{name} in call {n}, {kind}"
            worst = max(worst, share_of_tolerance(got, want, world[name], what))
    # What the other calls left behind changes nothing, and no output is written past its end.
    out = [guarded(np.full(x.shape, 77).astype(x.dtype)) for x in calls[0]]
    module(**drawn.feeds[0], out=out)
    assert [x.tobytes() for x in out] == [x.tobytes() for x in calls[0]], "a call was not repeated"
    return worst


def _poison(module, feeds):
    """Leaves NaN in the arena, which would spread from any place that is read but not written."""
    feed = max(feeds, key=lambda feed: sum(x.size for x in feed.values()))
    spoilt = {name: np.full_like(x, np.nan) if is_float(x.dtype) else x for name, x in feed.items()}
    # Sizes that come from such data may not suit the graph.
    with suppress(ts.ArgumentError, ts.BoundsError):
        module(**spoilt)


def _call(module, feed, at_end):
    given = {name: guarded(x, at_end) for name, x in feed.items()}
    results = module(**given)
    assert all(given[name].tobytes() == x.tobytes() for name, x in feed.items()), "input changed"
    return results if isinstance(results, tuple) else (results,)
