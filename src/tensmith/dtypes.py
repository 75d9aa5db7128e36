"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensmith.concurrency import cached_property
from tensmith.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class DType:
    """One of the constants below, compared by identity."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "index"]
    bytes: int

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # noqa: PLC0415 (it takes longer to import than all the rest)

            half: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return half
        return np.dtype("int64" if self.kind == "index" else self.name)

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


BOOL = DType("bool", "bool", 1)
INT8 = DType("int8", "int", 1)
INT16 = DType("int16", "int", 2)
INT32 = DType("int32", "int", 4)
INT64 = DType("int64", "int", 8)
UINT8 = DType("uint8", "uint", 1)
UINT16 = DType("uint16", "uint", 2)
UINT32 = DType("uint32", "uint", 4)
UINT64 = DType("uint64", "uint", 8)
FLOAT16 = DType("float16", "float", 2)
BFLOAT16 = DType("bfloat16", "float", 2)
FLOAT32 = DType("float32", "float", 4)
FLOAT64 = DType("float64", "float", 8)

# Sizes and positions. Unlike int64 it never wraps, so the rules of algebra apply to it.
INDEX = DType("index", "index", 8)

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
        return _BY_NAME[spec if isinstance(spec, str) and spec in _BY_NAME else np.dtype(spec).name]
    except (KeyError, TypeError):
        supported = ", ".join(_BY_NAME)
        raise UnsupportedError(f"type {spec} is not supported; use one of {supported}") from None
