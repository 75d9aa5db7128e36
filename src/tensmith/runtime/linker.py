"""Links object code into this process."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from tensmith import abi

_METH_FASTCALL = 0x80


def address_of(function: abi.ExternalFunction) -> int:
    return ctypes.cast(function.pointer, ctypes.c_void_p).value or 0


class Library:
    """Linked code, which stays mapped for as long as this object lives."""

    def __init__(
        self, object_code: bytes, exports: Iterable[str], imports: Mapping[str, int]
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        # A JIT of its own, because a shared one keeps memory for every library that was dropped.
        self._tracker = builder.link(llvm.create_lljit_compiler(), "tensmith")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Support:
    """The support library. A process needs one, and never unloads it."""

    def __init__(self, object_code: bytes) -> None:
        own = (abi.RESET_POOL, abi.REPLACE_ARENA, abi.FREE, abi.CALL_FROM_PYTHON)
        exports = (*abi.MODULE_IMPORTS, *own, abi.CALL_ON_TEAM)
        self._library = library = Library(object_code, exports, {})
        self.imports = {name: library[name] for name in abi.MODULE_IMPORTS}
        pointer = ctypes.c_void_p
        self.replace_arena = ctypes.CFUNCTYPE(None, pointer, pointer)(library[abi.REPLACE_ARENA])
        self.free = ctypes.CFUNCTYPE(None, pointer)(library[abi.FREE])
        self._method = _MethodDefinition(
            b"run", library[abi.CALL_FROM_PYTHON], _METH_FASTCALL, None
        )
        on_team = (ctypes.POINTER(abi.Team), pointer, pointer, ctypes.c_int32)
        self.call_on_team = ctypes.CFUNCTYPE(ctypes.c_int32, *on_team)(library[abi.CALL_ON_TEAM])
        reset_pool = ctypes.CFUNCTYPE(None)(library[abi.RESET_POOL])
        reset_pool()
        os.register_at_fork(after_in_child=reset_pool)
        # The workers are still in this code when the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def python_function(self, words: bytes) -> Callable[..., Any]:
        """A built-in function that calls what `words` describes; see `abi.CALL_FROM_PYTHON`."""
        kinds = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        create = ctypes.PYFUNCTYPE(*kinds)(("PyCFunction_NewEx", ctypes.pythonapi))
        function: Callable[..., Any] = create(ctypes.addressof(self._method), words, None)
        return function
