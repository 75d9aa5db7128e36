"""Reads ONNX tensors, and says clearly what is wrong with them."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np
import onnx
from numpy.typing import NDArray

from tensmith.dtypes import DType, as_dtype
from tensmith.errors import FormatError, UnsupportedError
from tensmith.frontends.onnx.external import DataFiles, with_its_data

_NIBBLES = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)


def read_dtype(code: int) -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"{code} is not an ONNX element type")
    try:
        return as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except UnsupportedError:
        raise UnsupportedError(f"type {onnx.TensorProto.DataType.Name(code).lower()}") from None


def read_tensor(tensor: onnx.TensorProto) -> NDArray[Any]:
    read_dtype(tensor.data_type)
    return _elements(tensor)


def holds_nibbles(tensor: object) -> TypeGuard[onnx.TensorProto]:
    return isinstance(tensor, onnx.TensorProto) and tensor.data_type in _NIBBLES


def read_nibbles(tensor: onnx.TensorProto, files: DataFiles) -> NDArray[np.int8]:
    """Integers of four bits, one to a byte."""
    return _elements(with_its_data(tensor, files)).astype(np.int8)


def _elements(tensor: onnx.TensorProto) -> NDArray[Any]:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise FormatError(f"the tensor {tensor.name!r} is damaged: {error}") from error


def read_initializer(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, files: DataFiles
) -> NDArray[Any]:
    if isinstance(tensor, onnx.TensorProto):
        if tensor.data_location != tensor.EXTERNAL:
            return read_tensor(tensor)
        dtype = read_dtype(tensor.data_type).numpy.newbyteorder("<")
        try:
            return np.frombuffer(files.data_of(tensor), dtype).reshape(tensor.dims)
        except ValueError as error:
            raise FormatError(
                f"the external data of {tensor.name!r} does not fit: {error}"
            ) from None
    values, places = (read_initializer(part, files) for part in (tensor.values, tensor.indices))
    try:
        dense = np.zeros(tensor.dims, values.dtype)
        (dense.reshape(-1) if places.ndim == 1 else dense)[tuple(np.atleast_2d(places.T))] = values
    except (IndexError, ValueError) as error:
        raise FormatError(f"the tensor {tensor.values.name!r} is damaged: {error}") from error
    return dense
