"""Whatever a function reads from outside itself is never stale."""

import dataclasses
import functools
import sys
import types
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import check, check_call

# A notebook: the first cell defines f, and each later one changes something that f depends on.
NOTEBOOKS = {
    "number": ["A = 2\ndef f(x): return x * A", "A = 3", "A = 4", "A = 2.5", "A = np.float64(1)", "A = -0.0"],
    "array": ["W = np.ones(4)\ndef f(x): return x * W", "W[1] = 5", "W = W + 1", "W = np.ones((2, 4), 'f4')"],
    "table": ["T = np.arange(5)\ndef f(x): return T[(x > 0) * 2]", "T[2] = 9", "T = T * 0.5", "T[0] = 1"],
    "offsets": ["K = np.array([1, 2])\ndef f(x): return [np.roll(x, k) + x[:k].sum() for k in K]", "K[0] = 3", "K[1] = 0"],
    "python loop": ["N = np.array([2.0])\ndef f(x): return [x for _ in range(int(N[0]))]", "N[0] = 3", "N[0] = 1"],
    "helper": ["def g(x): return x + B\nB = 1\ndef f(x): return g(x)", "B = 2", "def g(x): return x - B", "g = np.sin"],
    "reloaded": ["def g(x): return x + 1\ndef f(x): return g(x)", "g.__code__ = (lambda x: x * 3).__code__"],
    "default": ["def f(x, a=1, *, b=np.ones(4)): return x * a + b", "f.__defaults__ = (5,)", "f.__kwdefaults__['b'][0] = 7"],
    "jitted helper": ["@ts.jit\ndef g(x): return x + B\nB = 1.0\ndef f(x): return g(x)", "B = 2.0", "g = ts.jit(lambda x: -x)"],
    "closure": [
        "def make():\n a = 1\n def put(v):\n  nonlocal a\n  a = v\n return (lambda x: x + a), put\nf, put = make()",
        "put(2)", "put(np.ones(4))", "put(0.5)",
    ],
    "builtin": ["def f(x): return abs(x)", "abs = np.negative", "del abs"],
    "dict": ["P = {'a': 1.0, 'b': [np.ones(4)]}\ndef f(x): return x * P['a'] + sum(P['b']) + P.get('c', 0)",
             "P['a'] = 2.0", "P['b'].append(np.ones(4))", "P['c'] = 4", "P['b'][0][0] = 3"],
    "long list": ["L = list(range(99))\ndef f(x): return x * np.array(L).sum()", "L[50] = 0", "L[50] = 0.0"],
    "set": ["S = {1}\ndef f(x): return x if 2 in S else -x", "S.add(2)"],
    "namespace": ["C = types.SimpleNamespace(a=1)\ndef f(x): return x * C.a + getattr(C, 'b', 0)", "C.a = 2", "C.b = 3"],
    "module": ["M = types.ModuleType('mine')\nM.a = 1\ndef f(x): return x * M.a", "M.a = np.arange(4)", "M.a[0] = 8"],
    "class": ["class C:\n a = 1\n @classmethod\n def g(c, x): return x * c.a\ndef f(x): return C.g(x) + C.a", "C.a = 2"],
    "object": [
        "class B:\n def __call__(s, x): return x * s.w + G\n"
        "class C(B):\n w = 1\n @property\n def p(s): return s.w * G\n def __call__(s, x): return super().__call__(x) + s.p\n"
        "G, c = 1, C()\ndef f(x): return c(x)",
        "G = 2", "C.w = 3", "c.w = np.ones(4)", "c.w[1] = 4", "B.__call__ = lambda s, x: x",
    ],
    "made inside": [
        "class C:\n k = 1\n def __init__(s, x): s.x = x + G\n def __mul__(s, o): return s.x * o * s.k\nG = 1\ndef f(x): return C(x) * 2",
        "G = 2", "C.k = 5",
    ],
    "partial": ["W = np.ones(4)\ng = functools.partial(np.add, W)\ndef f(x): return g(x)", "W[0] = 3"],
    "decorated": ["@functools.lru_cache\ndef g(n): return np.arange(n)\ndef f(x): return x + g(4) * A\nA = 1", "A = 2"],
    "import": ["def f(x):\n import numpy\n a = numpy.zeros(4)\n a += x\n return a * A\nA = 1", "A = 2"],
    "from import": ["from numpy import zeros, float32\ndef f(x):\n a = zeros(4, float32)\n a[:] = float32(x[0])\n return a"],
}  # fmt: skip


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


def test_a_dlpack_argument():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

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
