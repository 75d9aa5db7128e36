"""Writes a module for programs that have no Python: its code, a header and the weights."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensmith import abi
from tensmith.codegen.c.module import emit_module
from tensmith.codegen.interface import Interface, header, interface_of
from tensmith.codegen.llvm.standalone import compile_standalone
from tensmith.codegen.unit import plain_name
from tensmith.driver.records import check_named
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.loops.passes.constants import Staged
from tensmith.runtime import archive
from tensmith.runtime.toolchain import link_library
from tensmith.target import Target

_SUFFIXES = (".so", ".o", ".obj", ".c")
# The generated code's own names start with ts_ and tensmith_.
_PREFIX = re.compile(r"(?!(?i:ts|tensmith)(_|\Z))[A-Za-z][A-Za-z0-9_]*")
_WEIGHTS_BYTES = re.compile(rb"_WEIGHTS_BYTES \(\(size_t\) ?(\d{1,20})u\)")


def export(
    executable: abi.Executable, stages: Sequence[Staged], path: Path, prefix: str | None
) -> None:
    """Whatever the module's back end, a `.c` comes from the C one, and the others from LLVM."""
    if path.suffix not in _SUFFIXES:
        raise ArgumentError(f"export writes {', '.join(_SUFFIXES)}; got {path.name!r}")
    if executable.code is None:
        raise UnsupportedError("a module for the interpreter cannot be exported")
    if isinstance(executable.code, abi.DeviceCode):
        raise UnsupportedError("a module for a GPU cannot be exported; it can be saved")
    if executable.states:
        raise UnsupportedError(
            "a module with state cannot be exported: compile it without state=, and let the C "
            "program feed the outputs back"
        )
    target = executable.machine.target("llvm")
    if path.suffix == ".so" and target.system != "linux":
        raise UnsupportedError(f"a .so is for Linux; for {target.system}, export a .o or a .c")
    for function in (executable.c_source or executable.code).externals.values():
        check_named(function)

    entries = [(staged.main, staged.resident) for staged in stages]
    interface = interface_of(entries, _prefix(path, prefix), executable.entry)
    if len(entries) == 1:
        interface = replace(interface, functions=())
    weights, declarations = path.with_suffix(".weights"), path.with_suffix(".h")
    if foreign := _foreign(weights, declarations, executable.weights):
        raise ArgumentError(
            f"{foreign} exists, and nothing shows that an export wrote it; remove it, or export "
            "under another name"
        )
    code = _code(interface, target, path.suffix)
    archive.write(weights, [executable.weights])
    archive.write(declarations, [archive.as_bytes(header(interface).encode())])
    archive.write(path, [archive.as_bytes(code)])


def _foreign(weights: Path, declarations: Path, new: archive.Bytes) -> Path | None:
    """A model's own external data is often called so. Our header gives its weights' size."""
    text = declarations.read_bytes() if declarations.is_file() else b""
    stated = _WEIGHTS_BYTES.search(text)
    if text and not stated:
        return declarations
    if not weights.is_file() or (stated and int(stated[1]) == weights.stat().st_size):
        return None
    return None if np.array_equal(archive.mapped(weights), new) else weights


def _code(interface: Interface, target: Target, suffix: str) -> bytes:
    if suffix == ".c":
        return emit_module(interface, target, linked=True).text.encode()
    object_code = compile_standalone(interface, target).object_code
    return link_library(object_code, target) if suffix == ".so" else object_code


def _prefix(path: Path, chosen: str | None) -> str:
    if chosen is None:
        name = plain_name(path.stem).strip("_")
        return name if _PREFIX.fullmatch(name) else f"model_{name}".rstrip("_")
    if not (isinstance(chosen, str) and _PREFIX.fullmatch(chosen)):
        raise ArgumentError(
            f"prefix= takes a name that C allows, starting with a letter but not with ts_ or "
            f"tensmith_; got {chosen!r}"
        )
    return chosen
