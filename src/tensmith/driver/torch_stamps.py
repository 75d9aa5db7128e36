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
    known = _digest_in(weight, storage)
    if known == b"":
        with _marking():
            known = _digest_in(weight, storage) or _mark(weight, storage)
    if not known:
        return None
    return weight.const_data_ptr(), 0 if weight.is_inference() else weight._version, known


def _digest_in(weight: torch.Tensor, storage: Any) -> bytes | None:
    """Empty if it is out of date. It stays with the storage, as all who watch that share a mark."""
    known: bytes | None = vars(storage).get("tensmith_digest", b"")
    return b"" if known and not torch._C._is_cow_tensor(weight) else known


def _has_other_holders(weight: torch.Tensor, storage: Any) -> bool:
    """One may be an array or a DLPack export, which holds a view or the tensor itself.

    Autograd holds a tensor that needs a gradient, but only a view of that can be exported.
    """
    has_views = torch._C._storage_Use_Count(storage._cdata) > _OWN_USES
    return bool(has_views or (weight._use_count() > 1 and not weight.requires_grad))


def _mark(weight: torch.Tensor, storage: Any) -> bytes | None:
    storage.tensmith_digest = b""
    if _has_other_holders(weight, storage):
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
