"""Each supported function against NumPy: values, dtype, shape, and array or scalar."""

import math
from collections.abc import Iterable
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
# k positions, z a 0-d array, e an empty one, s a square matrix and a a Python float.
CASES = (Path(__file__).parent / "expressions.txt").read_text().splitlines()
CASES += [
    pytest.param(text, marks=[pytest.mark.exhaustive] * bool(number % 8))
    for number, text in enumerate(
        Path(__file__).with_name("more_expressions.txt").read_text().splitlines()
    )
]


def arguments():
    i = np.array([[3, -1, 0, 5], [-4, 2, 2, -7], [1, 6, -2, 0]], np.int32)
    return {
        "x": normal(3, 4), "y": normal(3, 4, seed=1), "t": normal(2, 3, 4, dtype=float),
        "v": normal(4), "i": i, "u": (i * 37).astype(np.uint8), "m": i > 0,
        "k": np.array([2, 0, -1]), "z": np.array(0.75, np.float32),
        "e": np.zeros((0, 4), np.float32), "s": normal(4, 4, dtype=float), "a": 0.7,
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
    functions = special.softmax, special.log_softmax, special.logsumexp
    check(lambda x: [f(x, axis) for f in functions for axis in (None, 0)], normal(2, 9) * 99)
    with pytest.raises(ts.UnsupportedError, match=r"test_functions.py:\d+: scipy.*comb cannot"):
        ts.jit(lambda x: special.comb(4, 2) * special.comb(x, 2))(normal(3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("float(x[1]) / int(x[0])", "divided by zero"),
        ("7 % int(x[0])", "divided by zero"),
        ("int(x[2]) * int(x[2])", "over 63 bits"),
        ("ts.fori_loop(1, 22, lambda i, product: product * i, 1)", "over 63 bits"),
        ("int(float(x[2]) ** 2)", "over 63 bits"),
        ("float(x[1]) ** 0.5", "no finite real result"),
        ("math.log(x[0])", "math.log has no finite real result"),
    ],
)
def test_python_numbers_from_data_keep_pythons_rules(text, message):
    compiled = ts.jit(eval(f"lambda x: {text}", {"math": math, "ts": ts}))
    with pytest.raises(ts.ArgumentError, match=f"<string>:1: .*{message}"):
        compiled(np.array([0, -2, 2**32]))
    if "x[" in text:
        check_call(compiled, np.array([3, 2, 2**31]))


def test_a_stand_in_has_the_attributes_of_what_it_stands_for():
    def kind_of(value):
        has = [hasattr(value, name) for name in ("__len__", "shape", "is_integer")]
        return has, isinstance(value, Iterable), getattr(value, "ndim", None)

    check(lambda x, a: [kind_of(z) for z in (x, x[0], float(x[0]), a, x[0] > 0)], normal(2), 0.5)
