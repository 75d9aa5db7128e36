"""When `ts.jit` compiles, what it refuses, and how it lives among other Python objects."""

import copy
import functools
import inspect
import math
import pickle
import random
import re
import runpy
import time
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import assert_same, check, check_call
from tensmith.driver.jit import MOST_VERSIONS


def rms_norm(x, w, eps=1e-6):
    """Scales each row."""
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


@ts.jit
def doubled(x):
    return x * 2


def test_a_new_float_never_recompiles():
    def f(x, a, *, b):
        rate = math.exp(-a) / len(x) + max(a, 0.0) ** 2
        if np.sqrt(abs(b)) > 10:
            return x
        return x * rate + np.float32(b) * float(a) - np.sin(b), a / 2

    compiled = ts.jit(f)
    for n in range(1, 8):
        check_call(compiled, normal(4), n / 7, b=np.float64(-n / 3))
    assert compiled.compilations == 1
    check_call(compiled, normal(4), -0.5, b=np.float64(1000))
    check_call(compiled, normal(4), math.nan, b=np.float64(1))


def test_python_numbers_keep_pythons_arithmetic():
    compiled = ts.jit(
        lambda x, a, n: (x * (1 / a), n * n * n * n % 7, x[:1].astype("i1") + n // 10**6)
    )
    for n in (1, 2, 3, 4, 10**6, 10**6, 10**6):
        check_call(compiled, normal(3), 2.0, n)
    with pytest.raises(ZeroDivisionError):
        compiled(normal(3), 0.0, 10**6)
    with pytest.raises(OverflowError):
        compiled(normal(3), 1.0, 10**9)


def test_an_error_that_the_function_catches_is_not_taken_for_granted():
    def f(x, a):
        try:
            return x * (1 / a)
        except ZeroDivisionError:
            return x

    compiled = ts.jit(f)
    for a in (0.0, 0.0, 0.0, 2.0, 2.0, 2.0, 0.0):
        check_call(compiled, normal(3), a)


def test_sizes_go_symbolic_after_two_shapes():
    def f(x, w):
        n, _ = x.shape
        acc = np.zeros((n - 1, 2))
        acc[:] = rms_norm(x, w)[1:, :2] / n + x[n // 2, 0]
        return acc.reshape(-1), len(x)

    compiled = ts.jit(f)
    for n in (4, 5, 6, 7, 300, 9, 4):
        for _ in range(3):
            check_call(compiled, normal(n, 8, dtype=float), normal(8))
    assert compiled.compilations == 3
    assert compiled.module_for(normal(11, 8, dtype=float), normal(8)).inputs[0].shape == (
        "x.shape[0]",
        8,
    )
    for n in (2, 1):
        check_call(compiled, normal(n, 8, dtype=float), normal(8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] * i for i in range(len(x))),
        lambda x: x * 2 if x.shape[0] % 2 else x[::2],
        lambda x: x + np.hanning(x.size),
        lambda x: x * {5: 1, 6: 2}.get(len(x), 3) + len(f"{x.shape[0] * 2}") + len([0] * len(x)),
        lambda x: x[: int(np.sqrt(len(x)))].sum() + np.linalg.inv(np.eye(len(x)) * 2) @ x,
        lambda x: x + np.ones(1 if len(x) > 7 else len(x)) + x[-3:].sum() + x[5:].sum(),
    ],
)
def test_a_size_used_as_an_int_keeps_working(function):
    compiled = ts.jit(function)
    for n in (3, 4, 5, 6, 9, 1, 5):
        check_call(compiled, normal(n, dtype=float))


def test_endless_recompiling_is_bounded_and_reported():
    compiled = ts.jit(lambda x, name: x + len(name), target="interpreter")
    for n in range(MOST_VERSIONS - 1):
        compiled(normal(2), "a" * n)
    with pytest.warns(RuntimeWarning, match="compiled 64 times"):
        compiled(normal(2), "b")
    check_call(compiled, normal(2), "cc")
    check_call(compiled, normal(2), "")
    assert compiled.compilations == MOST_VERSIONS + 2


