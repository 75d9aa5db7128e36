"""Tells whether a frozen weight has changed, without reading it at each call.

PyTorch's count of writes misses many: those through `.data`, of a fused optimiser, of batch norm.
But its copy-on-write mark goes at any access that could write. So a storage is marked, with
no other to share it and so nothing to copy, and its bytes are read again once the mark is gone.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch

from tensmith.concurrency import process_lock
from tensmith.runtime.archive import digest

Stamp = tuple[int, int, bytes]

_marking = process_lock()
# The storage's Python object, and the tensor.
_OWN_USES = 2


def stamp_of(weight: torch.Tensor) -> Stamp | None:
    """None if its memory can be written without PyTorch's knowledge."""
    storage = weight.untyped_storage()
    # The digest stays with the storage, because all who watch it share the one mark.
    known = vars(storage).get("tensmith_digest", b"")
    if known is not None and not (known and torch._C._is_cow_tensor(weight)):
        with _marking():
            known = _mark(weight, storage)
    if not known:
        return None
    return weight.const_data_ptr(), 0 if weight.is_inference() else weight._version, known


def _mark(weight: torch.Tensor, storage: Any) -> bytes | None:
    storage.tensmith_digest = b""
    # `.numpy()` fixes the storage's size, and the array that it gives holds another tensor.
    if not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > _OWN_USES:
        return None
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        # The memory is a file's, an array's, or shared between processes.
        storage.tensmith_digest = None
        return None
    start = weight.const_data_ptr() - weight.storage_offset() * weight.itemsize
    contents = (ctypes.c_ubyte * storage.nbytes()).from_address(start) if weight.numel() else b""
    storage.tensmith_digest = known = digest([np.frombuffer(contents, np.uint8)])
    return known
