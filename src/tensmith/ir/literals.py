"""Strings, numbers and arrays as MLIR spells them. Readers raise ValueError for bad text."""

from __future__ import annotations

import math
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.dtypes import INDEX, STORABLE, as_dtype
from tensmith.ir.uniquing import ScalarType
from tensmith.limits import LONGEST_NUMBER

# Arrays that are kept beside the text.
Resources = list[NDArray[Any]]

SCALAR_TYPES = {str(type): type for type in map(ScalarType, (*STORABLE, INDEX))}

_ESCAPED = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"}
_UNESCAPED = {text.encode(): character.encode() for character, text in _ESCAPED.items()}
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|.)", re.DOTALL)
_ARRAY_TYPE = re.compile(r"tensor<((?:[0-9]+x)*)(\w+)>")


def format_string(text: str) -> str:
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return f'"{"".join(map(_escape, text))}"'


def _escape(character: str) -> str:
    if character in _ESCAPED or character.isprintable():
        return _ESCAPED.get(character, character)
    return "".join(f"\\{byte:02X}" for byte in character.encode(errors="surrogatepass"))


def read_string(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    escaped = literal[1:-1].encode(errors="surrogatepass")
    return _ESCAPE.sub(_unescape, escaped).decode(errors="surrogatepass")


def _unescape(escape: re.Match[bytes]) -> bytes:
    if escape[1]:
        return bytes([int(escape[1], 16)])
    if escape[0] not in _UNESCAPED:
        raise ValueError(f"{escape[0].decode(errors='replace')} is not an escape")
    return _UNESCAPED[escape[0]]


def format_integer(value: int) -> str:
    return f"{value:d}" if -(2**63) <= value < 2**63 else f"{value:d} : i{value.bit_length() + 1}"


def format_float(value: float) -> str:
    if not math.isfinite(value):
        return f"0x{struct.pack('>d', value).hex().upper()} : f64"
    # MLIR knows a float by its point.
    text = repr(float(value))
    return text if "." in text else text.replace("e", ".0e")


def read_number(literal: str, type: str | None) -> int | float:
    """A hexadecimal float gives the bits."""
    if len(literal) > LONGEST_NUMBER:
        raise ValueError(f"a number has more than {LONGEST_NUMBER} characters")
    if "." in literal:
        if type not in (None, "f64"):
            raise ValueError(f"a float attribute is an f64, not {type}")
        return float(literal)
    value = int(literal, 16 if "x" in literal else 10)
    if type == "f64":
        if not literal.startswith("0x") or value >> 64:
            raise ValueError("an f64 needs a point, or its 64 bits in hexadecimal")
        return float(struct.unpack(">d", value.to_bytes(8))[0])
    if type and not re.fullmatch(r"[su]?i[0-9]+|index", type):
        raise ValueError(f"a number is an integer or an f64, not {type}")
    return value


def array_type(array: NDArray[Any]) -> str:
    sizes = "".join(f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{ScalarType(as_dtype(array.dtype))}>"


def format_array(array: NDArray[Any], elements: bool | Resources) -> str:
    dtype, type = as_dtype(array.dtype), array_type(array)
    if isinstance(elements, list):
        elements.append(array)
        return f"dense_resource<array{len(elements) - 1}> : {type}"
    if not elements:
        return f"dense_resource<__elided__> : {type}"
    if not array.size:
        return f"dense<> : {type}"
    raw = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
    return f'dense<"0x{raw.data.hex()}"> : {type}'


def read_array(literal: str, type: str) -> NDArray[Any]:
    parts = _ARRAY_TYPE.fullmatch(type)
    if not parts or parts[2] not in SCALAR_TYPES:
        raise ValueError(f"{type} is not a type of array")
    shape = [int(size) for size in parts[1].split("x")[:-1]]
    dtype = SCALAR_TYPES[parts[2]].dtype
    if not literal.startswith('"0x'):
        raise ValueError('an array\'s bytes are written "0x..."')
    raw = bytes.fromhex(literal[3:-1])
    if len(raw) != math.prod(shape) * dtype.bytes:
        raise ValueError(f"{len(raw)} bytes do not fill a {type}")
    if dtype.kind == "bool" and raw.strip(b"\0\1"):
        raise ValueError("each byte of an i1 array is 0 or 1")
    return np.frombuffer(raw, dtype.numpy).reshape(shape)
