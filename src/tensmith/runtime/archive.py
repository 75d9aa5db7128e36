"""The container of a saved module: numbered sections of bytes, under one checksum.

docs/saved-modules.md gives the layout.
"""

from __future__ import annotations

import mmap
import os
import secrets
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from tensmith.errors import FormatError
from tensmith.runtime.threads import thread_count
from tensmith.target import CACHE_LINE

VERSION = 1
PARTIAL_SUFFIX = ".partial"

Bytes = NDArray[np.uint8]

# As in PNG, these bytes show up a transfer that treated the file as text.
_MAGIC = b"\x89TSM\r\n\x1a\n"
# The magic, the version, the number of sections, the file's size, and the checksum of all the rest.
_HEADER = struct.Struct("<8sIIQ32s")
_SECTION = struct.Struct("<QQ")
_LEAST_FOR_THREADS = 4 << 20


def as_bytes(data: bytes | mmap.mmap) -> Bytes:
    return np.frombuffer(data, np.uint8)


def digest(parts: Iterable[Bytes]) -> bytes:
    """BLAKE3 of the parts, end to end."""
    parts = list(parts)
    is_large = sum(part.size for part in parts) >= _LEAST_FOR_THREADS
    hasher = blake3(max_threads=thread_count(None) if is_large else 1)
    for part in parts:
        hasher.update(part.data)
    return hasher.digest()


def pack(sections: Sequence[Bytes]) -> list[Bytes]:
    """The pieces of the file, in order. The sections are not copied."""
    table, pieces = [], []
    end = _HEADER.size + len(sections) * _SECTION.size
    for section in sections:
        padding = np.zeros(-end % CACHE_LINE, np.uint8)
        table.append(_SECTION.pack(end + padding.size, section.size))
        pieces += [padding, section]
        end += padding.size + section.size
    rest = [as_bytes(b"".join(table)), *pieces]
    return [as_bytes(_HEADER.pack(_MAGIC, VERSION, len(sections), end, digest(rest))), *rest]


def unpack(data: Bytes, name: str) -> list[Bytes]:
    """Views of the sections, once every byte has been checked."""
    if data[: len(_MAGIC)].tobytes() != _MAGIC:
        raise FormatError(f"{name} is not a saved Tensmith module")
    if data.size < _HEADER.size:
        raise FormatError(f"{name} is cut short: it has only {data.size} bytes")
    _, version, count, size, checksum = _HEADER.unpack_from(data.data)
    if version != VERSION:
        raise FormatError(f"{name} has format version {version}; this Tensmith reads {VERSION}")
    if size != data.size:
        problem = "is cut short" if data.size < size else "is damaged"
        raise FormatError(f"{name} {problem}: it has {data.size} bytes, and should have {size}")
    if digest([data[_HEADER.size :]]) != checksum:
        raise FormatError(f"{name} is damaged: its checksum does not match")
    table = data[_HEADER.size :][: count * _SECTION.size]
    places = list(_SECTION.iter_unpack(table.data)) if table.size == count * _SECTION.size else []
    # Each starts at the first multiple of the alignment after the one before.
    ends = [_HEADER.size + table.size, *map(sum, places)]
    starts = [end + -end % CACHE_LINE for end in ends[:-1]]
    if not places or ends[-1] != size or starts != [start for start, _ in places]:
        raise FormatError(f"{name} is damaged: its table of sections is wrong")
    return [data[start : start + length] for start, length in places]


def mapped(path: Path) -> Bytes:
    """A file's bytes, which processes share and the system reads on demand."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return as_bytes(file.read())
        return as_bytes(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        partial.replace(path)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        if partial.exists():
            partial.unlink()


def write(path: Path, pieces: Iterable[Bytes]) -> None:
    """After a crash or a power cut, `path` holds the old file or the new one, no less private.

    A link stays, and the file that it leads to is replaced.
    """
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    with replacing(path, path.stat().st_mode & 0o777 if path.is_file() else 0o666) as file:
        file.writelines(piece.data for piece in pieces)
        file.flush()
        os.fsync(file.fileno())
