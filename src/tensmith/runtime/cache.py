"""The cache on disk: one archive for each key, in a folder that only its user can touch.

It takes no locks. An entry appears whole or not at all, and is checked whenever it is read.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from tensmith.errors import ArgumentError
from tensmith.runtime import archive
from tensmith.runtime.archive import Bytes
from tensmith.runtime.memory import aligned_copy

_FOLDER = "TENSMITH_CACHE_DIR"
_LIMIT = "TENSMITH_CACHE_MB"
_DEFAULT_MEGABYTES = 4096
# Counting each file as at least this large bounds their number, and so the time to list them.
_LEAST_CHARGE = 512 << 10
# A mapping holds a file open for as long as its module lives, and there may be thousands of those.
_LEAST_MAPPED = 4 << 20
# The folder may have been in use before it became the cache's.
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}|\.[0-9a-f]{{16}}{re.escape(archive.PARTIAL_SUFFIX)}")
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


def limit() -> int:
    """The most bytes that the cache holds. At 0 it is neither read nor written."""
    setting = os.environ.get(_LIMIT, "").strip() or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ArgumentError(f"{_LIMIT} must be a whole number, or 0 for no cache; got {setting}")
    return int(setting) << 20


def fetch(key: str) -> Bytes | None:
    """The entry's bytes, not yet checked."""
    data = None
    with contextlib.suppress(OSError):
        if folder := private_folder():
            data = archive.mapped(folder / key)
            # The file system's own clock is so coarse that it could tie with the last write.
            os.utime(folder / key, ns=(time.time_ns(),) * 2)
    return data if data is None or data.size >= _LEAST_MAPPED else aligned_copy(data)


def store(key: str, pieces: Sequence[Bytes]) -> None:
    """A disk that is full or read-only costs only the entry."""
    room = limit() - max(sum(piece.size for piece in pieces), _LEAST_CHARGE)
    with contextlib.suppress(OSError):
        if room >= 0 and (folder := private_folder()):
            _shrink(folder, room)
            # No fsync: after a power cut, the checksum tells.
            with archive.replacing(folder / key, 0o600) as file:
                file.writelines(piece.data for piece in pieces)
            # Other processes may have been writing meanwhile.
            _shrink(folder, limit())


def _shrink(folder: Path, room: int) -> None:
    """Removes the least recently used files. What a killed writer left goes the same way."""
    files = []
    for path in (x for x in folder.iterdir() if _OWN_NAME.fullmatch(x.name)):
        with contextlib.suppress(FileNotFoundError):
            files.append((path.lstat(), path))
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns, reverse=True):
        room -= max(status.st_size, _LEAST_CHARGE)
        if room < 0:
            path.unlink(missing_ok=True)


def root() -> Path | None:
    try:
        return Path(os.environ.get(_FOLDER) or platformdirs.user_cache_dir("tensmith")).expanduser()
    except RuntimeError:
        # The user has no home, as in some containers.
        return None


def private_folder(name: str = "modules") -> Path | None:
    """Entries are native code, so nobody else may be able to put one there, or swap the folder."""
    if (parent := root()) is None:
        return None
    folder = parent / name
    parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    outer, inner, user = parent.stat(), folder.lstat(), os.geteuid()
    is_private = inner.st_uid == user and not inner.st_mode & _WRITABLE_BY_OTHERS
    is_fixed = outer.st_mode & stat.S_ISVTX or not outer.st_mode & stat.S_IWOTH
    if is_private and is_fixed and outer.st_uid in (user, 0):
        return folder
    warnings.warn(f"the cache is not used, because other users can change {folder}", stacklevel=1)
    return None
