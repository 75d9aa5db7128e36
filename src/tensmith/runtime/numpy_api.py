"""The few functions of NumPy's C interface that native calls use."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]
from numpy.typing import NDArray

# NumPy keeps its table and the fields of its arrays as they are while this number stays.
_BINARY_INTERFACE = 0x02000000
_ALLOCATOR_NAME = b"mem_handler"

C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class NumpyApi:
    """Each function is at the place in the table that NumPy's headers give it."""

    def __init__(self, allocator: int) -> None:
        """`allocator` is the address of a PyDataMem_Handler that is never unloaded."""
        pointer, text, anything = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
        find = python_api("PyCapsule_GetPointer", ctypes.POINTER(pointer), anything, text)
        table = find(_multiarray_umath._ARRAY_API, None)
        self.is_known = ctypes.PYFUNCTYPE(ctypes.c_uint)(table[0])() == _BINARY_INTERFACE
        if self.is_known:
            self.scalar, self.new_array = table[60], table[94]
            self.equivalent_types, self.set_allocator = table[182], table[304]
            self.set_base = table[282]
            wrap = python_api("PyCapsule_New", anything, pointer, text, pointer)
            self.allocator = wrap(allocator, _ALLOCATOR_NAME, None)
            self._set_allocator = ctypes.PYFUNCTYPE(anything, anything)(self.set_allocator)

    def recycled_empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """It owns its memory, which is aligned to a cache line and is kept when it is dropped."""
        if not self.is_known:
            return np.empty(shape, dtype)
        usual = self._set_allocator(self.allocator)
        try:
            return np.empty(shape, dtype)
        finally:
            self._set_allocator(usual)
