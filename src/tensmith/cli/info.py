"""`tensmith info` and `tensmith demo`."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import llvmlite.binding as llvm
import typer

from tensmith import gpus, processors
from tensmith.cli import options
from tensmith.cli.console import print_table, working
from tensmith.driver import wins
from tensmith.driver.profiling import units
from tensmith.driver.profiling.limits import measure_limits
from tensmith.errors import UnsupportedError
from tensmith.runtime import cache, toolchain
from tensmith.runtime.threads import thread_count
from tensmith.target import Target


def demo(
    target: options.TargetName = None,
    precision: options.PrecisionName = None,
    threads: options.Threads = None,
) -> None:
    """Compile a small transformer, and race it against NumPy.

    The result is checked first. Its weights are random, so nothing is downloaded. NumPy keeps its
    own threads and precision.
    """
    from tensmith import demo  # noqa: PLC0415 (it loads onnx)

    demo.main(options.parse_target(target or "cpu"), precision or "float32", threads)


def info(
    measure: Annotated[
        bool, typer.Option("--measure", help="Also measure the peak and the bandwidths.")
    ] = False,
    target: options.TargetName = None,
    threads: options.Threads = None,
) -> None:
    """Show the processor, its instructions, the threads and the cache.

    \b
      tensmith info --measure
      tensmith info --target x86-64-v3
    """
    chosen, count = options.parse_target(target or "cpu"), thread_count(threads)
    rows = [("version", version()), *_machine(chosen.host), ("GPU", _gpu(chosen))]
    rows += [("threads", f"{count}, of {os.cpu_count()} logical cores"), *_storage(chosen)]
    rows += [
        ("C compiler", " ".join(toolchain.identity()[0]) if toolchain.has_compiler() else "none")
    ]
    if measure:
        if obstacle := chosen.machine.obstacle():
            raise UnsupportedError(f"the target cannot be measured here: {obstacle}")
        with working("Measuring", is_timed=True):
            limits = measure_limits(chosen.host, count)
        rows += [
            ("float32 peak", units.rate(limits.peak, "op")),
            ("from memory", units.rate(limits.memory_bandwidth, "B")),
            ("from level 2", units.rate(limits.cache_bandwidth, "B")),
        ]
    print_table(rows)


def version() -> str:
    own, llvm_version = importlib.metadata.version("tensmith"), llvm.llvm_version_info
    others = f"LLVM {'.'.join(map(str, llvm_version))}, Python {platform.python_version()}"
    return f"Tensmith {own} ({others})"


def _machine(target: Target) -> Iterator[tuple[str, str]]:
    is_here = target.machine == Target().machine
    yield (
        "processor",
        f"{_brand() if is_here else ''} {target.llvm_cpu} {target.llvm_triple}".strip(),
    )
    for number, line in enumerate(textwrap.wrap(" ".join(sorted(target.instructions)), 80)):
        yield "" if number else "instructions", line
    yield "vectors", f"{target.vector_registers} registers of {8 * target.vector_bytes} bits"
    caches = {1: target.cache_bytes(1), 2: target.cache_bytes(2)}
    caches |= processors.host_caches() if is_here else {}
    yield "data caches", ", ".join(f"level {n} {units.size(x)}" for n, x in sorted(caches.items()))


def _gpu(target: Target) -> str:
    try:
        return target.gpu or gpus.found_architecture()
    except UnsupportedError as error:
        return str(error).partition(";")[0].partition(': "')[0]


def _brand() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return f"{found[1]}:"
    return ""


def _storage(target: Target) -> Iterator[tuple[str, str]]:
    root = cache.root()
    if not (root and cache.limit()):
        yield "cache", "off"
        return
    sizes = [file.stat().st_size for file in root.glob("modules/*")]
    used = f"{units.size(sum(sizes))} of {units.size(cache.limit())}"
    yield "cache", f"{root}: {len(sizes)} entries, {used}"
    count = len(wins.stored_wins(target))
    yield "tuned kernels", f"{count}, in {wins.folder_for(target)}" if count else "none"
