"""Makes equal values one object, for as long as anything refers to it."""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable
from functools import partial
from operator import methodcaller
from types import MethodType
from typing import Any


class _Entry(weakref.ref[Any]):
    __slots__ = ("forget",)
    forget: Callable[[], None]


# A WeakValueDictionary would do, but for two things. It runs Python whenever a value dies, which is
# slow, and drops an exception there, even Ctrl-C's; here each step is atomic, in C. And it holds
# the keys, so each garbage collection would free one level of a graph; this holds their hashes.
_entries: dict[int, _Entry] = {}
_remove_if_dead = partial(_remove_dead_weakref, _entries)
_forget = methodcaller("forget")


def canonical(key: Hashable, value: Any) -> Any:
    """The living value that has this key; or, if there is none, `value` from now on.

    Keys can share a hash, as -1 and -2 do. The later value takes the next free place, and keeps
    those before it alive, so that a search still reaches it.
    """
    place, held = hash(key), [key]
    object.__setattr__(value, "interned_as", held)
    while (other := _claim(place, value)) is not value and other.interned_as[0] != key:
        held.append(other)
        place += 1
    return other


def _claim(place: int, value: object) -> Any:
    own = _Entry(value, _forget)
    own.forget = MethodType(_remove_if_dead, place)
    while (entry := _entries.setdefault(place, own)) is not own:
        if (other := entry()) is not None:
            return other
        own.forget()
    return value


class Interned(type):
    """Its classes say by `identity` what makes two nodes the same, before either is built."""

    def __call__(cls, *fields: Any) -> Any:
        key = cls.identity(*fields)  # type: ignore[attr-defined]
        entry = _entries.get(hash(key))
        if entry is not None and (node := entry()) is not None and node.interned_as[0] == key:
            return node
        node = type.__call__(cls, *fields)
        node.fields = fields
        return node if key is None else canonical(key, node)
