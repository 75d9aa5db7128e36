"""How types and constants are spelt in LLVM IR."""

from __future__ import annotations

import struct

from tensmith.dtypes import BOOL, FLOAT32, FLOAT64, UINT16, DType
from tensmith.loops.operators import Scalar, reinterpret

# A load that is switched off reads these zeros instead, which needs no branch and no mask.
BLANK = "@tensmith_blank"
BLANK_BYTES = 2048


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def register_type(dtype: DType, lanes: int = 1) -> str:
    return vector_of("i1", lanes) if dtype is BOOL else memory_type(dtype, lanes)


def memory_type(dtype: DType, lanes: int = 1) -> str:
    """The half types travel as integers, or LLVM would call helpers that no library has."""
    return vector_of({FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"i{dtype.bits}"), lanes)


def constant(value: Scalar, dtype: DType, lanes: int = 1) -> str:
    if dtype.is_half:
        value, dtype = reinterpret(value, dtype, UINT16), UINT16
    # LLVM spells every float as the bits of a double.
    text = f"0x{struct.pack('>d', value).hex()}" if dtype.is_float else str(int(value))
    return text if lanes == 1 else f"splat ({register_type(dtype)} {text})"


def counting(element: str, lanes: int, step: int = 1) -> str:
    return f"<{', '.join(f'{element} {lane * step}' for lane in range(lanes))}>"
