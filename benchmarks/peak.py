"""Measures the machine's float32 multiply-add peak, with a loop that does nothing else."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.runtime.linker import Library

# Enough independent sums to fill the pipelines, and few enough to fit sixteen registers.
CHAINS = 12
STEPS = 20_000_000


def _source(lanes):
    vector = f"<{lanes} x float>"
    lines = ["define void @spin(i64 %steps, ptr %data) {", "entry:"]
    lines += [f"%x = load {vector}, ptr %data, align 4"]
    lines += [f"%s{c} = load volatile {vector}, ptr %data, align 4" for c in range(CHAINS)]
    lines += ["br label %loop", "loop:", "%i = phi i64 [0, %entry], [%next, %loop]"]
    lines += [f"%a{c} = phi {vector} [%s{c}, %entry], [%b{c}, %loop]" for c in range(CHAINS)]
    lines += [
        f"%b{c} = call {vector} @llvm.fmuladd({vector} %a{c}, {vector} %x, {vector} %x)"
        for c in range(CHAINS)
    ]
    lines += ["%next = add i64 %i, 1", "%more = icmp ult i64 %next, %steps"]
    lines += ["br i1 %more, label %loop, label %done", "done:"]
    lines += [f"store volatile {vector} %b{c}, ptr %data, align 4" for c in range(CHAINS)]
    return "\n".join([*lines, "ret void", "}"])


def measure_peak(target, threads, repeats=3):
    """The best of a few runs, in operations a second, counting a multiply-add as two."""
    lanes = target.vector_bytes // 4
    library = Library(compile_to_object(_source(lanes), target), ["spin"], {})
    spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(library["spin"])

    def run(_):
        spin(STEPS, (ctypes.c_float * lanes)(*[0.3] * lanes))

    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(repeats):
            start = time.perf_counter()
            list(pool.map(run, range(threads)))
            times.append(time.perf_counter() - start)
    return 2 * lanes * CHAINS * STEPS * threads / min(times)
