"""Calls a module's C entry, as a program in another language would."""

import ctypes

import numpy as np

from tensmith import abi


def call_packed(address, *arguments):
    """Its status. A number goes as a tagged scalar; `(array, shape)` claims another shape."""
    values, alive = (abi.TaggedValue * len(arguments))(), []
    for value, given in zip(values, arguments, strict=True):
        if isinstance(given, int | float):
            value.tag = abi.TAG_FLOAT if isinstance(given, float) else abi.TAG_INTEGER
            value.payload = int(np.array(given).view(np.uint64))
            continue
        array, shape = given if isinstance(given, tuple) else (given, given.shape)
        sizes, code = (ctypes.c_int64 * len(shape))(*shape), abi.dtype_code(array.dtype)
        alive.append(abi.BufferDescriptor(array.ctypes.data, sizes, len(shape), code))
        value.tag, value.payload = abi.TAG_BUFFER, ctypes.addressof(alive[-1])
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)
    return prototype(address)(values, len(values))
