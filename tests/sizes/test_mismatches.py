"""Sizes that disagree are an ArgumentError that names both arguments, cold and warm."""

import pickle

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.compilers import C
from support.models import Model

FIRST, SECOND, LONGER = normal(3, 2), normal(3, 2, seed=1), normal(4, 2)


def expect_refusal(call, *names):
    """`call` takes the second argument, and adds it to the first."""
    for _ in range(4):
        with pytest.raises(ts.ArgumentError) as caught:
            call(LONGER)
        assert all(word in str(caught.value) for word in names), caught.value
        np.testing.assert_array_equal(call(SECOND), FIRST + SECOND)


def kernel(target="cpu", offset=0):
    n = ts.dim("n") + offset
    A, B = (ts.placeholder((n, 2), name=name) for name in ("first", "second"))
    return ts.compile([A, B, ts.compute((n, 2), lambda *i: A[i] + B[i], "total")], target=target)


def model(*rows):
    m = Model()
    return m.finish(m.Add(*map(m.input, ("first", "second"), ([n, 2] for n in rows))))


@pytest.mark.parametrize("target", ["cpu", C, "interpreter"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_kernel(target, offset):
    module = kernel(target, offset)
    expect_refusal(lambda x: module(FIRST, x), "first", "second", f"n = {3 - offset}", "(4, 2)")
    expect_refusal(lambda x: module(second=x, first=FIRST), "first", "second")


def test_an_array_for_the_result():
    module = kernel()
    expect_refusal(lambda x: module(FIRST, SECOND, out=np.empty_like(x)), "first", "out for total")


@pytest.mark.parametrize("rows", [("n", "n"), ("n", "m"), (None, None)])
def test_a_model(rows, tmp_path):
    module = ts.compile(model(*rows))
    module.save(tmp_path / "m.tsm")
    for each in (module, ts.load(tmp_path / "m.tsm"), pickle.loads(pickle.dumps(module))):
        expect_refusal(lambda x, each=each: each(FIRST, x), "first", "second")
    session = ts.InferenceSession(model(*rows))
    expect_refusal(lambda x: session.run(None, {"first": FIRST, "second": x})[0], "first", "second")


def test_a_model_that_is_compiled_for_each_call():
    m = Model()
    total = m.Add(m.input("first", ["n", 2]), m.input("second", ["m", 2]))
    summed = m.ReduceSum(m.Unsqueeze(total, [0]), m.input("axes", [1], "int64"), keepdims=0)
    module = ts.compile(m.finish(summed))
    expect_refusal(lambda x: module(FIRST, x, np.array([0])), "first", "second")


def test_sizes_that_disagree_inside_a_function():
    @ts.jit
    def add(first, second):
        return first + second

    expect_refusal(lambda x: add(FIRST, x), "(3, 2)", "(4, 2)")


@pytest.mark.parametrize("make", [kernel, lambda: ts.compile(model("n", "m"))])
def test_a_module_inside_a_function(make):
    module = make()
    compiled = ts.jit(lambda a, b: module(a, b) * 1)
    expect_refusal(lambda x: compiled(FIRST, x), "first", "second")


def test_state():
    m = Model()
    total = m.Add(m.input("kept", ["n", 2]), m.input("given", ["n", 2]))
    module = ts.compile(m.finish(m.Identity(total), total), state={"kept": total})

    def call(x):
        module.reset({"kept": FIRST})
        return module(x)

    expect_refusal(call, "kept", "given")
