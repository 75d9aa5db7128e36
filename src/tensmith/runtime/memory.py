"""Arrays that are aligned for vector code."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.target import CACHE_LINE

_HUGE_PAGE = 2 << 20
# Results from this size on are aligned and recycled. For smaller ones that does not pay.
LEAST_RECYCLED_BYTES = 32 << 10


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    block = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % CACHE_LINE)


def adopt(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], free: Callable[[int], object]
) -> NDArray[Any]:
    """An array that owns memory which native code allocated."""
    block = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    weakref.finalize(block, free, address).atexit = False
    return np.ndarray(shape, dtype, memoryview(block))


def aligned_copy(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    pool = constant_pool(data.size)
    pool[...] = data
    return pool


def constant_pool(size: int) -> NDArray[np.uint8]:
    """Bytes for a function's constants. Each call streams through them, so they get huge pages."""
    if size < _HUGE_PAGE:
        # The gaps between constants are saved with them, so they must not hold old memory.
        (pool := aligned_empty((size,), np.dtype(np.uint8))).fill(0)
        return pool
    try:
        mapping = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    # Only advice: not every kernel has huge pages.
    with contextlib.suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(mapping, np.uint8)
    return block[-block.ctypes.data % _HUGE_PAGE :][:size]
