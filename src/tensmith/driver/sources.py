"""Where a model comes from. It can be read again, so that a module need not hold its weights."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensmith.errors import ArgumentError, FormatError
from tensmith.runtime import archive

if TYPE_CHECKING:
    from onnx import ModelProto

# A file up to this size is kept in memory, and may then be deleted.
_MOST_KEPT_BYTES = 16 << 20


class Source:
    """A path, the bytes of a file, or a model in memory. Only `read` loads the onnx package."""

    def __init__(self, source: object) -> None:
        self.path: Path | None = None
        self._name = "the model"
        self.data_names: list[str] = []
        self._content: ModelProto | bytes | None = None
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
            self._content = source
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif isinstance(source, str | os.PathLike):
            self.path, self._name = Path(source).absolute(), os.fspath(source)
        else:
            kinds = "a path, bytes, an onnx.ModelProto, a Graph or a list of tensors"
            raise ArgumentError(f"ts.compile takes {kinds}, got {type(source).__name__}")

    def read(self) -> ModelProto:
        """External data stays in its files, and so do the weights of a large file."""
        import onnx  # noqa: PLC0415
        from google.protobuf.message import DecodeError  # noqa: PLC0415

        from tensmith.frontends.onnx.external import data_names  # noqa: PLC0415
        from tensmith.frontends.onnx.skimming import skim  # noqa: PLC0415

        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise FileNotFoundError(
                    f"the model cannot be compiled for this call: {path} is no longer as it was"
                )
        try:
            if self.path and self._content is None and self._is_large():
                self._watch([self.path])
                model = skim(archive.mapped(self.path).data, self.path)
            else:
                content = self._read_file() if self._content is None else self._content
                parse = onnx.ModelProto.FromString
                model = parse(content) if isinstance(content, bytes) else content
        except (DecodeError, IsADirectoryError) as error:
            raise FormatError(f"{self._name} is not an ONNX model: {error}") from error
        if not (model.opset_import and model.graph.output):
            raise FormatError(f"{self._name} is not an ONNX model: it has no opset or no outputs")
        if self.path:
            self.data_names = sorted(data_names(model) - {self.path.name})
            self._watch([self.path.parent / name for name in self.data_names])
        return model

    def digest(self) -> bytes | None:
        """Of the model's file, without its external data; None if it has no plain file."""
        if self.path and self._content is None and self.path.is_file():
            if self._is_large():
                return self.data_digests([self.path.name])[self.path.name]
            self._read_file()
        content = self._content
        return archive.digest([archive.as_bytes(content)]) if isinstance(content, bytes) else None

    def data_digests(self, names: Iterable[str]) -> dict[str, bytes | None]:
        """Of files beside the model."""
        paths = {name: self.path.parent / name for name in names if self.path}
        self._watch(paths.values())
        return {
            name: archive.digest([archive.mapped(path)]) if os.path.isfile(path) else None
            for name, path in paths.items()
        }

    def is_unchanged(self) -> bool:
        """Whether each file is as it was when it was first looked at."""
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def detach(self) -> None:
        """From now on, the caller may change the model that it gave."""
        content = self._content
        if content is not None and not isinstance(content, bytes):
            is_small = content.ByteSize() <= _MOST_KEPT_BYTES
            self._content = content.SerializeToString() if is_small else copy.deepcopy(content)

    @property
    def is_light(self) -> bool:
        """Whether it is a path, or holds only a small model. Ask once it is detached."""
        content = self._content
        return content is None or (isinstance(content, bytes) and len(content) <= _MOST_KEPT_BYTES)

    def _is_large(self) -> bool:
        assert self.path is not None
        return self.path.is_file() and self.path.stat().st_size > _MOST_KEPT_BYTES

    def _watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._stamps.setdefault(path, _stamp(path))

    def _read_file(self) -> bytes:
        assert self.path is not None
        self._content = self.path.read_bytes()
        return self._content


def _stamp(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
