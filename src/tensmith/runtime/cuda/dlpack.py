"""Borrows another library's tensor in device memory, through DLPack."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

from tensmith.errors import ArgumentError
from tensmith.runtime.cuda.kernel import Span

_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_BOOL_CODE = 6
# As streams are told to a producer: the legacy default one, and "do not synchronise".
_DEFAULT_STREAM, SAME_STREAM = 1, -1

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, slots=True)
class Borrowed:
    """`span` means something only if it `is_dense`."""

    span: Span
    shape: tuple[int, ...]
    dtype: str
    is_dense: bool


def borrow(value: Any, stream: int, name: str) -> Borrowed:
    """The producer makes `stream` wait for its own work. The capsule is left unconsumed, so it
    gives the tensor back itself when the span is dropped.
    """
    try:
        capsule = value.__dlpack__(stream=stream or _DEFAULT_STREAM)
        tensor = DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name}: cannot be read through DLPack: {error}") from error
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    count = math.prod(shape)
    is_dense = not (count and tensor.strides) or all(
        size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )
    kind = _TYPE_CODES.get(tensor.code, f"DLPack type {tensor.code} of size ")
    dtype = "bool" if tensor.code == _BOOL_CODE else f"{kind}{tensor.bits}"
    dtype += f"x{tensor.lanes}" * (tensor.lanes != 1)
    span = Span((tensor.data or 0) + tensor.byte_offset, count * tensor.bits // 8, capsule)
    return Borrowed(span, shape, dtype, is_dense)
