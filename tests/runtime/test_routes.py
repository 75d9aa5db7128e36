"""Calls that native code recognises run no Python, and are no different from those that do."""

import gc
import pickle
import resource
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import assert_same


def runs_python(function, *args, warm=3, **named):
    """After a few calls like it."""
    for _ in range(warm):
        function(*args, **named)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*args, **named)
    finally:
        sys.setprofile(None)
    return "call" in events


@pytest.fixture(scope="module")
def axpy():
    n = ts.dim("n")
    a, x, y = ts.scalar(name="a"), ts.placeholder((n,), name="x"), ts.placeholder((n,), name="y")
    return ts.compile([a, x, y, ts.compute((n,), lambda i: a * x[i] + y[i])])


def test_ordinary_calls_of_a_module_run_no_python(axpy):
    x, y = normal(5), normal(5, seed=1)
    assert not runs_python(axpy, 2.0, x, y)
    assert not runs_python(axpy, np.float32(2), y=y, x=x)
    assert not runs_python(axpy, 2, x, y, out=np.empty_like(x))
    assert not runs_python(axpy, 2.0, x, pickle.loads(pickle.dumps(y)))
    assert not runs_python(axpy["__tensmith_main__"], 2.0, normal(20_000), normal(20_000))
    assert not runs_python(axpy, 2.0, x[::-1], y.astype(">f4"))
    assert runs_python(axpy, 2.0, np.ma.array(x), y)


SCALE, TABLE = 0.5, normal(4)


def helper(x, power=2):
    return x**power * SCALE + TABLE


def test_ordinary_calls_of_a_jitted_function_run_no_python():
    @ts.jit
    def f(state, dt, *, count):
        state["x"] += helper(state["v"]) * (dt / len(TABLE))
        return state["x"].sum() * count, None, {"v": [state["v"] * abs(dt)]}

    assert not runs_python(f, {"x": normal(4), "v": normal(4)}, 0.1, count=3)


def test_hundreds_of_shapes_each_keep_their_route():
    doubled, arrays = ts.jit(lambda x: x * 2), [normal(n, 3) for n in range(2, 400)]
    for x in arrays * 2:
        np.testing.assert_array_equal(doubled(x), x * 2)
    assert not any(runs_python(doubled, x, warm=0) for x in arrays)


def test_a_route_takes_no_call_that_it_does_not_suit(axpy):
    x, y = normal(6), normal(6, seed=1)
    out = np.empty_like(x)
    assert not runs_python(axpy, 2.0, x, y)
    assert not runs_python(axpy, 2.0, x, y, out=out)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for odd in (x[::-1], x.astype(">f4"), unaligned, np.ma.array(x), np.broadcast_to(x[0], 6)):
        for given in (odd, odd, odd, x):
            np.testing.assert_allclose(axpy(2.0, given, y), 2 * np.asarray(given) + y, 1e-6)
    both = normal(7)
    want = 2 * both[:-1] + y
    np.testing.assert_allclose(axpy(2.0, both[:-1], y, out=both[1:]), want, 1e-6)
    out.flags.writeable = False
    for args, named in [
        ((2.0, x.view(np.int32), y), {}), ((2.0, x[:5], y), {}), ((2.0, x[None], y), {}),
        (("2", x, y), {}), ((2.0, x), {}), ((2.0, x, y), {"output": out}),
        ((2.0, x, y), {"out": out}), ((2.0, x, y, y), {}),
    ]:  # fmt: skip
        with pytest.raises(ts.ArgumentError):
            axpy(*args, **named)


def test_an_error_in_the_kernel_is_explained():
    pick, x = ts.jit(lambda x, k: x[k]), normal(4)
    assert not runs_python(pick, x, np.array([1]))
    with pytest.raises(ts.BoundsError, match="index 9 is outside"):
        pick(x, np.array([9]))


def test_no_reference_is_lost_or_kept(axpy):
    @ts.jit
    def f(x, a, k):
        x[k] += a * SCALE
        return x, x.sum(), {"y": x * a}

    x, a, k, odd = normal(4), 0.75, np.array([1]), normal(8)[::2]
    watched = (x, a, k, odd, x.dtype, SCALE, None)

    def work():
        for _ in range(200):
            f(x, a, k), f(odd, a, k), axpy(a, x, x), axpy(a, x, odd)
        gc.collect()
        return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()

    work()
    (counts, blocks), (later_counts, later_blocks) = work(), work()
    assert later_counts == counts
    assert later_blocks - blocks < 50


def test_a_dropped_module_is_freed_at_once():
    x = ts.placeholder((4,), name="x")
    module = ts.compile([x, ts.compute((4,), lambda i: -x[i])])
    assert not runs_python(module, normal(4))
    kernel = weakref.ref(module["__tensmith_main__"].kernel)
    gc.disable()
    try:
        del module
        assert kernel() is None
    finally:
        gc.enable()


def test_many_shapes_on_many_threads(axpy):
    def work(number):
        for step in range(600):
            x = np.full(1 + (step * number) % 40 * 997, step, np.float32)
            assert (axpy(2.0, x, x) == 3 * step).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_a_large_result_is_the_callers_own(axpy):
    x = np.ones(100_000, np.float32)
    kept = [axpy(float(n), x, x) for n in range(5)] + [axpy(5.0, x, x)[7:]]
    for _ in range(40):
        axpy(-1.0, x, x)
    assert [set(each.tolist()) for each in kept] == [{n + 1.0} for n in range(6)]
    result = axpy(1.0, x, x)
    assert result.flags.owndata
    assert result.ctypes.data % 64 == 0
    result.resize(200_000, refcheck=False)
    assert result.sum() == 200_000
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_memory_that_the_caller_dropped_is_used_again(axpy):
    x = np.ones(10_000_000, np.float32)
    for _ in range(3):
        address = axpy(1.0, x, x).ctypes.data
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert {axpy(1.0, x, x).ctypes.data for _ in range(5)} == {address}
    # Fresh memory would fault at least 19 times in each call, even on huge pages.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 19


def test_results_whose_sizes_depend_on_data():
    def split(x, k):
        return x[x > 0], x.sum(), np.argwhere(x < 0), x[k]

    compiled, k = ts.jit(split), np.array([0])
    inputs = [normal(40, 3, seed=seed) + shift for seed, shift in enumerate((0, 0, 9, -9, 1))]
    assert not runs_python(compiled, inputs[0], k)
    assert not runs_python(compiled.module_for(inputs[0], k), inputs[0], k)
    for got, x in [(compiled(x, k), x) for x in inputs]:
        assert_same(got, split(x, k))
        assert got[0].flags.carray


def test_such_results_are_freed_even_when_the_call_fails():
    compiled = ts.jit(lambda x, k: (y := x[x > 0], y[k]))
    x, before = np.ones(1 << 20), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(60):
        compiled(x, np.array([1]))
        with pytest.raises(ts.BoundsError):
            compiled(x, np.array([1 << 30]))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200 << 10
