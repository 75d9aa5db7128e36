"""Turns compiled code into kernels that this process can call."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.codegen.llvm.module import compile_module
from tensmith.codegen.llvm.support import compile_support_library
from tensmith.errors import UnsupportedError
from tensmith.loops.expr import Buffer
from tensmith.loops.interpreter import interpret
from tensmith.loops.sizes import signature_of
from tensmith.loops.stmt import Function
from tensmith.runtime.function import Kernel
from tensmith.runtime.linker import Support
from tensmith.runtime.native import NativeKernel, link
from tensmith.target import Target

_loading_support = threading.Lock()


def native_kernels(executable: abi.Executable) -> Sequence[Kernel]:
    """Code that cannot run here makes kernels that say so when they are called."""
    if obstacle := executable.machine.obstacle():
        return [Refused(obstacle)] * len(executable.signatures)
    assert executable.code is not None
    pools = [executable.weights[start:] for start in executable.weight_offsets]
    return _link(executable.code, executable.signatures, pools)


def run_once(
    function: Function, arrays: Mapping[Buffer, NDArray[Any]], threads: int, like: Target
) -> None:
    """Runs a function of fixed sizes on this machine, as near to the target `like` as it can."""
    target = Target() if like.machine.obstacle() else like
    code = compile_module([(function, ())], target)
    (kernel,) = _link(code, [signature_of(function)], [np.empty(0, np.uint8)])
    kernel.set_threads(threads)
    kernel.run([arrays[param] for param in function.params], {})


def _link(
    code: abi.NativeCode, signatures: Sequence[abi.Signature], pools: Sequence[NDArray[Any]]
) -> list[NativeKernel]:
    support = support_library()
    library = link(code, support)
    pairs = zip(signatures, pools, strict=True)
    return [NativeKernel(signature, code, library, support, pool) for signature, pool in pairs]


def support_library() -> Support:
    with _loading_support:
        return _support()


@cache
def _support() -> Support:
    return Support(compile_support_library())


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


@dataclass(frozen=True)
class Interpreted:
    function: Function

    @property
    def address(self) -> int:
        raise UnsupportedError("an interpreted function has no address")

    def set_threads(self, count: int) -> None:
        """The interpreter has one thread."""

    def run(self, arrays: list[NDArray[Any]], sizes: Mapping[str, int]) -> None:
        interpret(self.function, arrays, sizes)
