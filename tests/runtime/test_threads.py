import ctypes
import platform
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.kernels import counting, matmul
from support.models import Model, reference_session
from support.processes import alone, wait_until

B = normal(200, 150)


@pytest.fixture
def product():
    return ts.compile(matmul(ts.dim("n"), 200, 150))


def test_any_thread_count_gives_the_same_bits(product):
    a, results = normal(301, 200), []
    for product.threads in (1, 2, 3, 7):
        results.append(product(a, B))
    np.testing.assert_allclose(results[0], a @ B, atol=1e-3)
    assert all(np.array_equal(result, results[0]) for result in results)


def rows_and_places():
    """It has an arena, a size from data, and a way to fail."""
    m = Model()
    x = m.Gather(normal(50, 200), m.input("ids", ["n"], "int64"))
    y = m.MatMul(m.Softmax(m.MatMul(x, B)), B.T)
    return m.finish(y, m.NonZero(m.Greater(y, np.float32(0))))


@pytest.mark.parametrize("threads", [2, 40])
def test_sixteen_callers_get_the_same_bits_while_others_compile(product, threads):
    """With 2 threads most callers work alone; with 40, the workers go round them all."""
    model, count = ts.compile(rows_and_places(), threads=threads), counting(threads=threads)
    product.threads = threads
    calls = [(product, normal(50 + 13 * n, 200), B) for n in range(5)]
    calls += [(model, np.arange(n) % 50) for n in (1, 40, 333, 1500)]
    calls += [(count, normal(70_000), np.array(9)), (ts.compile(matmul(2, 2, 2)), *normal(2, 2, 2))]
    wanted = [function(*args) for function, *args in calls]
    assert_close(
        wanted[8][0], reference_session(rows_and_places()).run(None, {"ids": calls[8][1]})[0]
    )

    def call(seed):
        for choice in np.random.default_rng(seed).integers(len(calls) + 1, size=60):
            if choice == len(calls):
                with pytest.raises(ts.BoundsError, match=f"index {50 + seed} is outside"):
                    model(np.array([*range(50)] * 9 + [50 + seed]))
            else:
                function, *args = calls[choice]
                np.testing.assert_equal(function(*args), wanted[choice])

    def build(size):
        a = normal(size, size)
        assert_close(ts.compile(matmul(size, size, size))(a, a), a @ a)

    with ThreadPoolExecutor(20) as pool:
        jobs = [pool.submit(build, size) for size in range(60, 64)]
        jobs += [pool.submit(call, seed) for seed in range(16)]
        jobs += [pool.submit(build, size) for size in range(20, 24)]
        for job in jobs:
            job.result()


@pytest.mark.parametrize("earlier_calls", [1, 3])
@alone
def test_python_runs_on_during_a_call(earlier_calls):
    count = counting()
    for _ in range(earlier_calls):
        count(B, np.array(1))
    endless = threading.Thread(target=count, args=[B, np.array(2**62)], daemon=True)
    endless.start()
    wait_until(lambda: time.clock_gettime(time.pthread_getcpuclockid(endless.ident)) > 0.1)
    assert_close(count(B, np.array(1)), B + 1)


@alone
def test_workers_round_as_their_caller_does():
    third, x = ts.jit(lambda x: x / 3, threads=3), normal(1 << 21)
    nearest, library = third(x), ctypes.CDLL("libm.so.6")
    towards_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    for mode in (towards_zero, 0):
        library.fesetround(mode)
        want = x / 3
        assert np.array_equal(want, nearest) == (not mode)
        assert all(np.array_equal(third(x), want) for _ in range(20))


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("TENSMITH_NUM_THREADS", "3")
    assert ts.compile(matmul(2, 2, 2)).threads == 3
    assert ts.compile(matmul(2, 2, 2), threads=1).threads == 1
    monkeypatch.setenv("TENSMITH_NUM_THREADS", "many")
    with pytest.raises(ts.ArgumentError, match="TENSMITH_NUM_THREADS"):
        ts.compile(matmul(2, 2, 2))


def test_the_code_is_the_same_in_every_process_which_exits_cleanly():
    program = """
import numpy as np, tensmith as ts
from tensmith import demo
model = ts.compile(demo.encoder_in_onnx(demo.random_layers()[:1]), threads=2)
model(np.ones((1, 99, demo.WIDTH), "float32"))
print(model.source())
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program]) for _ in range(2))
    assert first == second
