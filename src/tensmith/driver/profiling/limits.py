"""Measures what the machine can do at best, with loops that do nothing else."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from tensmith import processors
from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.runtime.linker import Library
from tensmith.runtime.memory import constant_pool
from tensmith.target import CACHE_LINE, Target

# Enough independent sums to fill the pipelines, and few enough to fit sixteen registers.
_CHAINS = 12
_STEPS = 20_000_000
# A core keeps more reads in flight when it follows several streams.
_STREAMS = 8
_LEAST_READ = 256 << 20
_MOST_READ = 1 << 30


@dataclass(frozen=True)
class Limits:
    """Float32 operations a second; and bytes a second from memory and from the second cache."""

    peak: float
    memory_bandwidth: float
    cache_bandwidth: float


@cache
def measure_limits(target: Target, threads: int) -> Limits:
    largest_cache = max(processors.host_caches().values(), default=0)
    beyond_caches = min(max(4 * largest_cache, _LEAST_READ), _MOST_READ)
    return Limits(
        measure_peak(target, threads),
        measure_bandwidth(beyond_caches, threads),
        measure_bandwidth(threads * target.cache_bytes(2) // 2, threads),
    )


def measure_peak(target: Target, threads: int, repeats: int = 5) -> float:
    """The best of a few runs, in operations a second, counting a multiply-add as two."""
    lanes = target.vector_bytes // 4
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    lines = ["define void @spin(i64 %steps, ptr %data) {", "entry:"]
    lines += [f"%x = load {vector}, ptr %data, align 4"]
    lines += [f"%s{c} = load volatile {vector}, ptr %data, align 4" for c in chains]
    lines += ["br label %loop", "loop:", "%i = phi i64 [0, %entry], [%next, %loop]"]
    lines += [f"%a{c} = phi {vector} [%s{c}, %entry], [%b{c}, %loop]" for c in chains]
    lines += [
        f"%b{c} = call {vector} @llvm.fmuladd({vector} %a{c}, {vector} %x, {vector} %x)"
        for c in chains
    ]
    lines += ["%next = add i64 %i, 1", "%more = icmp ult i64 %next, %steps"]
    lines += ["br i1 %more, label %loop, label %done", "done:"]
    lines += [f"store volatile {vector} %b{c}, ptr %data, align 4" for c in chains]
    library = Library(compile_to_object("\n".join([*lines, "ret void", "}"]), target), ["spin"], {})
    spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(library["spin"])

    def run(_: int) -> None:
        spin(_STEPS, (ctypes.c_float * lanes)(*[0.3] * lanes))

    return 2 * lanes * _CHAINS * _STEPS * threads / _least_seconds(run, threads, repeats)


def measure_bandwidth(size: int, threads: int, repeats: int = 5) -> float:
    """The best of a few runs of a loop that only reads `size` bytes, in bytes a second."""
    length = max(size // (threads * _STREAMS * CACHE_LINE), 1) * CACHE_LINE
    passes = max(threads * _LEAST_READ // (2 * size), 1)
    lines = ["define void @read(ptr %p0) {", "entry:"]
    lines += [f"%p{s + 1} = getelementptr i8, ptr %p{s}, i64 {length}" for s in range(_STREAMS)]
    lines += ["br label %pass", "pass:", "%n = phi i64 [1, %entry], [%n1, %passed]"]
    lines += ["br label %loop", "loop:", "%i = phi i64 [0, %pass], [%next, %loop]"]
    for s in range(_STREAMS):
        lines += [f"%a{s} = getelementptr i8, ptr %p{s}, i64 %i"]
        lines += [f"%v{s} = load volatile <16 x float>, ptr %a{s}, align 64"]
    lines += [f"%next = add i64 %i, {CACHE_LINE}", f"%more = icmp ult i64 %next, {length}"]
    lines += ["br i1 %more, label %loop, label %passed", "passed:", "%n1 = add i64 %n, 1"]
    lines += [f"%again = icmp ult i64 %n, {passes}", "br i1 %again, label %pass, label %done"]
    source = "\n".join([*lines, "done:", "ret void", "}"])
    library = Library(compile_to_object(source, Target()), ["read"], {})
    read = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["read"])
    blocks = [constant_pool(length * _STREAMS) for _ in range(threads)]
    for block in blocks:
        block.fill(1)
    seconds = _least_seconds(lambda thread: read(blocks[thread].ctypes.data), threads, repeats)
    return passes * length * _STREAMS * threads / seconds


def _least_seconds(run: Callable[[int], None], threads: int, repeats: int) -> float:
    """By each thread's own clock, so that other programs do not lower a limit."""

    def timed(thread: int) -> float:
        start = time.thread_time()
        run(thread)
        return time.thread_time() - start

    turns = max(threads / len(os.sched_getaffinity(0)), 1)
    with ThreadPoolExecutor(threads) as pool:
        return turns * min(max(pool.map(timed, range(threads))) for _ in range(repeats))
