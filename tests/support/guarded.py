"""Arrays that touch a page which cannot be read or written, so that an overrun is a crash."""

import ctypes
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def guarded(array, at_end=True):
    """A copy that ends just before a guard page, or starts just after one."""
    page = mmap.PAGESIZE
    inside = -(-array.nbytes // page) * page
    block = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        assert _mprotect(block.ctypes.data + start, page, 0) == 0
    offset = page + (inside - array.nbytes) * at_end
    copy = block[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def call_guarded(module, inputs, like, at_end=True):
    """Calls with every input, and outputs shaped `like` these, against guard pages."""
    outputs = [guarded(np.full(x.shape, 77).astype(x.dtype), at_end) for x in like]
    module(*(guarded(x, at_end) for x in inputs), out=outputs)
    return outputs