def test_sizes_that_were_equal_may_part():
    compiled = ts.jit(lambda a, b: a[:, None] * b)
    for n, m in ((2, 2), (3, 3), (4, 4), (5, 6), (7, 1), (0, 3)):
        check_call(compiled, normal(n), normal(m))


def test_changing_integers_stop_recompiling():
    compiled = ts.jit(lambda x, k: (x[k] + k, np.roll(x, k), x[:k].sum(), np.zeros(k + 2)))
    for k in (2, 3, 4, 5, 6, 7):
        for _ in range(3):
            check_call(compiled, normal(9), k)
    assert compiled.compilations == 3
    for k in (-1, 0, np.int64(3), np.int64(5)):
        check_call(compiled, normal(9), k)


def test_other_arguments_are_told_apart():
    compiled = ts.jit(
        lambda x, flag, kind="f8", axis=None: ((x + flag).astype(kind).sum(axis), flag)
    )
    x = normal(2, 3) > 0
    for _ in range(3):
        for flag in (1, True, 1.0):
            check_call(compiled, x, flag)
        check_call(compiled, x, 1, np.float32, axis=0)
        check_call(compiled, x, 1, axis=(0, 1))


def test_the_larger_of_two_floats_does_not_recompile():
    compiled = ts.jit(lambda x, a: x * max(a, 0.5) * min([a]))
    for a in (0.25, 0.75, float("nan")):
        check_call(compiled, normal(3), a)
    assert compiled.compilations == 1


def test_odd_arrays():
    compiled, x = ts.jit(rms_norm), normal(6, 8)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 8)
    for given in (x, np.asfortranarray(x), x[::-1], x.astype(">f4"), unaligned) * 3:
        assert_same(compiled(given, x[0]), rms_norm(given, x[0]))


def branches(x):
    if x.sum() > 0:
        return x
    return -x


def swallows(x):
    try:
        return np.fft.fft(x).real
    except Exception:
        return x


COUNT, SEEN, GENERATOR = 0, [], np.random.default_rng(0)


