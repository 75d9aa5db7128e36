"""Reads the names and the element types in ONNX's messages, which protobuf does not check."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from tensmith.dtypes import DType, as_dtype
from tensmith.errors import FormatError, UnsupportedError


def as_text(field: str | bytes, what: str) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(field, bytes):
        raise FormatError(f"{what} is not UTF-8 text: {field!r}")
    return field


def numpy_type(code: int) -> np.dtype[Any]:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"{code} is not an ONNX element type")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
    return dtype


def read_dtype(code: int) -> DType:
    try:
        return as_dtype(numpy_type(code))
    except UnsupportedError:
        raise UnsupportedError(f"type {onnx.TensorProto.DataType.Name(code).lower()}") from None
