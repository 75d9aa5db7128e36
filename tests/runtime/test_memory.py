"""What calls and modules leave behind, and allocations that fail."""

import contextlib
import ctypes
import gc
import mmap
import os
import pickle
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.kernels import matmul
from support.models import Model
from support.processes import alone, resident_bytes, thread_ids, wait_until

MB = 1 << 20


def sums_of_copies():
    """Its working memory, `copies` times the input's size, depends on data."""
    m = Model()
    x = m.Tile(m.input("x", ["n"]), m.input("copies", [1], "int64"))
    return ts.compile(m.finish(m.ReduceMax(m.CumSum(x, np.array(0)), keepdims=0)))


def sum_of_a_square():
    """Its arena holds n * n elements."""
    n = ts.dim("n")
    X, j, k = ts.placeholder((n,), name="X"), ts.reduce_axis(n), ts.reduce_axis(n)
    square = ts.compute((n, n), lambda a, b: X[a] * X[b])
    largest = ts.compute((), lambda: ts.max(square[j, k], (j, k)))
    return ts.compile([X, largest], schedule=ts.Schedule([largest]))


def huge_and_small(kind):
    """A call that takes 144 MB times the square of its scale, and a check of a small one."""
    one = np.ones(1, "f")
    if kind == "arena":
        module = sum_of_a_square()
        return lambda scale: module(np.ones(6000 * scale, "f")), lambda: module(2 * one) == 4
    if kind == "growable":
        module = sums_of_copies()
        huge = lambda scale: module(0 * one, np.array([(6000 * scale) ** 2]))  # noqa: E731
        return huge, lambda: module(one, np.array([4])) == 4
    module = ts.jit(lambda x: np.outer(x, x))
    return lambda scale: module(np.ones(6000 * scale, "f")), lambda: module(2 * one) == 4


@pytest.mark.parametrize("kind", ["arena", "growable", "result"])
@alone
def test_a_huge_calls_memory_serves_the_next_and_then_goes_back(kind):
    huge, small = huge_and_small(kind)
    assert small()
    before = resident_bytes()
    huge(1)
    workers = thread_ids()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    huge(1)
    assert resident_bytes() > before + 100 * MB
    # Fresh memory would take 72 even on huge pages.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 60
    # Small calls that go on must not keep it alive.
    wait_until(lambda: small() and resident_bytes() < before + 50 * MB)
    wait_until(lambda: thread_ids() < workers)


@contextlib.contextmanager
def room_for(size):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + size, usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, usual)


@alone
def test_a_failed_allocation_is_a_memory_error_and_the_module_goes_on():
    for huge, small in map(huge_and_small, ["arena", "growable", "result"]):
        for _ in range(3):
            assert small()
            with room_for(200 * MB), pytest.raises(MemoryError):
                huge(3)
    m = Model()
    model = m.finish(m.Tile(m.input("x", ["n"]), m.input("copies", [1], "int64")))
    for module in (ts.compile(model, target=x) for x in ("cpu", "c", "interpreter")):
        for _ in range(3):
            assert module(np.ones(2, "f"), np.array([3])).tolist() == [1] * 6
            with room_for(200 * MB), pytest.raises(MemoryError):
                module(np.ones(2, "f"), np.array([1 << 30]))
    X, weights = ts.placeholder((), name="X"), ts.constant(np.zeros(100 * MB, "f"))
    with room_for(200 * MB), pytest.raises(MemoryError):
        ts.compile([X, ts.compute(weights.shape, lambda i: weights[i] + X[()])])


@alone
def test_memory_that_is_only_kept_makes_way_for_a_call():
    module = sum_of_a_square()
    module(np.ones(8000, "f"))
    # The second needs 262 MB; and once an allocation has failed, glibc reserves 64 MB more.
    with room_for(200 * MB):
        assert module(np.ones(8300, "f")) == 1


@alone
def test_memory_that_is_only_kept_makes_way_for_a_result_whose_size_comes_from_data():
    m = Model()
    tile = ts.compile(m.finish(m.Tile(m.input("x", [1]), m.input("copies", [1], "int64"))))
    module = sum_of_a_square()
    module(np.ones(8000, "f"))
    with room_for(80 * MB):
        assert tile(np.ones(1, "f"), np.array([25 * MB])).shape == (25 * MB,)


