"""Calls a changed module, and tells whether its results are right."""

import math

import numpy as np

import tensmith as ts

MOST_FED = 10_000


def fitted(specs, feeds):
    """The old inputs, made over to suit a module's."""
    made = {}
    for spec in specs:
        old = feeds.get(spec.name, np.array([1, 0, 2]))
        sizes = zip(spec.shape, (*old.shape, *[2] * len(spec.shape)), strict=False)
        shape = [size if isinstance(size, int) else usual for size, usual in sizes]
        if spec.shape == ("...",) or math.prod(max(size, 1) for size in shape) > MOST_FED:
            shape = old.shape
        made[spec.name] = np.resize(old, shape).astype(spec.dtype)
    return made


def compile_and_call(source, feeds, enter):
    """The inputs and the results; or, if it is refused, words that say when."""
    try:
        enter("compiling")
        module = ts.compile(source)
    except ts.Error as error:
        return f"{type(error).__name__} when compiled"
    feeds = fitted(module.inputs, feeds)
    try:
        enter("calling")
        return feeds, module(**feeds)
    except (ts.Error, MemoryError) as error:
        return f"{type(error).__name__} when called"


def agree(results, wanted, *, is_rounded=False):
    """To the precision of the type. A byte, or any integer that `is_rounded`, may be one off."""
    results, wanted = (x if isinstance(x, tuple | list) else [x] for x in (results, wanted))
    if len(results) != len(wanted):
        return False
    for got, want in zip(results, map(np.asarray, wanted), strict=True):
        if got.shape != want.shape or got.dtype != want.dtype:
            return False
        if got.dtype.kind in "biu":
            slack = got.dtype.kind != "b" and (is_rounded or got.dtype.itemsize == 1)
            if (got != want).any() and not (slack and abs(got.astype(int) - want).max() == 1):
                return False
            continue
        tolerance = 1e-4 if got.dtype.itemsize > 2 else 2e-2
        got, want = got.astype(np.float64), want.astype(np.float64)
        scale = abs(want[np.isfinite(want)]).max(initial=1e-2)
        if not np.allclose(got, want, 0, tolerance * scale, equal_nan=True):
            return False
    return True
