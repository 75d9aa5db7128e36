"""Each supported function against NumPy: values, dtype, shape, and array or scalar."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensmith as ts
from support import normal
from support.jit import check, check_call
from tensmith.frontends.numpy.history import History

NAMES = {"np": np, "math": math, "windows": sliding_window_view}

# In each line, x and y are float matrices, t is a cube, v a vector, i ints, u bytes, m a mask,
# k positions, z a 0-d array and e an empty one.
CASES = (Path(__file__).parent / "expressions.txt").read_text().splitlines()


def arguments():
    i = np.array([[3, -1, 0, 5], [-4, 2, 2, -7], [1, 6, -2, 0]], np.int32)
    return {
        "x": normal(3, 4), "y": normal(3, 4, seed=1), "t": normal(2, 3, 4, dtype=float),
        "v": normal(4), "i": i, "u": (i * 37).astype(np.uint8), "m": i > 0,
        "k": np.array([2, 0, -1]), "z": np.array(0.75, np.float32),
        "e": np.zeros((0, 4), np.float32),
    }  # fmt: skip


@pytest.mark.parametrize("text", CASES)
def test_matches_numpy(text):
    given = arguments()
    check(eval(f"lambda {', '.join(given)}: ({text})", dict(NAMES)), **given)


@pytest.mark.parametrize("text", CASES)
def test_matches_numpy_once_sizes_are_symbolic(text, monkeypatch):
    # Each length gets a symbol at once, and nothing falls back on fixed sizes.
    monkeypatch.setattr(History, "symbol_for", lambda self, name, size: f"n{size}")
    given = arguments()
    check_call(ts.jit(eval(f"lambda {', '.join(given)}: ({text})", dict(NAMES))), **given)


def test_argmin_of_a_transposed_array_is_the_logical_index():
    x = np.array([[5.0, 4, 3], [0, 2, 1]])
    assert check(lambda x: (x.T + 0.5).argmin(), x) == 1


def test_a_division_by_a_norm_stays_a_division():
    x = np.diag(np.arange(1, 65, dtype=np.float32))
    unit = ts.jit(lambda x: x / np.linalg.norm(x, axis=1, keepdims=True))(x)
    np.testing.assert_array_equal(unit, np.eye(64))


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u8", "?", ">f4"])
def test_other_types(dtype):
    x = (normal(5, 6) * 4).clip(0).astype(dtype)
    check(lambda x: (x * x, x.sum(0), x.mean(), x.max(1), x.cumsum(1), np.sqrt(x), x @ x.T), x)


def test_scipy_special_functions():
    special = pytest.importorskip("scipy.special")
    check(lambda x: (special.erf(x), special.expit(x), special.erfc(x)), normal(9))
