"""Runs the system's C compiler, which only the C back end and the linking of a `.so` need."""

from __future__ import annotations

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from tensmith.errors import UnsupportedError
from tensmith.target import Target

Command = tuple[str, ...]

_USUAL = ("cc", "gcc", "clang")
_TO_CALL = 'calling a module for the target "c"'
_USES_OPENMP = "#include <omp.h>\nint workers(void) { return omp_get_max_threads(); }\n"


def has_compiler() -> bool:
    return any(_installed(_USUAL))


def identity() -> tuple[Command, int]:
    """Differs when the compiler does."""
    command = _compiler(_USUAL, _TO_CALL)
    return command, Path(command[0]).stat().st_mtime_ns


def compile_library(source: str, flags: Sequence[str]) -> bytes:
    """With OpenMP if the compiler has it; without, parallel loops run on one thread."""
    command = _compiler(_USUAL, _TO_CALL)
    return _link((*command, *flags, *_openmp_flags(command)), "module.c", source.encode())


def link_library(object_code: bytes, target: Target) -> bytes:
    is_foreign = target.llvm_triple != Target().llvm_triple
    names = [f"{target.architecture}-linux-gnu-gcc"] if is_foreign else _USUAL
    command = _compiler(names, f"linking a .so for {target.llvm_triple} (a .o needs none)")
    # The library's threads outlive any call, so it must not be unloaded from under them.
    return _link((*command, "-pthread", "-Wl,-z,nodelete"), "module.o", object_code)


class SharedLibrary(dict[str, int]):
    """The addresses of `symbols`, for as long as this object lives. It sets `pointers`."""

    # OpenMP's threads outlive any call, so the first library to bring each runtime stays for good.
    _openmp_runtimes: ClassVar[dict[int, int]] = {}

    def __init__(self, library: bytes, symbols: Iterable[str], pointers: Mapping[str, int]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "module.so")
            path.write_bytes(library)
            try:
                loaded = ctypes.CDLL(str(path))
            except OSError as error:
                raise UnsupportedError(f"cannot load the compiled C: {error}") from error
        for name, address in pointers.items():
            ctypes.c_void_p.in_dll(loaded, name).value = address
        super().__init__({name: _address(loaded[name]) for name in symbols})
        runtime, handle = _address(getattr(loaded, "omp_get_thread_num", None)), loaded._handle
        if not runtime or self._openmp_runtimes.setdefault(runtime, handle) != handle:
            close = ctypes.CDLL(None).dlclose
            weakref.finalize(self, close, ctypes.c_void_p(handle)).atexit = False


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _installed(names: Sequence[str]) -> list[Command]:
    """CC, if it is set, stands in for them all."""
    commands = (
        [chosen] if (chosen := shlex.split(os.environ.get("CC", ""))) else [[x] for x in names]
    )
    return [(path, *rest) for name, *rest in commands if (path := shutil.which(name))]


def _compiler(names: Sequence[str], purpose: str) -> Command:
    if commands := _installed(names):
        return commands[0]
    tried = os.environ.get("CC") or ", ".join(names)
    raise UnsupportedError(f"{purpose} needs a C compiler, but found no {tried}; CC may name one")


@cache
def _openmp_flags(command: Command) -> Command:
    try:
        _link((*command, "-fopenmp"), "probe.c", _USES_OPENMP.encode())
    except UnsupportedError:
        return ()
    return ("-fopenmp",)


def _link(command: Command, name: str, content: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        arguments = [*command, "-fPIC", "-shared", name, "-o", "module.so", "-lm"]
        outcome = subprocess.run(arguments, cwd=folder, capture_output=True, errors="replace")
        if outcome.returncode:
            raise UnsupportedError(f"{shlex.join(arguments)} failed:\n{outcome.stderr[:4000]}")
        return Path(folder, "module.so").read_bytes()
