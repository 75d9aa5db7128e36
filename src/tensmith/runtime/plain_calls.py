"""Routes for the calls of a module whose arguments are NumPy's arrays and plain numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith import recipe
from tensmith.recipe import ARGS, KEYWORDS
from tensmith.runtime.native import NativeKernel
from tensmith.runtime.routes import Route, is_ordinary, layout_of, make_route


def is_plain(inputs: Sequence[Any], targets: Sequence[Any]) -> bool:
    """`targets` are the arrays of `out=`."""
    arrays = [x for x in inputs if not isinstance(x, int | float | np.number)] + list(targets)
    if not all(type(x) is np.ndarray for x in arrays) or not all(map(is_ordinary, targets)):
        return False
    return all(sum(np.may_share_memory(x, y) for y in arrays) <= 1 for x in targets)


def form_of(value: Any) -> object:
    """Calls take one route if their arguments have equal forms and shapes."""
    return (layout_of(value), value.dtype) if type(value) is np.ndarray else type(value)


def route_for(
    kernel: NativeKernel,
    names: Sequence[str],
    args: tuple[Any, ...],
    named: dict[str, Any],
    results: Sequence[Any],
) -> Route | None:
    """From a plain call that succeeded. `names` are those of the inputs."""
    host = recipe.Recorder(args, named)
    host.check(recipe.has_length, ARGS, len(args))
    host.check(recipe.has_length, KEYWORDS, len(named))
    inputs = [host.item(ARGS, number) for number in range(len(args))]
    inputs += [host.item(KEYWORDS, name) for name in names[len(args) :]]
    targets = _targets(host) if len(args) + len(named) > len(names) else []
    arrays: list[int] = []
    for place in inputs + targets:
        if type(value := host.values[place]) is not np.ndarray:
            host.check(recipe.has_type, place, type(value))
            continue
        host.check(recipe.is_array, place, value.dtype, value.ndim)
        if place in targets:
            host.check(recipe.is_writable, place)
            for other in arrays:
                host.relate(recipe.are_apart, place, other)
        arrays.append(place)
    outputs = tuple(range(len(host.values), len(host.values) + len(results)))
    after = [recipe.Step("read", recipe.make_tuple, outputs)] * (len(results) > 1)
    plan = recipe.Recipe(host.steps, inputs, after, outputs[-1] + len(after))
    return make_route(kernel, plan, [*host.values, *results, tuple(results)], targets)


def _targets(host: recipe.Recorder) -> list[int]:
    place = host.item(KEYWORDS, "out")
    out = host.values[place]
    if type(out) is np.ndarray:
        return [place]
    host.check(recipe.has_type, place, type(out))
    if out is None:
        return []
    host.check(recipe.has_length, place, len(out))
    return [host.item(place, number) for number in range(len(out))]
