"""Weights that are read straight from a model's file, for as long as compiling takes."""

from __future__ import annotations

import mmap
from typing import Any

from numpy.typing import NDArray


class BorrowedFile(mmap.mmap):
    """Its owner may change it once the compile is over, so no module may keep a view of it."""


def owned(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself, or a copy if it is borrowed."""
    source: object = array
    while hasattr(source, "base"):
        source = source.base
    return array.copy() if isinstance(getattr(source, "obj", None), BorrowedFile) else array
