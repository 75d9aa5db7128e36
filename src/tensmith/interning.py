"""Makes equal values one object, for as long as anything refers to it."""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Hashable
from functools import partial
from operator import methodcaller
from types import MethodType
from typing import Any, TypeVar

T = TypeVar("T")


class _Entry(weakref.ref[Any]):
    __slots__ = ("forget",)
    forget: Callable[[], None]


# A WeakValueDictionary runs Python whenever a value dies. That took a quarter of the time to
# compile, and an exception in it is dropped, even Ctrl-C's. Each step here is atomic, in C.
_entries: dict[Hashable, _Entry] = {}
_remove_if_dead = partial(_remove_dead_weakref, _entries)
_forget = methodcaller("forget")


def canonical(key: Hashable, value: T) -> T:
    """The living value that has this key; or, if there is none, `value` from now on."""
    forget = MethodType(_remove_if_dead, key)
    own = _Entry(value, _forget)
    own.forget = forget
    while (entry := _entries.setdefault(key, own)) is not own:
        other: T | None = entry()
        if other is not None:
            return other
        forget()
    return value


class Interned(type):
    """Its classes say by `identity` what makes two nodes the same, before either is built."""

    def __call__(cls, *fields: Any) -> Any:
        key = cls.identity(*fields)  # type: ignore[attr-defined]
        entry = _entries.get(key)
        if entry is not None and (node := entry()) is not None:
            return node
        node = type.__call__(cls, *fields)
        node.fields = fields
        return node if key is None else canonical(key, node)
