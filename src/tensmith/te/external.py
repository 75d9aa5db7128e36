"""Calls from kernels to C functions."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensmith.abi import ExternalFunction
from tensmith.dtypes import DTypeLike, as_dtype
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.loops.expr import TRUE, ExternalCall
from tensmith.te.value import Value, ValueLike, as_value, convert


def external(
    function: Any, result: DTypeLike, parameters: Sequence[DTypeLike]
) -> Callable[..., Value]:
    """Makes a C function on numbers callable in kernels: a ctypes function, or a loaded one's name.

    It must be safe to call from any thread, in any order, and more than once for an element.
    """
    declared = declare(function, result, parameters)

    def call(*arguments: ValueLike) -> Value:
        if len(arguments) != len(parameters):
            takes = f"{declared.name} takes {len(parameters)} arguments"
            raise ArgumentError(f"{takes}, got {len(arguments)}")
        args = map(convert, map(as_value, arguments), declared.parameters)
        return Value(ExternalCall(declared, (*args, TRUE)))

    return call


def declare(function: Any, result: DTypeLike, parameters: Sequence[DTypeLike]) -> ExternalFunction:
    dtypes = [as_dtype(dtype) for dtype in (result, *parameters)]
    if any(dtype.is_half for dtype in dtypes):
        raise UnsupportedError("a C function cannot take or return float16 or bfloat16")
    name = function if isinstance(function, str) else getattr(function, "__name__", "external")
    found = getattr(ctypes.CDLL(None), name, None) if isinstance(function, str) else function
    if not isinstance(found, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise ArgumentError(
            f"{function!r} is neither a ctypes function nor the name of a loaded one"
        )
    prototype = ctypes.CFUNCTYPE(*(np.ctypeslib.as_ctypes_type(dtype.numpy) for dtype in dtypes))
    return ExternalFunction(name, ctypes.cast(found, prototype), dtypes[0], tuple(dtypes[1:]))
