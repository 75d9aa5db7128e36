"""Compiled modules inside `ts.jit`. Outside it the same function calls the module itself."""

import pickle
import re

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.graphs import build_graph
from support.jit import check, check_call
from support.models import Model
from tensmith.graph.control import loop
from tensmith.graph.decompose.indexing import true_positions
from tensmith.graph.decompose.products import matmul

WEIGHTS = normal(8, 16)


def dense():
    def build(b, x):
        return b.apply("max", matmul(b, x, b.constant(WEIGHTS)), 0)

    return ts.compile(build_graph(build, x=(["n", 8], "float32")))


def kernel(*, by_hand):
    n, k = ts.dim("n"), ts.reduce_axis(8)
    x, scale = ts.placeholder((n, 8), name="x"), ts.scalar(name="scale")
    w = ts.constant(WEIGHTS)
    y = ts.compute((n, 16), lambda i, j: ts.sum(x[i, k] * w[k, j], k), name="y")
    z = ts.compute((n, 16), lambda i, j: ts.exp(y[i, j] * scale), name="z")
    first = ts.compute((n,), lambda i: z[i, 0], name="first")
    schedule = None
    if by_hand:
        schedule = ts.Schedule([z, first])
        schedule[z].parallel(schedule[z].axes[0])
        schedule[z].vectorize(schedule[z].axes[1], 8)
    return ts.compile([x, scale, z, first], schedule=schedule)


def test_a_model_fuses_with_the_code_round_it():
    model, x = dense(), normal(5, 8)
    compiled = ts.jit(lambda x: np.tanh(model(x)) * 2 + 1)
    check_call(compiled, x)
    on_loops = ts.jit(compiled.function, target="interpreter").module_for(x).source()
    assert set(re.findall(r"^ +(\w+)\(", on_loops, re.M)) == {"contract_max_tanh_mul_add"}


@pytest.mark.parametrize("travels", [False, True])
def test_a_model_with_changing_sizes(travels):
    model = pickle.loads(pickle.dumps(dense())) if travels else dense()
    compiled = ts.jit(lambda x: model(x=model(x[1:] * 2)[:, ::2]).sum(1))
    for n in (3, 4, 5, 6, 2):
        check_call(compiled, normal(n, 8))


def test_a_model_with_loops_and_sizes_from_data_called_twice():
    def build(b, x):
        (cubed,) = loop(b, 2, None, [x], lambda _, y: (None, [b.apply("mul", y, x)], []))
        return b.gather(cubed, [true_positions(b, b.apply("lt", 0, x))], 0, "x")

    model = ts.compile(build_graph(build, x=(["n"], "float32")))
    check(lambda x: (model(x), model(-x[1:])), normal(9))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_kernel(by_hand):
    module = kernel(by_hand=by_hand)

    def f(x, scale):
        z, first = module(x + 1, scale)
        return z - first[:, None]

    compiled = ts.jit(f)
    for n in (3, 4, 50, 7):
        check_call(compiled, normal(n, 8), n / 100)


def test_a_kernel_with_no_schedule_fuses():
    n, m = ts.dim("n"), ts.dim("m")
    x, k = ts.placeholder((n, m), name="x"), ts.reduce_axis(m - 1)
    module = ts.compile([x, ts.compute((n,), lambda i: ts.max(x[i, k + 1] - x[i, k], k), "rise")])
    compiled = ts.jit(lambda x: module(x * 2) + 1, target="interpreter")
    for shape in ((2, 3), (3, 4), (4, 5), (6, 2)):
        check_call(compiled, normal(*shape))
    # A kernel's tail may be a step of its own.
    steps = re.findall(r"^ +(\w+)\(", compiled.module_for(normal(4, 5)).source(), re.M)
    assert set(steps) == {"mul_rise_add"}


def test_kernels_with_a_scan_or_a_look_up():
    x, k = ts.placeholder((ts.dim("n"),), name="x"), ts.placeholder((3,), "int64", name="k")
    scan = ts.compile([x, ts.scan(x.shape, lambda last, t: last * 0.5 + x[t], dtype="float32")])
    pick = ts.compile([x, k, ts.compute((3,), lambda i: x[k[i]])])

    def f(x, k):
        return pick(scan(x[1:]), k) * 2

    check(f, normal(9), np.array([7, 0, 2]))
    with pytest.raises(ts.BoundsError, match="index 8 is outside"):
        ts.jit(f)(normal(9), np.array([8, 0, 2]))


def test_an_onnx_model():
    model = Model()
    module = ts.compile(
        model.finish(model.Softmax(model.Gemm(model.input("x", ["n", 8]), WEIGHTS)))
    )
    compiled = ts.jit(lambda x: module(x - x.mean(0)).argmax(1))
    for n in (2, 3, 4, 5):
        check_call(compiled, normal(n, 8))


def test_a_model_in_a_loop_and_into_out():
    model = dense()

    def f(x, out):
        model(ts.fori_loop(0, 3, lambda _, x: model(x)[:, :8] / 4, x), out=out[::-1])

    check(f, normal(3, 8), normal(3, 16))


def test_a_new_module_under_the_old_name_is_seen():
    scope = {"model": dense()}
    compiled = ts.jit(eval("lambda x: model(x)", scope))
    check_call(compiled, normal(2, 8))
    scope["model"] = ts.compile(build_graph(lambda b, x: b.apply("neg", x), x=([2, 8], "float32")))
    check_call(compiled, normal(2, 8))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (normal(2, 7), r"x: expected shape \('n', 8\)"),
        (np.ones((2, 8)), "x: expected dtype float32"),
    ],
)
def test_wrong_arguments(x, message):
    model = dense()
    with pytest.raises(ts.ArgumentError, match=rf"test_jit_calls.py:\d+: {message}"):
        ts.jit(lambda x: model(x))(x)
