"""Links object code into this process."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tensmith import abi
from tensmith.concurrency import away_from_signals
from tensmith.runtime.numpy_api import NumpyApi, python_api

_METH_FASTCALL = 0x80
_METH_VARARGS_AND_KEYWORDS = 0x3


def address_of(function: abi.ExternalFunction) -> int:
    return ctypes.cast(function.pointer, ctypes.c_void_p).value or 0


class Library:
    """Linked code, which stays mapped for as long as this object lives."""

    def __init__(
        self, object_code: bytes, exports: Iterable[str], *imports: Mapping[str, int]
    ) -> None:
        # They may own the code that they point to.
        self._imports = imports
        self._tracker = away_from_signals(lambda: _link(object_code, exports, imports))

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


def _link(object_code: bytes, exports: Iterable[str], imports: Iterable[Mapping[str, int]]) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for addresses in imports:
        for name, address in addresses.items():
            builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    # A JIT of its own, because a shared one keeps memory for every library that was dropped.
    # The older linker maps code and data apart, and aborts if they land over 2 GB from each other.
    return builder.link(llvm.create_lljit_compiler(use_jit_link=True), "tensmith")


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
        own = (abi.RESET, abi.AFTER_FORK, abi.REPLACE_ARENA, abi.FREE, abi.CALL_FROM_PYTHON)
        for_routes = (abi.FOLLOW_ROUTES, abi.RECYCLER, *map(abi.route_step, abi.ROUTE_STEPS))
        exports = (*abi.MODULE_IMPORTS, *own, abi.CALL_ON_TEAM, *for_routes)
        self._library = library = Library(object_code, exports)
        self.imports = {name: library[name] for name in abi.MODULE_IMPORTS}
        pointer = ctypes.c_void_p
        self.replace_arena = ctypes.CFUNCTYPE(None, pointer, pointer)(library[abi.REPLACE_ARENA])
        self.free = ctypes.CFUNCTYPE(None, pointer)(library[abi.FREE])
        self._method = _MethodDefinition(
            b"run", library[abi.CALL_FROM_PYTHON], _METH_FASTCALL, None
        )
        self._follow = _MethodDefinition(
            b"call", library[abi.FOLLOW_ROUTES], _METH_VARARGS_AND_KEYWORDS, None
        )
        self.route_steps = {name: library[abi.route_step(name)] for name in abi.ROUTE_STEPS}
        self.numpy = NumpyApi(library[abi.RECYCLER])
        on_team = (ctypes.POINTER(abi.Team), pointer, pointer, ctypes.c_int32)
        self.call_on_team = ctypes.CFUNCTYPE(ctypes.c_int32, *on_team)(library[abi.CALL_ON_TEAM])
        reset = ctypes.PYFUNCTYPE(None, ctypes.c_ulong)(library[abi.RESET])
        reset(threading.main_thread().ident)
        # The workers are still in this code when the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _run_in_children(library[abi.AFTER_FORK])

    def python_function(self, words: bytes) -> Callable[..., Any]:
        """A built-in function that calls what `words` describes; see `abi.CALL_FROM_PYTHON`."""
        return _built_in(self._method, words)

    def router(self, holder: list[Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """A built-in function that follows the routes in `holder`; see `abi.FOLLOW_ROUTES`."""
        return _built_in(self._follow, (holder, otherwise, {}, np.ndarray))


def _run_in_children(address: int) -> None:
    """Python's own hooks run after it has freed other threads' results, and not if C forks."""
    libc = ctypes.CDLL(None)
    # In glibc, pthread_atfork is a static wrapper round this.
    register = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
    register(None, None, ctypes.c_void_p(address), None)


def _built_in(method: _MethodDefinition, own: object) -> Callable[..., Any]:
    kinds = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    create = python_api("PyCFunction_NewEx", *kinds)
    function: Callable[..., Any] = create(ctypes.addressof(method), own, None)
    return function
