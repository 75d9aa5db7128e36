"""Entries of the cache that are not modules, but any small data."""

from __future__ import annotations

import contextlib
from typing import Any

from tensmith.driver import records
from tensmith.errors import FormatError
from tensmith.runtime import archive
from tensmith.runtime import cache as disk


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
