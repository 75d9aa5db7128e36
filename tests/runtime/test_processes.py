"""Forks, spawned children, limits on the cores, idleness, and the interpreter's exit."""

import ctypes
import faulthandler
import itertools
import multiprocessing
import os
import subprocess
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import ffi

import tensmith as ts
from support import assert_close, normal
from support.kernels import counting, matmul
from support.models import Model
from support.processes import PATIENCE, alone, start, thread_ids, wait_until
from tensmith.runtime import threads

A, B = normal(300, 200), normal(200, 150)


def product(**options):
    return ts.compile(matmul(ts.dim("n"), 200, 150), **options)


def keep_doing(*actions):
    def repeat(action):
        for number in itertools.count():
            action(number)

    for action in actions:
        threading.Thread(target=repeat, args=[action], daemon=True).start()


def passes_in_a_fork(check):
    def in_time():
        faulthandler.dump_traceback_later(PATIENCE / 3, exit=True)
        check()

    child = multiprocessing.get_context("fork").Process(target=in_time)
    child.start()
    child.join()
    return child.exitcode == 0


def running_sum():
    m = Model()
    total = m.Add(m.input("total", [500, 500]), m.input("x", [500, 500]))
    return ts.compile(m.finish(m.Neg(total), total), state={"total": total})


@alone
def test_a_child_works_whatever_its_parents_threads_were_doing_at_the_fork():
    warnings.filterwarnings("ignore", ".*(multi-threaded|has been compiled)")
    module, summing, double = product(threads=3), running_sum(), ts.jit(lambda x: x * 2)
    want, ones = module(A, B), np.ones((500, 500), "f")
    keep_doing(
        lambda _: module(A, B),
        lambda _: summing(ones),
        lambda number: double(np.ones([1] * (number % 30), "fdil"[number // 30 % 4])),
        lambda number: ts.compile(matmul(number + 1, 9, 9)),
    )

    def check():
        before = thread_ids()
        np.testing.assert_array_equal(module(A, B), want)
        assert len(thread_ids() - before) == 2
        summing.reset()
        np.testing.assert_array_equal(summing(ones), -ones)
        np.testing.assert_array_equal(double(np.ones(3, "b")), [2, 2, 2])
        assert_close(ts.compile(matmul(300, 200, 150))(A, B), want)

    assert all(passes_in_a_fork(check) for _ in range(6))


@alone
def test_a_child_starts_workers_even_if_a_server_in_c_forked_it():
    module = product(threads=3)
    want = module(A, B)
    if not (child := ctypes.PyDLL(None).fork()):
        os._exit(len(thread_ids()) if np.array_equal(module(A, B), want) else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


@alone
def test_a_child_of_a_fork_runs_c_without_its_parents_openmp_threads():
    module = product(target="c", threads=2)
    want = module(A, B)
    assert passes_in_a_fork(lambda: np.testing.assert_array_equal(module(A, B), want))


def test_a_module_goes_to_a_spawned_child():
    module = product()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        np.testing.assert_array_equal(child.submit(module, A, B).result(), module(A, B))


@alone
def test_the_thread_count_follows_the_affinity():
    os.environ.pop("TENSMITH_NUM_THREADS", None)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    module, before = product(), thread_ids()
    module(A, B)
    assert (module.threads, thread_ids() - before) == (1, set())


V1 = "4:memory:/box\n2:cpu,cpuacct:/box/job\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/a:b/c\n", {"a:b/cpu.max": "200000 50000\n", "a:b/c/cpu.max": "max 100000\n"}, 4),
        ("0::/a\n", {"a/cpu.max": "200000 100000\n", "other/cpu.max": "1000 100000\n"}, 2),
        (V1, {"cpu/box/cpu.cfs_quota_us": "500000\n", "cpu/box/cpu.cfs_period_us": "100000\n"}, 5),
        (V1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
        ("", {}, 16),
    ],
)
def test_the_thread_count_follows_the_quota(groups, files, count, tmp_path, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(threads, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.delenv("TENSMITH_NUM_THREADS", raising=False)
    assert ts.compile(matmul(2, 2, 2)).threads == count


def activity(ids):
    """Whether each thread sleeps, and how often it has been switched out."""
    lines = [x for id in ids for x in Path(f"/proc/self/task/{id}/status").read_text().splitlines()]
    return [line.split()[1] for line in lines if "State:" in line or "ctxt_switches" in line]


def seconds_used(ids):
    """This is how Linux numbers each thread's clock."""
    return np.array([time.clock_gettime(~int(id) << 3 | 6) for id in ids])


@alone
def test_workers_sleep_soundly_when_idle_or_unwanted():
    module, before = product(threads=4), thread_ids()
    module(A, B)
    workers = sorted(thread_ids() - before, key=int)
    assert len(workers) == 3
    wait_until(lambda: activity(workers)[::3] == ["S"] * 3)
    asleep = activity(workers)
    time.sleep(0.2)
    assert activity(workers) == asleep
    module.threads = 2
    keep_doing(lambda _: module(A, B))
    used = seconds_used(workers)
    wait_until(lambda: (seconds_used(workers) - used)[0] > 0.2)
    assert (seconds_used(workers) - used)[1:].max() < 0.05


@pytest.mark.parametrize("work", ["calling", "looping", "compiling"])
@alone
def test_the_interpreter_exits_cleanly_while_daemon_threads_are(work):
    from tensmith.codegen.llvm.support import compile_support_library

    module, count = product(threads=3), counting()
    count(A, np.array(1))
    action = {
        "calling": lambda _: module(A, B),
        "looping": lambda _: count(A, np.array(2**62)),
        # Nearly all of this is inside LLVM.
        "compiling": lambda _: compile_support_library(),
    }[work]
    keep_doing(action, action)
    time.sleep(0.3)


def exit_during_a_call_of_llvm():
    inside = threading.Event()

    def call(_):
        with ffi.lib._lock:
            inside.set()
            time.sleep(1)
            print("returned", flush=True)
        threading.Event().wait()

    keep_doing(call)
    inside.wait()


def test_the_exit_waits_for_a_thread_that_is_inside_llvm():
    process = start(exit_during_a_call_of_llvm, stdout=subprocess.PIPE)
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == ("returned\n", 0)
