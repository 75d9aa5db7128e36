"""A short cut from an ONNX file to its entry in the cache, which does not parse the file."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensmith.driver import caching, keys
from tensmith.driver.artifact import Artifact
from tensmith.driver.consistency import Specs
from tensmith.driver.notes import find_note, keep_note
from tensmith.driver.sources import Source
from tensmith.runtime import cache as disk
from tensmith.runtime.module import Module

# A module, or the reason why there is none; and what else was learnt from reading the model.
Outcome = tuple[Module | str, Any]
# The entry's key, the digests of the external data, and what else was learnt.
_Note = tuple[str, Mapping[str, bytes | None], tuple[Specs, object, bool]]


def remembered(
    source: Source, settings: Sequence[object], threads: int | None, make: Callable[[], Outcome]
) -> Outcome:
    """What `make` gives for this model, with `settings` for all else that decides it."""
    content = source.digest() if disk.limit() else None
    key = content and keys.key_of(content, importlib.metadata.version("onnx"), *settings)
    if not key:
        return make()
    if note := find_note(key, _Note):
        entry, data_digests, facts = note
        if source.data_digests(data_digests) == data_digests and (
            artifact := caching.find_artifact(entry)
        ):
            return artifact.module(threads), facts
    module, facts = make()
    if isinstance(module, Module) and isinstance(module.origin, Artifact) and module.origin.key:
        note = (module.origin.key, source.data_digests(source.data_names), facts)
        if source.is_unchanged():
            keep_note(key, note)
    return module, facts
