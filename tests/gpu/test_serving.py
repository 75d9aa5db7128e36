"""What a server needs: many threads, forks, memory that comes back, and very large tensors."""

import contextlib
import gc
import math
import mmap
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal, ptx
from support.cuda_driver import DriverError
from support.gpu_modules import expected, lookup, network, shifted


def test_threads_share_modules_from_the_first_call_on(gpu):
    model, table = network(), normal(5, 8)
    rows = lookup()

    def client(number):
        x = normal(3 + number % 2, 16, seed=number)
        assert_close(model(x), expected(x))
        # One caller's bad index is no other's error.
        keys = np.array([number % 7, 1], np.int32)
        with pytest.raises(ts.BoundsError) if keys[0] > 4 else contextlib.nullcontext():
            assert_close(rows(table, keys), table[keys])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(16)))


def test_a_call_that_is_cut_short_leaves_no_kernel_aimed_at_its_tensors(driver, monkeypatch):
    cupy, module, x = sys.modules["cupy"], network(), normal(5, 16)
    usual, other, out = cupy.asarray(x), cupy.asarray(-x), cupy.empty(x.shape, x.dtype)
    for _ in range(2):
        module(usual, out=out)
    update = driver.cuGraphExecKernelNodeSetParams

    def interrupted(*arguments):
        update(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(driver, "cuGraphExecKernelNodeSetParams", interrupted)
        with pytest.raises(KeyboardInterrupt):
            module(other, out=out)
    assert_close(module(usual, out=out).get(), expected(x))


def in_a_fork(function):
    context = multiprocessing.get_context("fork")
    (child := context.Process(target=function)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_forked_child_is_refused_even_while_the_parent_is_in_a_call(driver, monkeypatch):
    modules, x = [network(), shifted()], normal(2, 16)
    modules[0](x)
    inside, resume, download = threading.Event(), threading.Event(), driver.cuMemcpyDtoHAsync

    def held(*arguments):
        inside.set()
        resume.wait()
        download(*arguments)

    def child():
        driver.calls.clear()
        for use in (lambda: modules[0](x), lambda: modules[1](x[0]), shifted):
            with pytest.raises(ts.UnsupportedError, match="forked after its parent had started"):
                use()
        modules.clear()
        gc.collect()
        assert not driver.calls

    monkeypatch.setattr(driver, "cuMemcpyDtoHAsync", held)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(modules[0], x)
        inside.wait()
        try:
            in_a_fork(child)
        finally:
            resume.set()
        assert_close(call.result(), expected(x))


def test_a_child_can_call_what_its_parent_only_compiled(driver):
    module, x = shifted("cuda:sm_90"), normal(5)
    assert not driver.calls
    in_a_fork(lambda: assert_close(module(x), x[::-1] + 1))


def test_a_fork_after_another_library_started_cuda_is_named(driver, monkeypatch):
    def refuse(_):
        raise DriverError("NOT_INITIALIZED")

    monkeypatch.setattr(driver, "cuInit", refuse)
    with pytest.raises(ts.UnsupportedError, match="forked after its parent had started"):
        shifted("cuda:sm_90")(normal(5))


@pytest.mark.parametrize("make", [network, lambda: network(shapes={"x": (2, 16)}), shifted])
def test_all_on_the_device_goes_with_its_module_and_waits_for_no_collection(driver, make):
    module = make()
    gc.disable()
    try:
        for _ in range(3):
            module(normal(2) if make is shifted else normal(2, 16))
        assert driver.allocations
        del module
        assert not driver.allocations
    finally:
        gc.enable()
    assert all(isinstance(left, list) for left in driver.objects.values()), "only functions stay"


def test_one_huge_call_does_not_hold_its_memory_for_ever(driver):
    module, keys = lookup(), np.array([2, 0], np.int32)
    for _ in range(10):
        module(np.zeros((1 << 20, 8), np.float32), keys)
    allocations = driver.calls["cuMemAlloc"]
    for seed in range(9):
        assert driver.calls["cuMemAlloc"] == allocations
        assert_close(module(normal(3, 8, seed=seed), keys), normal(3, 8, seed=seed)[keys])
    assert sum(map(len, driver.allocations.values())) < 1000


def test_running_out_of_memory(driver):
    X = ts.placeholder((ts.dim("n"),))
    outer = ts.compute((X.shape[0],) * 2, lambda i, j: X[i] * X[j])
    Y = ts.compute(X.shape, lambda i: outer[i, i])
    module = ts.compile([X, Y], schedule=ts.Schedule([Y]), target="cuda")
    with pytest.raises(MemoryError, match="cuMemAlloc"):
        module(normal(1 << 16))
    assert_close(module(normal(3)), normal(3) ** 2)


def test_memory_that_grows_is_freed_first(driver):
    module, driver.room = shifted(), 9000
    for size in (900, 1000):
        assert_close(module(normal(size)), normal(size)[::-1] + 1)


def reversed_rows(X):
    return ts.compute(X.shape, lambda i, j: X[i, X.shape[1] - 1 - j])


def row_sums(X):
    k = ts.reduce_axis(X.shape[1])
    return ts.compute(X.shape[:1], lambda i: ts.sum(X[i, k], k))


def product(X):
    k, W = ts.reduce_axis(X.shape[1]), ts.constant(np.eye(64, dtype=np.float16)[::-1].copy())
    return ts.compute(X.shape, lambda i, j: ts.sum(X[i, k] * W[k, j], k))


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("define", [reversed_rows, row_sums, product])
def test_offsets_past_32_bits(driver, monkeypatch, define, is_symbolic):
    """The simulator runs only the grid's last blocks, so the other pages are never touched."""
    rows, cupy = 2**26 + 3, sys.modules["cupy"]
    X = ts.placeholder((ts.dim("n") if is_symbolic else rows, 64), "float16")
    module = ts.compile([X, Y := define(X)], target="cuda")

    def untouched(*shape):
        memory = np.frombuffer(mmap.mmap(-1, 2 * math.prod(shape)), np.uint8)
        driver.lend(memory)
        return cupy.ndarray(memory.view(np.float16).reshape(shape), 0)

    def last_blocks(entry, blocks, _, *rest):
        ptx.run_blocks(entry, range(blocks - 4, blocks), *rest)

    monkeypatch.setattr(ptx, "launch", last_blocks)
    driver.room = 2**40
    x, y = untouched(rows, 64), untouched(*(rows, 64)[: len(Y.shape)])
    x.view[-3:] = last = np.arange(3 * 64).reshape(3, 64) % 23
    module(x, out=y)
    driver.cuCtxSynchronize()
    np.testing.assert_array_equal(y.view[-3:], last.sum(1) if define is row_sums else last[:, ::-1])
