"""Whatever a function reads from outside itself is never stale."""

import dataclasses
import enum
import functools
import operator
import re
import sys
import types
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from support import Foreign, normal
from support.jit import check, check_call

# A notebook: the first cell defines f, and each later one changes something that f depends on.
_TEXT = (Path(__file__).parent / "notebooks.txt").read_text()
NOTEBOOKS = {name: text.split("---\n") for name, text in re.findall(r"# (.*)\n([^#]*)", _TEXT)}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_change_is_seen(name):
    scope = {"np": np, "ts": ts, "types": types, "functools": functools, "__name__": "__main__"}
    compiled = None
    for cell in NOTEBOOKS[name]:
        exec(cell, scope)
        compiled = compiled or ts.jit(scope["f"])
        for _ in range(3):
            check_call(compiled, normal(4))


def test_a_deleted_global_is_a_name_error():
    scope = {"A": 1}
    compiled = ts.jit(eval("lambda x: x + A", scope))
    for _ in range(3):
        compiled(np.ones(2))
    del scope["A"]
    with pytest.raises(NameError, match="'A'"):
        compiled(np.ones(2))


def test_new_contents_of_a_global_array_or_float_do_not_recompile():
    scope = {"W": np.ones(4), "A": 0.5}
    compiled = ts.jit(eval("lambda x: x * W * A", scope))
    for step in range(4):
        scope["W"], scope["A"] = scope["W"] + 1, step / 3
        check_call(compiled, normal(4))
    assert compiled.compilations == 1


def test_a_write_to_an_outer_array_reaches_it():
    state, counts = np.zeros(3), np.zeros(2, int)

    @ts.jit
    def f(x):
        nonlocal state
        state += x
        counts[1] += 1
        return state.sum()

    assert [f(np.ones(3)) for _ in range(5)] == [3, 6, 9, 12, 15]
    assert counts.tolist() == [0, 5]


class Layer:
    def __init__(self):
        self.w, self.rate = np.ones(4), 0.5

    @ts.jit
    def step(self, x):
        self.w -= self.rate * x
        return self.w @ x


def test_methods_share_one_compilation_between_instances():
    x = np.arange(4.0)
    for layer in (Layer(), Layer()):
        for count in (1, 2, 3):
            assert layer.step(x) == (1 - count * x / 2) @ x
            np.testing.assert_array_equal(layer.w, 1 - count * x / 2)
    assert Layer.step.compilations == 1


def test_a_new_closure_as_an_argument_does_not_recompile():
    compiled = ts.jit(lambda g, x: g(g(x)))
    for scale in (0.5, 1.5, 2.5):
        check_call(compiled, (lambda a: lambda x: x * a)(scale), normal(4))
    assert compiled.compilations == 1


Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Body:
    position: np.ndarray
    mass: float = 2.0

    def moved(self, by):
        return Body(self.position + by, self.mass)


def test_nests_in_and_out():
    def f(p, pair, *rest, scale, **named):
        total = p["a"] + p["b"][1] + pair.b + sum(rest) + named["c"]
        return {"t": total * scale, "n": [Pair(pair.a, None), OrderedDict(k=(1, "s", scale))]}

    x = normal(4)
    check(f, {"a": x, "b": (1, x * 2)}, Pair(3, x + 1), x, 2.5, scale=1.5, c=np.int8(2))


def test_a_dataclass_in_and_out():
    compiled = ts.jit(lambda body, by: body.moved(by) if isinstance(body, Body) else None)
    for mass in (1.0, 2.0, 3.0):
        moved = compiled(Body(np.ones(2), mass), np.arange(2))
        assert (type(moved), moved.position.tolist(), moved.mass) == (Body, [1, 2], mass)


def test_a_dataclass_is_replaced_and_listed():
    compiled = ts.jit(
        lambda b: (dataclasses.replace(b, mass=b.mass * 2).moved(1), [*vars(b).items()])
    )
    moved, fields = compiled(Body(np.ones(2)))
    assert (moved.position.tolist(), moved.mass, fields[1]) == ([2, 2], 4, ("mass", 2))


class Mode(enum.Enum):
    UP, DOWN = 1, -1

    def flipped(self):
        return Mode(-self.value)

    def sign_if(self, flag):
        return self.value if flag is True else 0


class Tied(enum.Enum):
    ONE = 1

    def count(self):
        return len(NOTEBOOKS)


