"""Reads ONNX tensors, and says clearly what is wrong with them."""

from __future__ import annotations

import math
from typing import Any, TypeGuard

import numpy as np
import onnx
from numpy.typing import NDArray

from tensmith.errors import FormatError, UnsupportedError
from tensmith.frontends.onnx.external import DataFiles, with_its_data
from tensmith.frontends.onnx.fields import read_dtype
from tensmith.limits import MOST_AXES, MOST_FOLDED_BYTES

_NIBBLES = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)


def read_tensor(tensor: onnx.TensorProto) -> NDArray[Any]:
    read_dtype(tensor.data_type)
    return _elements(tensor)


def holds_nibbles(tensor: object) -> TypeGuard[onnx.TensorProto]:
    return isinstance(tensor, onnx.TensorProto) and tensor.data_type in _NIBBLES


def read_nibbles(tensor: onnx.TensorProto, files: DataFiles) -> NDArray[np.int8]:
    """Integers of four bits, one to a byte."""
    return _elements(with_its_data(tensor, files)).astype(np.int8)


def read_initializer(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, files: DataFiles
) -> NDArray[Any]:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor, files)
    if tensor.data_location != tensor.EXTERNAL:
        return read_tensor(tensor)
    dtype, shape = read_dtype(tensor.data_type).numpy.newbyteorder("<"), _shape(tensor, tensor.name)
    try:
        return _plain_bools(np.frombuffer(files.data_of(tensor), dtype).reshape(shape))
    except ValueError as error:
        raise FormatError(f"the external data of {tensor.name!r} does not fit: {error}") from None


def _shape(tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> list[int]:
    if len(tensor.dims) > MOST_AXES:
        raise UnsupportedError(f"a tensor of more than {MOST_AXES} axes")
    # To NumPy, a negative size would stand for whatever fits.
    if min(tensor.dims, default=0) < 0:
        raise FormatError(f"the tensor {name!r} has a negative size: {list(tensor.dims)}")
    return list(tensor.dims)


def _elements(tensor: onnx.TensorProto) -> NDArray[Any]:
    _shape(tensor, tensor.name)
    try:
        return _plain_bools(onnx.numpy_helper.to_array(tensor))
    except ValueError as error:
        raise FormatError(f"the tensor {tensor.name!r} is damaged: {error}") from error


def _plain_bools(array: NDArray[Any]) -> NDArray[Any]:
    """Any byte but 0 is true, and compiled code takes a bool to be 0 or 1."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == np.bool_ else array


def _dense(tensor: onnx.SparseTensorProto, files: DataFiles) -> NDArray[Any]:
    name = tensor.values.name
    values, places = (read_initializer(part, files) for part in (tensor.values, tensor.indices))
    shape = _shape(tensor, name)
    if math.prod(max(size, 1) for size in shape) * values.itemsize > MOST_FOLDED_BYTES:
        raise UnsupportedError(f"a sparse tensor that stands for over {MOST_FOLDED_BYTES:,} bytes")
    dense = np.zeros(shape, values.dtype)
    # Each value has its place in row-major order, or an index for each axis.
    target, places = (dense.reshape(-1), places[:, None]) if places.ndim == 1 else (dense, places)
    fits = values.ndim == 1 and places.shape == (len(values), target.ndim) and target.ndim > 0
    if not (fits and places.dtype.kind == "i" and ((places >= 0) & (places < target.shape)).all()):
        raise FormatError(f"the tensor {name!r} is damaged: its indices do not fit it")
    target[tuple(places.T)] = values
    return dense
