"""Keeps one engine in a process of its own, so that no two share threads, memory or libraries."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np

# Quicker calls are timed several at once, so that the clock's own cost does not count.
_SHORTEST_TIMED = 50e-6

_call = None


def _prepare(engine, workload, threads):
    global _call
    os.environ["TENSMITH_CACHE_MB"] = "0"
    _call = None
    start = time.perf_counter()
    _call = engine(workload, threads)
    result = np.array(_call())
    return result, time.perf_counter() - start


def _time(seconds):
    """The times of calls, after a warm-up a third as long."""
    call, repeats = _call, 1
    for length in (seconds / 3, seconds):
        times, end = [], time.perf_counter() + length
        while (start := time.perf_counter()) < end or not times:
            for _ in range(repeats):
                call()
            times.append((time.perf_counter() - start) / repeats)
        repeats = max(int(_SHORTEST_TIMED / min(times)), 1)
    return times


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@contextmanager
def suspended(workers):
    """Their threads would otherwise go on spinning, on the cores of the engine that is timed."""
    try:
        for worker in workers:
            os.kill(worker.pid, signal.SIGSTOP)
        yield
    finally:
        for worker in workers:
            os.kill(worker.pid, signal.SIGCONT)


def take_turns(workers, seconds):
    for worker in workers:
        with suspended([other for other in workers if other is not worker]):
            worker.time(seconds)


def relative_error(result, expected):
    """Engines may differ in the axes of size 1 that they keep."""
    if result.size != expected.size:
        return np.inf
    gap = result.reshape(expected.shape).astype(np.float64) - expected
    return np.linalg.norm(gap) / np.linalg.norm(expected)


class Worker:
    """`cold` is the seconds to the first `result`, counting the engine's imports."""

    def __init__(self, process, engine, workload, threads):
        self.name = engine.__name__
        self._process = process
        self.pid = process.submit(os.getpid).result()
        self.result, self.cold = process.submit(_prepare, engine, workload, threads).result()
        self.times = []

    def time(self, seconds):
        self.times += self._process.submit(_time, seconds).result()
