"""Keys for the cache, which cover the compiler too; and small notes that are kept under them."""

from __future__ import annotations

import contextlib
import importlib.metadata
import time
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tensmith.autoschedule.wins import Wins
from tensmith.driver import records
from tensmith.errors import FormatError, UnsupportedError
from tensmith.graph import Graph
from tensmith.runtime import archive
from tensmith.runtime import cache as disk
from tensmith.target import Target

_PACKAGE = Path(__file__).parent.parent
_IMPORTED_AT = time.time()


def key_of(*inputs: object) -> str | None:
    """None if the cache is off, or if an input holds a user's own code, which no key can cover."""
    if not disk.limit() or (compiler := _compiler()) is None:
        return None
    writer = records.Writer()
    try:
        document = writer.document([compiler, *map(_as_data, inputs)])
    except UnsupportedError:
        return None
    return archive.digest([document, *writer.sections]).hex()


def keep_note(key: str, note: object) -> None:
    """Stores anything that `records` can write."""
    writer = records.Writer()
    document = writer.document(note)
    disk.store(key, archive.pack([*writer.sections, document]))


def find_note(key: str, wanted: Any) -> Any:
    """None unless there is one that suits the hint `wanted`."""
    with contextlib.suppress(FormatError):
        if (data := disk.fetch(key)) is not None:
            sections = archive.unpack(data, "an entry of the cache")
            return records.read(sections[-1], sections, wanted)
    return None


def _as_data(value: object) -> object:
    match value:
        case Graph():
            return records.graph_text(value)
        case Target():
            sizes = value.cache_bytes(1), value.cache_bytes(2), value.pieces
            return value.machine, value.backend, value.gpu, sizes, _as_data(value.reviser)
        case Wins():
            return value.steps
    return value


@cache
def _compiler() -> str | None:
    """A digest of the compiler's source; None if that is no longer the source that is running."""
    files = sorted(_PACKAGE.rglob("*.py"))
    if not files or any(_IMPORTED_AT < file.stat().st_mtime <= time.time() for file in files):
        return None
    versions = [llvmlite.__version__, np.__version__, importlib.metadata.version("ml_dtypes")]
    sources = [(file.relative_to(_PACKAGE).as_posix(), file.read_bytes()) for file in files]
    parts = [repr((versions, [(name, len(text)) for name, text in sources])).encode()]
    return archive.digest(map(archive.as_bytes, [*parts, *(text for _, text in sources)])).hex()