def counts(x):
    global COUNT
    COUNT += 1
    return x


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (branches, ts.UnsupportedError, r"cannot branch.*np\.where.*ts\.cond"),
        (lambda x: sorted(x), ts.UnsupportedError, r"np\.sort"),
        (lambda x: x * len(f"{x.sum():.2f}"), ts.UnsupportedError, "text of a traced value"),
        (lambda x: np.vectorize(abs)(x), ts.UnsupportedError, "needs its elements now"),
        (
            lambda x: np.linalg.matrix_power(np.outer(x, x), -1),
            ts.UnsupportedError,
            "matrix_power, with these arguments, cannot",
        ),
        (lambda x: [x for _ in range(x.argmax())], ts.UnsupportedError, r"ts\.fori_loop"),
        (lambda x: list(x[x > 0]), ts.UnsupportedError, r"depends on data; use np\.where"),
        (
            lambda x: np.linalg.det(x[None] * x[:, None]),
            ts.UnsupportedError,
            r"np\.linalg\.det cannot",
        ),
        (lambda x: x.view(np.int32), ts.UnsupportedError, r"ndarray\.view cannot be compiled"),
        (lambda x: np.sort(x, order="a"), ts.UnsupportedError, r"np\.sort cannot.*'order'"),
        (lambda x: x * 1j, ts.UnsupportedError, "complex128 is not supported"),
        (lambda x: x.strides, ts.UnsupportedError, r"no \.strides"),
        (swallows, ts.UnsupportedError, r"np\.fft\.fft cannot be compiled.*pass its result in"),
        (lambda x: x + np.random.rand(4), ts.UnsupportedError, "rand would be used once"),
        (lambda x: x + GENERATOR.normal(), ts.UnsupportedError, "normal would be used once"),
        (lambda x: x + random.random(), ts.UnsupportedError, "would be used once"),
        (lambda x: x + time.time(), ts.UnsupportedError, "time.time would be used once"),
        (lambda x: x + globals().get("COUNT"), ts.UnsupportedError, "globals would be used once"),
        (lambda x: x + (id(x[0] > 0) == id(np.True_)), ts.UnsupportedError, "id would be used"),
        (lambda x: ts.jit(np.sin)(x), ts.UnsupportedError, "belongs to another trace"),
        (counts, ts.UnsupportedError, "cannot rebind or resize COUNT"),
        (lambda x: SEEN.append(x), ts.UnsupportedError, "cannot rebind or resize SEEN"),
        (lambda x: x + x[1:], ts.ArgumentError, r"could not be broadcast.*\(4,\) \(3,\)"),
        (lambda x: x @ x[1:], ts.ArgumentError, "do not suit a matrix product"),
        (lambda x: x.reshape(3, -1), ts.ArgumentError, "cannot reshape"),
        (lambda x: x.sum(1), ts.ArgumentError, "axis 1 is out of bounds"),
        (lambda x: x[:0].max(), ts.ArgumentError, "maximum of no elements"),
        (lambda x: x[x > 9].argmax(), ts.ArgumentError, "at least one element"),
        (lambda x: x.astype(int).__iadd__(x), ts.ArgumentError, "Cannot cast ufunc 'add' output"),
        (lambda x: 2 ** (x * 9).astype(int), ts.ArgumentError, "negative integer powers"),
        (lambda x: np.bincount((x * 9).astype(int)), ts.ArgumentError, "no negative numbers"),
        (lambda x: x.__setitem__(x > 0, np.ones(3)), ts.ArgumentError, "must be equal"),
        (lambda x: x[x > 0] + x, ts.ArgumentError, "depends on data must be 1 or equal to 4"),
        (lambda x: x[4], ts.BoundsError, "index 4 is outside axis 0, which has size 4"),
    ],
)
def test_errors_name_the_users_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        ts.jit(function)(np.array([1, -1, 2, 0], np.float32))
    lines, first = inspect.getsourcelines(function)
    assert any(f"test_jit.py:{first + n}: " in str(caught.value) for n in range(len(lines)))
    assert (COUNT, SEEN) == (0, [])


def test_print_warns_that_it_runs_once(capsys):
    with pytest.warns(RuntimeWarning, match="not at each call"):
        ts.jit(lambda x: print(x, f"{x[0]:.1f}"))(normal(2))
    assert capsys.readouterr().out == "<traced float32[2]> <traced float32[]>\n"


def test_options():
    x = normal(3, 8)
    compiled = ts.jit(target="interpreter", precision="float32")(rms_norm)
    check_call(compiled, x, x[0])
    assert compiled.module_for(x, x[0]).source().startswith("function rms_norm")
    assert ts.jit(rms_norm, threads=1).module_for(x, x[0]).threads == 1
    with pytest.raises(ts.Error, match="nonesuch"):
        ts.jit(target="nonesuch")
    with pytest.raises(ts.ArgumentError, match="takes a function, got str"):
        ts.jit("cpu")


def test_it_looks_like_the_function():
    compiled = ts.jit(rms_norm)
    assert (compiled.__name__, compiled.__doc__) == ("rms_norm", "Scales each row.")
    assert inspect.signature(compiled) == inspect.signature(rms_norm)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'w'"):
        compiled(normal(3))
    check(functools.partial(rms_norm, eps=0.5), normal(3), w=2)
    check(np.tanh, normal(3))


def test_it_pickles_as_a_function_does():
    doubled(normal(3))
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert copy.deepcopy(doubled) is doubled
    again = pickle.loads(pickle.dumps(ts.jit(rms_norm, threads=1)))
    assert again.function is rms_norm
    assert again.module_for(normal(3), 2).threads == 1
    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(ts.jit(lambda x: x))


ROOT = Path(__file__).parents[2]


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/game_of_life.py"), run_name="__main__")
    assert re.search(r"no births, \d+ cells are left after \d\d? gen", capsys.readouterr().out)
