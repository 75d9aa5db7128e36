"""Makes equal nodes one object, for as long as anything refers to it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import Any


class _Entry(weakref.ref[Any]):
    """A WeakValueDictionary does the same job, but was a quarter of the time to compile."""

    __slots__ = ("key",)
    key: Hashable


_entries: dict[Hashable, _Entry] = {}
_changing = threading.RLock()


# The defaults outlast the module's own names while Python exits.
def _forget(entry: _Entry, entries: Any = _entries, changing: Any = _changing) -> None:
    with changing:
        if entries.get(entry.key) is entry:
            del entries[entry.key]


class Interned(type):
    """Its classes say what makes two nodes the same by `identity`."""

    def __call__(cls, *fields: Any) -> Any:
        key = cls.identity(*fields)  # type: ignore[attr-defined]
        entry = _entries.get(key)
        if entry is not None and (node := entry()) is not None:
            return node
        node = type.__call__(cls, *fields)
        node.fields = fields
        if key is None:
            return node
        own = _Entry(node, _forget)
        own.key = key
        with _changing:
            entry = _entries.setdefault(key, own)
            if entry is not own:
                # Another thread made it meanwhile; or the last one is dead, but not yet forgotten.
                if (other := entry()) is not None:
                    return other
                _entries[key] = own
        return node
