"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tensmith.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class DType:
    """One of the constants below, compared by identity."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "index"]
    numpy: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.bytes

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_half(self) -> bool:
        """Stored in 16 bits, but computed with as float32."""
        return self.is_float and self.bits == 16

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool", "bool", np.dtype("bool"))
INT8 = DType("int8", "int", np.dtype("int8"))
INT16 = DType("int16", "int", np.dtype("int16"))
INT32 = DType("int32", "int", np.dtype("int32"))
INT64 = DType("int64", "int", np.dtype("int64"))
UINT8 = DType("uint8", "uint", np.dtype("uint8"))
UINT16 = DType("uint16", "uint", np.dtype("uint16"))
UINT32 = DType("uint32", "uint", np.dtype("uint32"))
UINT64 = DType("uint64", "uint", np.dtype("uint64"))
FLOAT16 = DType("float16", "float", np.dtype("float16"))
BFLOAT16 = DType("bfloat16", "float", np.dtype(ml_dtypes.bfloat16))
FLOAT32 = DType("float32", "float", np.dtype("float32"))
FLOAT64 = DType("float64", "float", np.dtype("float64"))

# Sizes and positions. Unlike int64 it never wraps, so the rules of algebra apply to it.
INDEX = DType("index", "index", np.dtype("int64"))

# The types that a tensor can hold.
STORABLE = (
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64,
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64,
)  # fmt: skip
_BY_NAME = {dtype.name: dtype for dtype in STORABLE}

DTypeLike = DType | str | type | np.dtype[Any]


def as_dtype(spec: DTypeLike) -> DType:
    """The type for a name, or for anything else that `np.dtype` takes."""
    if isinstance(spec, DType):
        return spec
    try:
        return _BY_NAME[np.dtype(spec).name]
    except (KeyError, TypeError):
        supported = ", ".join(_BY_NAME)
        raise UnsupportedError(f"type {spec} is not supported; use one of {supported}") from None
