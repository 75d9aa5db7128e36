"""Turns compiled code into kernels that this process can call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.codegen.llvm.module import compile_module
from tensmith.codegen.llvm.support import compile_support_library
from tensmith.concurrency import cached_property, is_forked, process_lock
from tensmith.driver import keys
from tensmith.driver.notes import find_note, keep_note
from tensmith.errors import UnsupportedError
from tensmith.gpus import GPUS
from tensmith.loops.expr import Buffer
from tensmith.loops.interpreter import Machine, interpret
from tensmith.loops.passes.single_use import for_single_use
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import Function
from tensmith.runtime import toolchain
from tensmith.runtime.function import Kernel
from tensmith.runtime.linker import Support, address_of
from tensmith.runtime.native import NativeKernel, link
from tensmith.target import Target

_loading_support = process_lock()


def native_kernels(executable: abi.Executable) -> Sequence[Kernel]:
    """Code that cannot run here makes kernels that say so when they are called."""
    if obstacle := executable.machine.obstacle():
        return [Refused(obstacle)] * len(executable.signatures)
    code, signatures, c_source = executable.code, executable.signatures, executable.c_source
    assert isinstance(code, abi.NativeCode)
    pools = [executable.weights[start:] for start in executable.weight_offsets]
    if c_source is None:
        return _link(code, signatures, pools, {})
    lock = process_lock()

    @cache
    def link_once() -> Sequence[Kernel]:
        return _link(code, signatures, pools, _open(c_source))

    def load(number: int) -> Kernel:
        with lock():
            return link_once()[number]

    return [InC(partial(load, number)) for number in range(len(signatures))]


def shared_library(source: abi.CSource) -> bytes:
    """Runs the system's compiler, unless the cache has what it gave before."""
    if source.library is not None:
        return source.library
    compile = partial(toolchain.compile_library, source.text, source.flags)
    return _cached(compile, source.text, source.flags, toolchain.identity())


def _cached(compile: Callable[[], bytes], *inputs: object) -> bytes:
    key = keys.key_of(*inputs)
    code: bytes | None = find_note(key, bytes) if key else None
    if code is None:
        code = compile()
        if key:
            keep_note(key, code)
    return code


def _open(source: abi.CSource) -> toolchain.SharedLibrary:
    pointers = {symbol: address_of(function) for symbol, function in source.externals.items()}
    if abi.POLL_POINTER in source.symbols:
        pointers[abi.POLL_POINTER] = support_library().imports[abi.POLL]
    return toolchain.SharedLibrary(shared_library(source), source.symbols, pointers)


def run_once(
    function: Function, arrays: Mapping[Buffer, NDArray[Any]], threads: int, like: Target
) -> None:
    """Runs a function of fixed sizes on this machine, as near to the target `like` as it can."""
    target = Target() if like.machine.obstacle() else like.host
    code = compile_module([(for_single_use(function), ())], target)
    (kernel,) = _link(code, [signature_of(function)], [np.empty(0, np.uint8)], {})
    kernel.set_threads(threads)
    kernel.run([arrays[param] for param in function.params], {})


def _link(
    code: abi.NativeCode,
    signatures: Sequence[abi.Signature],
    pools: Sequence[NDArray[Any]],
    imports: Mapping[str, int],
) -> list[NativeKernel]:
    support = support_library()
    library = link(code, support, imports)
    pairs = zip(signatures, pools, strict=True)
    return [NativeKernel(signature, code, library, support, pool) for signature, pool in pairs]


def support_library() -> Support:
    with _loading_support():
        return _support()


@cache
def _support() -> Support:
    return Support(_cached(compile_support_library, "support", Target(), object.__basicsize__))


class InC:
    """A kernel that is compiled when it is first needed."""

    def __init__(self, load: Callable[[], Kernel]) -> None:
        self._load = load
        self._threads = 1

    @property
    def address(self) -> int:
        return self._ready().address

    def set_threads(self, count: int) -> None:
        self._threads = count
        if "_kernel" in vars(self):
            self._ready()

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        self._ready().run(arrays, sizes)

    @cached_property
    def _kernel(self) -> Kernel:
        return self._load()

    def _ready(self) -> Kernel:
        # In the child of a fork, OpenMP would wait for threads that are gone.
        self._kernel.set_threads(1 if is_forked() else self._threads)
        return self._kernel


@dataclass(frozen=True)
class Refused:
    obstacle: str

    @property
    def address(self) -> int:
        raise UnsupportedError(f"{self.obstacle}; the module can still be saved or exported")

    def set_threads(self, count: int) -> None:
        """It never runs."""

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        raise UnsupportedError(f"{self.obstacle}; the module can still be saved or exported")


def interpreted(function: Function, gpu: str | None) -> Kernel:
    if gpu is None:
        return Interpreted(function, Machine)
    from tensmith.loops.gpu import interpreter, launches  # noqa: PLC0415 (seldom needed)

    return Interpreted(launches.with_launches(function, GPUS[gpu]), interpreter.GpuMachine)


@dataclass(frozen=True)
class Interpreted:
    function: Function
    machine: type[Machine]

    @property
    def address(self) -> int:
        raise UnsupportedError("an interpreted function has no address")

    def set_threads(self, count: int) -> None:
        """The interpreter has one thread."""

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        interpret(self.function, arrays, sizes, self.machine)
