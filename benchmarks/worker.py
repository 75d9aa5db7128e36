"""Keeps one engine in a process of its own, so that no two share threads, memory or libraries."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

_call = None


def _prepare(engine, workload, threads):
    global _call
    os.environ["TENSMITH_CACHE_MB"] = "0"
    start = time.perf_counter()
    _call = engine(workload, threads)
    result = np.array(_call())
    return result, time.perf_counter() - start


def _time(seconds):
    """The times of calls, after a warm-up a third as long."""
    for length in (seconds / 3, seconds):
        times, end = [], time.perf_counter() + length
        while (start := time.perf_counter()) < end:
            _call()
            times.append(time.perf_counter() - start)
    return times


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Worker:
    """`cold` is the seconds to the first `result`, counting the engine's imports."""

    def __init__(self, process, engine, workload, threads):
        self.name = engine.__name__.removesuffix("_matmul")
        self._process = process
        self.result, self.cold = process.submit(_prepare, engine, workload, threads).result()
        self.times = []

    def time(self, seconds):
        self.times += self._process.submit(_time, seconds).result()
