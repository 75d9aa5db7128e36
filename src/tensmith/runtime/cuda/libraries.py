"""What a call needs of the library whose tensors it was given, beyond what DLPack tells."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Library:
    """Inside `on(ordinal)`: the caller's stream, a dense tensor like a given one, and a new one."""

    kind: type | tuple[()]
    on: Callable[[int], contextlib.AbstractContextManager[Any]]
    stream: Callable[[], int]
    dense: Callable[[Any], Any]
    empty: Callable[[tuple[int, ...], np.dtype[Any]], Any]


# Its tensors are read on the default stream, and the results come back as NumPy arrays.
_UNKNOWN = Library((), lambda _: contextlib.nullcontext(), lambda: 0, lambda x: x, np.empty)


def library_of(value: Any) -> Library:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return Library(
            torch.Tensor,
            torch.cuda.device,
            lambda: torch.cuda.current_stream().cuda_stream,
            lambda x: x.detach().resolve_neg().contiguous(),
            lambda shape, dtype: value.new_empty(shape, dtype=getattr(torch, dtype.name)),
        )
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return Library(
            cupy.ndarray,
            cupy.cuda.Device,
            lambda: cupy.cuda.get_current_stream().ptr,
            lambda x: x if x.flags.c_contiguous else x.copy(order="C"),
            cupy.empty,
        )
    return _UNKNOWN
