"""The state of all the Python objects that a function can reach, to notice a change in it."""

from __future__ import annotations

import array
import contextlib
import enum
import gc
import types
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tensmith.frontends.numpy import libraries
from tensmith.frontends.numpy.mirrors import Mirror

_HOLDERS = (
    tuple, list, set, frozenset, deque, partial, property, staticmethod, classmethod,
    types.CellType, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType,
    types.SimpleNamespace, types.MappingProxyType,
)  # fmt: skip


class Reach:
    """Traced values are not part of it, nor what lives outside the trace, which is watched."""

    def __init__(self, root: object) -> None:
        # Each object is kept, so that its `id` stays its own.
        self._objects: dict[int, Any] = {}
        self._state: dict[int, object] = {}
        waiting = [root]
        while waiting:
            if id(value := waiting.pop()) not in self._objects:
                parts = _parts(value)
                self._objects[id(value)] = value
                self._state[id(value)] = list(map(id, parts)), _bytes(value)
                waiting += parts

    @property
    def has_iterator(self) -> bool:
        return any(issubclass(type(x), Iterator) for x in self._objects.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reach) and self._state == other._state


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        if libraries.owns(value):
            return []
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if issubclass(kind, Mirror):
        own = [vars(value)] if value._original.place is None else []
        return [*own, *tuple.__iter__(value)] if issubclass(kind, tuple) else own
    if issubclass(kind, type):
        is_fixed = libraries.is_library(value) or issubclass(value, enum.Enum)
        members = (x for name, x in vars(value).items() if not name.startswith("_abc_"))
        return [] if is_fixed else [*value.__bases__, *members]
    if issubclass(kind, enum.Enum):
        return []
    if issubclass(kind, (dict, *_HOLDERS)) or not libraries.is_library(kind):
        # Asking for it makes Python keep the attributes in a dict from now on.
        with contextlib.suppress(AttributeError):
            object.__getattribute__(value, "__dict__")
        return [*gc.get_referents(value), *(value if issubclass(kind, dict) else ())]
    return []


def _bytes(value: Any) -> bytes | None:
    if type(value) is np.ndarray:
        return value.tobytes()
    return bytes(value) if issubclass(type(value), bytearray | array.array) else None
