"""Reads ONNX files and tensors, and says clearly what is wrong with them."""

from __future__ import annotations

import os
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tensmith.dtypes import DType, as_dtype
from tensmith.errors import ArgumentError, FormatError, UnsupportedError


def read_model(source: object) -> onnx.ModelProto:
    """From a path, with any external data beside it; or a model that is already in memory."""
    if isinstance(source, onnx.ModelProto):
        model, name = source, "the model"
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        try:
            model = onnx.load(name, format="protobuf")
        except (DecodeError, IsADirectoryError) as error:
            raise FormatError(f"{name} is not an ONNX model: {error}") from error
        except (onnx.checker.ValidationError, ValueError) as error:
            raise FormatError(f"{name}: cannot read its external data: {error}") from error
    else:
        kinds = "a path, an onnx.ModelProto, a Graph or a list of tensors"
        raise ArgumentError(f"ts.compile takes {kinds}, got {type(source).__name__}")
    if not (model.opset_import and model.graph.output):
        raise FormatError(f"{name} is not an ONNX model: it has no opset or no outputs")
    return model


def read_dtype(code: int) -> DType:
    if code == onnx.TensorProto.UNDEFINED or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"{code} is not an ONNX element type")
    try:
        return as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except UnsupportedError:
        raise UnsupportedError(f"type {onnx.TensorProto.DataType.Name(code).lower()}") from None


def read_tensor(tensor: onnx.TensorProto) -> NDArray[Any]:
    read_dtype(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FormatError(f"the data of {tensor.name!r} is in another file: pass the model's path")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise FormatError(f"the tensor {tensor.name!r} is damaged: {error}") from error
