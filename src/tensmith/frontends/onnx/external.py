"""Reads the tensors whose data is in a file beside the model, and in no other place."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path

import onnx

from tensmith.errors import FormatError
from tensmith.frontends.onnx.fields import as_text, numpy_type
from tensmith.graph.borrowing import BorrowedFile

_MOST_MAPPED = 64


class DataFiles:
    """`model` is the file that they lie beside. Each is mapped once, which copies nothing."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._opened: dict[str, memoryview] = {}

    def data_of(self, tensor: onnx.TensorProto) -> memoryview:
        fields = _fields(tensor)
        name = fields.get("location", "")
        try:
            whole = self._opened.get(name) or self._open(name, _data_file(tensor, self._model))
            size, offset = len(whole), int(fields.get("offset", 0))
            length = int(fields.get("length", 0)) or min(_most_bytes(tensor), size - offset)
            if not 0 <= offset <= offset + length <= size:
                raise ValueError(f"{name} has {size} bytes, not {length} from byte {offset}")
        except (OSError, ValueError) as error:
            problem = f"cannot read the external data of {tensor.name!r}: {error}"
            raise FormatError(problem) from error
        return whole[offset : offset + length]

    def _open(self, name: str, path: Path) -> memoryview:
        with path.open("rb") as file:
            # A mapping holds its file open, and some models have a file for each of their tensors.
            if len(self._opened) < _MOST_MAPPED and path.stat().st_size:
                whole = memoryview(BorrowedFile(file.fileno(), 0, access=mmap.ACCESS_READ))
            else:
                whole = memoryview(file.read())
        self._opened[name] = whole
        return whole


def with_its_data(tensor: onnx.TensorProto, files: DataFiles) -> onnx.TensorProto:
    """The tensor itself, or a copy that holds what it refers to."""
    if tensor.data_location != tensor.EXTERNAL:
        return tensor
    data = bytes(files.data_of(tensor))
    return onnx.TensorProto(
        name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
    )


def data_names(model: onnx.ModelProto) -> set[str]:
    """The files that any of its tensors name, in attributes, subgraphs and functions too."""
    graphs = [model.graph]
    attributes = [each for function in model.functions for each in function.attribute_proto]
    attributes += [x for f in model.functions for node in f.node for x in node.attribute]
    tensors: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    while graphs or attributes:
        if graphs:
            graph = graphs.pop()
            tensors += graph.initializer
            sparse += graph.sparse_initializer
            attributes += [each for node in graph.node for each in node.attribute]
        else:
            attribute = attributes.pop()
            tensors += [attribute.t, *attribute.tensors]
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
            graphs += [*[attribute.g] * attribute.HasField("g"), *attribute.graphs]
    tensors += [part for each in sparse for part in (each.values, each.indices)]
    return {_fields(x).get("location", "") for x in tensors if x.data_location == x.EXTERNAL}


def _data_file(tensor: onnx.TensorProto, model: Path | None) -> Path:
    if model is None:
        raise FormatError(f"the data of {tensor.name!r} is in another file: pass the model's path")
    location = Path(_fields(tensor).get("location", ""))
    path = Path(os.path.realpath(model.parent / location))
    # In a download cache, the model and its data are both links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if location.is_absolute() or not any(map(path.is_relative_to, folders)):
        raise FormatError(f"the external data file {str(location)!r} is outside the model's folder")
    if not path.is_file():
        raise FormatError(f"the external data file {str(location)!r} is missing")
    return path


def _most_bytes(tensor: onnx.TensorProto) -> int:
    return numpy_type(tensor.data_type).itemsize * math.prod(tensor.dims)


def _fields(tensor: onnx.TensorProto) -> dict[str, str]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    as_text(fields.get("location", ""), "the name of an external data file")
    return fields
