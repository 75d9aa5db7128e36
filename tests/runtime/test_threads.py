import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.kernels import matmul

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


def test_callers_on_many_threads_do_not_disturb_each_other(product):
    inputs = [normal(50 + 13 * number, 200) for number in range(8)]
    wanted = [product(a, B) for a in inputs]

    def hammer(a, want):
        return all(np.array_equal(product(a, B), want) for _ in range(200))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(hammer, inputs, wanted))


def test_threads_compile_at_once():
    def build(size):
        return ts.compile(matmul(size, size, size))(*[np.ones((size, size), "f")] * 2).max()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, range(20, 28))) == list(range(20, 28))


def test_a_forked_child_starts_workers_of_its_own(product):
    product.threads = 2
    a = normal(300, 200)
    want = product(a, B)

    def child():
        before = len(os.listdir("/proc/self/task"))
        same = np.array_equal(product(a, B), want)
        os._exit(0 if same and len(os.listdir("/proc/self/task")) == before + 1 else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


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