def test_enums():
    compiled = ts.jit(lambda x, mode: x * mode.flipped().value + (mode is Mode.UP))
    for mode in Mode:
        check_call(compiled, normal(3), mode)
    with pytest.raises(ts.UnsupportedError, match="a change to NOTEBOOKS would go unseen"):
        ts.jit(lambda x: x * Tied.ONE.count())(normal(3))


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("sum(SCALE for _ in range(2))", "SCALE"),
        ("nearby", "nearby"),
        ("np.random.rand()", "np.random.rand"),
        ("time.time()", "time.time"),
        ("operator.is_(self, True)", "operator.is_"),
    ],
)
def test_an_enums_method_that_would_go_stale_is_refused_if_it_is_called(expression, name):
    scope = {"__name__": "__main__", "SCALE": 2, "np": np}
    source = f"""
import enum, operator, time
def define(nearby):
    class Kind(enum.Enum):
        ONE = 1
        def stale(self):
            return {expression}
        def sound(self):
            return np.sqrt(np.pi * Kind.ONE.value) * np.r_[1, 2].sum()
    return Kind.ONE
"""
    exec(source, scope)
    one = scope["define"](3)
    check(lambda x: x * one.sound(), normal(3))
    with pytest.raises(ts.UnsupportedError, match=f"a change to {name} would go unseen"):
        ts.jit(lambda x: x * one.stale())(normal(3))


def test_an_enum_that_cannot_be_checked_or_is_changed():
    kinds = enum.Enum("Kinds", {"RANDOM": np.random.default_rng(0)})
    with pytest.raises(ts.UnsupportedError, match=r"outside.py:\d+: a change inside Kinds.RANDOM"):
        ts.jit(lambda x: x * kinds.RANDOM.value.random())(normal(3))
    logs = enum.Enum("Logs", {"CALLS": []})
    with pytest.raises(ts.UnsupportedError, match=r"outside.py:\d+: .* resize Logs.CALLS"):
        ts.jit(lambda x: logs.CALLS.value.append(1) or x)(normal(3))


@pytest.mark.parametrize(
    "body",
    [
        "lambda i, s, L=[]: L.append(1) or s * len(L)",
        "lambda i, s, *, L=[]: L.append(1) or s * len(L)",
        "lambda i, s, L=set(): L.add(len(L)) or s * len(L)",
        "lambda i, s, n=types.SimpleNamespace(k=1): setattr(n, 'k', n.k + 1) or s * n.k",
        "lambda i, s, L=[[[[[[[]]]]]]]: L[0][0][0][0][0][0].append(1) or s",
        "lambda i, s, add=[].append: add(1) or s",
        "lambda i, s, b=bytearray(1): b.__setitem__(0, b[0] + 1) or s * b[0]",
    ],
)
def test_a_loop_body_cannot_change_its_defaults(body):
    function = eval(f"lambda x: ts.fori_loop(0, 3, {body}, x)", {"ts": ts, "types": types})
    with pytest.raises(ts.UnsupportedError, match=r"<string>:1: .* a list outside itself"):
        ts.jit(function)(normal(3))


def is_on(flag):
    match flag:
        case True:
            return 1
    return 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, flag: x + ((float(x[0]) > 1) is True),
        lambda x, flag: x + ((float(x[0]) > 1) is flag),
        lambda x, flag: x + (flag is bool(x[0])),
        lambda x, flag: x + ((x[0] > 1) is np.True_),
        lambda x, flag: x + is_on(bool(x[0])),
        lambda x, flag: x + Mode.UP.sign_if(bool(x[0])),
    ],
)
def test_a_bool_from_data_is_not_tested_by_identity(function):
    with pytest.raises(ts.UnsupportedError, match=r"outside.py:\d+: `is` cannot test a bool"):
        ts.jit(function)(normal(3), True)


@pytest.mark.parametrize("test", [operator.is_, operator.is_not])
def test_the_operator_module_tests_a_bool_from_data_by_its_value(test):
    def f(x, y, a):
        sign, found = Mode.UP.sign_if(a > 0), x[0] > 0
        pairs = [(bool(found), True), (found, np.True_), (found, True), (a > 0, False), (x, y)]
        return [test(*pair) for pair in pairs], sign

    compiled, x = ts.jit(f), np.ones(2)
    for arguments in [(x, -x, 1.0), (-x, x, -1.0), (x, x, 1.0)] * 3:
        check_call(compiled, *arguments)


def test_other_things_are_tested_by_identity_beside_a_bool_from_data():
    def f(x, flag, mode):
        done = x.any()
        scaled = x * is_on(flag) * bool(x[0]) * (done is not x)
        return scaled * done * (mode is Mode.UP)

    before = sys.gettrace()
    check(f, normal(3), True, Mode.UP)
    assert sys.gettrace() is before


def test_a_loop_body_may_read_its_defaults():
    check(lambda x: ts.fori_loop(0, 3, lambda i, s, k=[2.0]: s * k[0] + (i > 1), x), normal(3))


def test_a_dlpack_argument():
    compiled = ts.jit(lambda x: x * 2)
    for n in range(3):
        np.testing.assert_array_equal(compiled(Foreign(np.full(3, n))), [2 * n] * 3)


def test_tracing_changes_nothing_that_others_can_see():
    seen = []
    previous = sys.getprofile()
    sys.setprofile(lambda *_: seen.append(np.zeros))
    try:
        ts.jit(lambda x: np.zeros(2) + x, target="interpreter")(np.ones(2))
    finally:
        sys.setprofile(previous)
    assert set(seen) == {np.zeros}
