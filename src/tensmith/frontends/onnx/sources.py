"""Where a model comes from. It can be read again, so that a module need not hold its weights."""

from __future__ import annotations

import contextlib
import copy
import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tensmith.errors import ArgumentError, FormatError
from tensmith.frontends.onnx.external import data_files

# A file up to this size is kept in memory, and may then be deleted.
_MOST_KEPT_BYTES = 16 << 20


class Source:
    """A path, the bytes of a file, or a model in memory."""

    def __init__(self, source: object) -> None:
        self.path: Path | None = None
        self._name = "the model"
        self._content: onnx.ModelProto | bytes | None = None
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        if isinstance(source, onnx.ModelProto):
            self._content = source
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif isinstance(source, str | os.PathLike):
            self.path, self._name = Path(source).absolute(), os.fspath(source)
        else:
            kinds = "a path, bytes, an onnx.ModelProto, a Graph or a list of tensors"
            raise ArgumentError(f"ts.compile takes {kinds}, got {type(source).__name__}")

    def read(self) -> onnx.ModelProto:
        """External data stays in its files."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FileNotFoundError(
                    f"this call needs the model compiled again, but {path} is no longer as it was"
                )
        try:
            content = self._read_file() if self._content is None else self._content
            model = onnx.ModelProto.FromString(content) if isinstance(content, bytes) else content
        except (DecodeError, IsADirectoryError) as error:
            raise FormatError(f"{self._name} is not an ONNX model: {error}") from error
        if not (model.opset_import and model.graph.output):
            raise FormatError(f"{self._name} is not an ONNX model: it has no opset or no outputs")
        if self.path:
            self._stamps.update({path: _stamp(path) for path in data_files(model, self.path)})
        return model

    def detach(self) -> None:
        """From now on, the caller may change the model that it gave."""
        self._content = copy.deepcopy(self._content)

    def _read_file(self) -> bytes:
        assert self.path is not None
        stamp, content = _stamp(self.path), self.path.read_bytes()
        if len(content) <= _MOST_KEPT_BYTES:
            self._content = content
        else:
            self._stamps[self.path] = stamp
        return content


def _stamp(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