@alone
def test_calls_and_compiles_go_on_alone_if_no_thread_can_be_started():
    module, a = ts.compile(matmul(200, 200, 200), threads=8), normal(200, 200)
    want, before = a @ a, thread_ids()
    libc, settings = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_attr_init(settings)
    libc.pthread_attr_setstacksize(settings, ctypes.c_size_t(1 << 60))
    libc.pthread_setattr_default_np(settings)
    assert_close(module(a, a), want)
    assert_close(ts.compile(matmul(200, 200, 200))(a, a), want)
    assert not thread_ids() - before


class _Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def holdings():
    gc.collect()
    ask = ctypes.CDLL(None).mallinfo2
    # Of its ten counts, these two are the bytes in use: mapped, and on the heap.
    ask.restype = _Heap
    code = [line for line in Path("/proc/self/maps").read_text().splitlines() if "r-xp" in line]
    counts = (len(gc.get_objects()), len(os.listdir("/proc/self/fd")), len(code))
    return np.array([*counts, ask().counts[4] + ask().counts[7]])


def left_behind(action, times):
    """Objects, descriptors, mappings of code and bytes of heap, for each time."""
    for number in range(-max(times // 4, 3), 0):
        action(number)
    before = holdings()
    for number in range(times):
        action(number)
    return (holdings() - before) / times


@alone
def test_calls_leave_nothing_behind():
    m = Model()
    x = m.Gather(normal(9, 3000), m.input("ids", ["n"], "int64"))
    module = ts.compile(m.finish(x, m.NonZero(m.ReduceMax(x, np.array([1])))))
    ids = np.arange(8)

    def call(_):
        module(ids), module(ids=ids[::2]), module(ids.astype(">i8"))
        for bad in (ids + 5, ids * 1.0):
            with contextlib.suppress(ts.BoundsError, ts.ArgumentError):
                module(bad)

    assert (left_behind(call, 2000) < [0.01, 0.001, 0.001, 4]).all()


@alone
def test_a_dropped_module_gives_up_its_own_arena():
    saved = pickle.dumps(sum_of_a_square())

    def use(_):
        assert pickle.loads(saved)(np.ones(400, "f")) == 1
        gc.collect()

    assert left_behind(use, 8)[3] < 100_000


@pytest.mark.parametrize("target", ["cpu", "c"])
@alone
def test_dropped_modules_leave_nothing_behind(target):
    def use(number):
        m = Model()
        model = m.finish(m.Add(m.input("x", ["n", 1]), np.full(50_000, number, "f")))
        module = ts.compile(model, target=target)
        with tempfile.TemporaryDirectory() as folder:
            module.save(f"{folder}/saved.tsm")
            for each in (
                module,
                ts.load(f"{folder}/saved.tsm"),
                pickle.loads(pickle.dumps(module)),
            ):
                assert all((each(np.ones((2, 1), "f")) == 1 + number).all() for _ in range(3))

    # llvmlite loses 1.5 KB for each run of its passes.
    leaks = left_behind(use, 8 if target == "c" else 24)
    assert (leaks < [5, 0.01, 0.2, 16_000]).all(), leaks


@alone
def test_a_module_loads_however_far_apart_the_gaps_in_the_address_space_are():
    """Its code reaches its tables with offsets of 32 bits, so they must be mapped together."""
    X = ts.placeholder((99,), name="X")
    saved = pickle.dumps(ts.compile([X, ts.compute((99,), lambda i: ts.exp(X[i]))]))
    libc, page, apart, x = ctypes.CDLL(None), mmap.PAGESIZE, 3 << 30, normal(99)
    libc.mmap.restype, word = ctypes.c_size_t, ctypes.c_size_t

    def reserve(size):
        return libc.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, word(0))

    start, modules = reserve(9 * apart), []
    # Every gap above it is filled, and then it gets gaps of its own.
    while reserve(page) > start:
        pass
    for number in range(1, 9):
        libc.munmap(word(start + number * apart), word((1 + number // 4) * page))
    for _ in range(3):
        modules.append(pickle.loads(saved))
        assert_close(modules[-1](x), np.exp(x))
