"""Parses a large model's file but for its weights, which protobuf would copy twice.

They are marked as external data that lies in the model's own file.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

_LEAST_SKIPPED_BYTES = 1 << 16
# Protobuf's wire types, and the sizes of those that have a fixed one.
_NUMBER, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def skim(data: memoryview, path: Path) -> onnx.ModelProto:
    """`data` is the content of the file at `path`."""
    model = onnx.ModelProto()
    for graph in _merge_all_but("graph", model, data, range(len(data))):
        for place in _merge_all_but("initializer", model.graph, data, graph):
            tensor = model.graph.initializer.add()
            if len(place) < _LEAST_SKIPPED_BYTES:
                tensor.MergeFromString(bytes(data[place.start : place.stop]))
                continue
            raws = _merge_all_but("raw_data", tensor, data, place)
            if raws and raws[-1] and tensor.data_location != tensor.EXTERNAL:
                fields = {"location": path.name, "offset": raws[-1].start, "length": len(raws[-1])}
                tensor.data_location = tensor.EXTERNAL
                del tensor.external_data[:]
                for key, value in fields.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _merge_all_but(name: str, message: Any, data: memoryview, place: range) -> list[range]:
    """Reads the message that lies at `place`. Returns where the values of that one field lie."""
    wanted = message.DESCRIPTOR.fields_by_name[name].number << 3 | _BYTES
    kept, found = [], []
    for start, tag, value in _fields(data, place):
        if tag == wanted:
            found.append(value)
        else:
            kept.append(data[start : value.stop])
    message.MergeFromString(b"".join(kept))
    return found


def _fields(data: memoryview, place: range) -> Iterator[tuple[int, int, range]]:
    """Where each field starts, its tag, and where its value lies."""
    start = place.start
    while start < place.stop:
        tag, begin = _number(data, start)
        if (kind := tag & 7) == _BYTES:
            length, begin = _number(data, begin)
        elif kind == _NUMBER:
            length = _number(data, begin)[1] - begin
        elif kind in _FIXED_SIZES:
            length = _FIXED_SIZES[kind]
        else:
            raise DecodeError(f"byte {start} starts no field")
        if begin + length > place.stop:
            raise DecodeError(f"the field at byte {start} is cut short")
        yield start, tag, range(begin, begin + length)
        start = begin + length


def _number(data: memoryview, start: int) -> tuple[int, int]:
    """A number of seven bits to a byte, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise DecodeError(f"the number at byte {start} is cut short")
