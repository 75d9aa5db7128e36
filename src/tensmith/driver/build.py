"""From `loops` functions to a module that can be called."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.codegen.llvm.module import compile_module
from tensmith.codegen.llvm.support import compile_support_library
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.loops.expr import Buffer
from tensmith.loops.interpreter import interpret
from tensmith.loops.passes.constants import Staged, hoist_constant_work
from tensmith.loops.passes.memory import place_in_sequence
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import Function
from tensmith.runtime import function as runtime
from tensmith.runtime.linker import Support
from tensmith.runtime.memory import constant_pool
from tensmith.runtime.module import ENTRY, Module
from tensmith.runtime.native import NativeKernel, link
from tensmith.runtime.threads import thread_count
from tensmith.target import Target, as_target

_loading_support = threading.Lock()


def build(
    *functions: Function,
    target: Target | str = "cpu",
    entry: str | None = None,
    threads: int | None = None,
) -> Module:
    """Compiles functions from `ts.lower` into one module. A lone function is its entry."""
    target, threads = as_target(target), thread_count(threads)
    if not functions or not all(isinstance(function, Function) for function in functions):
        raise ArgumentError("ts.build takes one or more functions from ts.lower")
    ordered = sorted(functions, key=lambda function: function.name)
    names = [function.name for function in ordered]
    if len({*names, ENTRY}) <= len(names):
        raise ArgumentError(f"function names must differ from each other and {ENTRY}, got {names}")
    if target.backend == "llvm" and (obstacle := target.machine.obstacle()):
        raise UnsupportedError(obstacle)
    signatures = [signature_of(function) for function in ordered]

    kernels: Sequence[runtime.Kernel]
    if target.backend == "interpreter":
        kernels, source = list(map(_Interpreted, ordered)), "\n\n".join(map(str, ordered))
    else:
        staged = list(map(hoist_constant_work, ordered))
        pools = [_make_constants(each, target, threads) for each in staged]
        kernels, source = _load([(each.main, each.resident) for each in staged], pools, target)
    if entry is None and len(names) == 1:
        entry = names[0]
    return Module(list(map(runtime.Function, signatures, kernels)), entry, source, threads)


def _load(
    entries: Sequence[tuple[Function, Sequence[Buffer]]],
    pools: Sequence[NDArray[Any]],
    target: Target,
) -> tuple[list[NativeKernel], str]:
    code = compile_module(entries, target)
    with _loading_support:
        support = _support()
    library = link(code, support)
    kernels = [
        NativeKernel(signature_of(function), code, library, support, pool)
        for (function, _), pool in zip(entries, pools, strict=True)
    ]
    return kernels, code.source


def _make_constants(staged: Staged, target: Target, threads: int) -> NDArray[Any]:
    """Copies in the constants that are read as they are, and runs the setup for the others."""
    layout = place_in_sequence(staged.resident)
    pool = constant_pool(layout.size.high)
    arrays = dict(staged.main.constants)
    for buffer, offset in layout.offsets.items():
        shape = [dim.high for dim in buffer.dims]
        view: NDArray[Any] = np.ndarray(shape, buffer.dtype.numpy, pool, offset.high)
        if buffer in arrays:
            view[...] = arrays[buffer]
        arrays[buffer] = view
    if staged.setup.outputs:
        (setup,), _ = _load([(staged.setup, ())], [constant_pool(0)], target)
        setup.set_threads(threads)
        setup.run([arrays[param] for param in staged.setup.params], {})
    return pool


@cache
def _support() -> Support:
    return Support(compile_support_library())


class _Interpreted:
    def __init__(self, function: Function) -> None:
        self.function = function

    @property
    def address(self) -> int:
        raise UnsupportedError("an interpreted function has no address")

    def set_threads(self, count: int) -> None:
        """The interpreter has one thread."""

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        interpret(self.function, arrays, sizes)
