"""Keys for the cache, which cover the compiler too."""

from __future__ import annotations

import importlib.metadata
import time
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from tensmith.autoschedule.wins import Wins
from tensmith.driver import records
from tensmith.errors import UnsupportedError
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


def _as_data(value: object) -> object:
    match value:
        case Graph():
            return records.graph_text(value)
        case Target():
            sizes = value.cache_bytes(1), value.cache_bytes(2), value.core_count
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
