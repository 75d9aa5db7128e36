"""Runs a function under NumPy and under `ts.jit`, and compares everything that can be seen."""

import copy
import itertools
import warnings

import numpy as np

import tensmith as ts

_TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-12}


def assert_same(got, want):
    assert type(got) is type(want), f"got a {type(got).__name__}, not a {type(want).__name__}"
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic | float):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype.name, got.shape) == (want.dtype.name, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            tolerance = _TOLERANCE[want.itemsize]
            got, want = got.astype(float), want.astype(float)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
    else:
        assert got == want


def arrays_in(tree):
    if isinstance(tree, tuple | list | dict):
        items = tree.values() if isinstance(tree, dict) else tree
        return [array for item in items for array in arrays_in(item)]
    return [tree] if isinstance(tree, np.ndarray) else []


def check_call(compiled, *args, **keywords):
    """Compares the results, and what each run did to its own copy of the arguments."""
    ours, theirs = copy.deepcopy((args, keywords)), copy.deepcopy((args, keywords))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        want = compiled.function(*theirs[0], **theirs[1])
    got = compiled(*ours[0], **ours[1])
    assert_same(got, want)
    assert_same(arrays_in(ours), arrays_in(theirs))
    # Two arrays may share memory only if they do in NumPy.
    pairs = zip(arrays_in((got, ours)), arrays_in((want, theirs)), strict=True)
    for (a, x), (b, y) in itertools.combinations(pairs, 2):
        assert np.shares_memory(x, y) or not np.shares_memory(a, b)
    return got


def check(function, *args, **keywords):
    """Three calls: the one that compiles, and those that Python and native code each recognise."""
    compiled = ts.jit(function)
    return [check_call(compiled, *args, **keywords) for _ in range(3)][-1]
