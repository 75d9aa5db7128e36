"""Brings in what a function gets from outside: its arguments, globals and closure cells.

The user's code never holds the real thing, only a stand-in. Making one records how to find the
real thing again and what to check about it, so that no later call can see a stale value.
"""

from __future__ import annotations

import enum
import functools
import operator
import re
import sys
import types
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from tensmith import recipe
from tensmith.frontends.numpy import classes, held, libraries, mirrors, scopes
from tensmith.frontends.numpy.history import History
from tensmith.frontends.numpy.inputs import Inputs
from tensmith.frontends.numpy.number import Traced
from tensmith.frontends.numpy.trace import Trace
from tensmith.frontends.numpy.trees import items_of, leaves, with_items
from tensmith.gpus import why_not_on_host

# Equal ones of one class cannot be told apart, and none can change.
_VALUES = (bool, int, str, bytes, complex, range, frozenset, Fraction, np.dtype, np.str_)
_SINGLETONS = (
    types.NoneType, types.EllipsisType, enum.Enum, re.Pattern, np.finfo, np.iinfo,
    type(sys.float_info),
)  # fmt: skip
# A longer sequence of plain numbers is a table to compile in, not so many inputs.
_MOST_SEPARATE_NUMBERS = 64

# For a class of callables that the driver owns: makes the stand-in for the one at a place.
Lifter = Callable[["Outside", int, str, bool], Any]


class Outside:
    def __init__(self, trace: Trace, history: History, lifters: Mapping[type, Lifter]) -> None:
        self.trace, self.host = trace, trace.host
        self.inputs = Inputs(trace, history)
        self.watchers = trace.watchers
        # The names and the strings that the user's code has.
        self.words: set[object] = set()
        self.cells: dict[int, types.CellType] = {}
        # What the user's code gets as it is, and the places of `__dict__`s that must not grow.
        self.held: dict[int, object] = {}
        self.namespaces: list[int] = []
        self._lifters = lifters
        self._known: dict[int, tuple[int, Any]] = {}

    def lift(self, place: int, name: str, *, is_argument: bool = False) -> Any:
        """The stand-in for the value at `place`."""
        value = self.host.values[place]
        if isinstance(value, Traced):
            raise self.trace.unsupported(
                f"{name} belongs to another trace; apply ts.jit outside the compiled function, "
                "and return its arrays from it"
            )
        if isinstance(value, enum.Enum):
            held.hold_class(self, type(value))
        if isinstance(value, _SINGLETONS):
            self.host.check(operator.is_, place, value)
            return value
        if type(value) in (int, float) or isinstance(value, np.number | np.bool_):
            return self.inputs.number(place, name)
        if isinstance(value, _VALUES) and not _holds_objects(value):
            self.words.add(value)
            return self.host.pin(place)
        if id(value) in self._known:
            first, stand_in = self._known[id(value)]
            if first != place:
                self.host.relate(operator.is_, place, first)
            return stand_in
        return self.remember(place, self._object(place, name, is_argument))

    def remember(self, place: int, stand_in: Any) -> Any:
        """One object has one stand-in, however it is reached."""
        value = self.host.values[place]
        if not isinstance(value, tuple | slice):
            self._known[id(value)] = (place, stand_in)
        return stand_in

    def keep_distinct(self) -> None:
        """Two stand-ins are neither identical nor, by default, equal, so their objects stay two."""
        by_type: dict[type, list[int]] = {}
        for place, stand_in in self._known.values():
            value = self.host.values[place]
            is_compared = self.trace.compares_identities or isinstance(stand_in, mirrors.Mirror)
            if is_compared and not isinstance(value, type | types.ModuleType):
                by_type.setdefault(type(value), []).append(place)
        for places in by_type.values():
            if len(places) > 1 and not all(map(self.host.is_fixed, places)):
                self.host.relate(recipe.are_distinct, *places)

    def places_of(self, kind: type) -> list[int]:
        return [place for place, stand_in in self._known.values() if type(stand_in) is kind]

    def copy_attributes(self, copy: Any, place: int, name: str, is_argument: bool) -> Any:
        """For a stand-in that is a real function, and so cannot lift them as they are read."""
        at, name = self.host.attribute(place, "__dict__"), f"the attributes of {name}"
        if self.host.values[at]:
            copy.__dict__ = self.lift(at, name, is_argument=is_argument)
        else:
            self.watchers.append(lambda: name if vars(copy) else None)
            self.namespaces.append(at)
        return copy

    def attribute(self, place: int, attribute: str, name: str, *, is_argument: bool) -> Any:
        return self.lift(self.host.attribute(place, attribute), name, is_argument=is_argument)

    def _object(self, place: int, name: str, is_argument: bool) -> Any:
        host, value = self.host, self.host.values[place]
        if type(value) is np.ndarray:
            return self.inputs.array(place, name, is_argument)
        for kind, lifter in self._lifters.items():
            if isinstance(value, kind):
                return lifter(self, place, name, is_argument)
        if errstate := libraries.errstate_of(value):
            host.check(recipe.has_type, place, types.FunctionType)
            host.check(operator.is_, host.attribute(place, "__code__"), value.__code__)
            inner = self.attribute(place, "__wrapped__", name, is_argument=is_argument)
            return mirrors.wrapper(self, place, name, errstate(inner))
        if libraries.owns(value):
            host.check(operator.is_, place, value)
            return classes.Type(self) if value is type else libraries.stand_in(self.trace, value)
        if isinstance(value, types.FunctionType):
            return scopes.rebound(self, place, name, is_argument)
        host.check(recipe.has_type, place, type(value))
        part = functools.partial(self.attribute, place, name=name, is_argument=is_argument)
        match value:
            case tuple() | list() | dict() if _is_plain_nest(value):
                held.hold_class(self, type(value))
                self._keep_bare(place)
                return self.nest(place, name, is_argument)
            case tuple() if mirrors.is_named_tuple(type(value)) and _is_bare(value):
                self._keep_bare(place)
                kind = mirrors.tuple_class(self, type(value))
                return kind._make(part(field, name=f"{name}.{field}") for field in kind._fields)
            case set() | frozenset():
                host.check(operator.eq, place, frozenset(value))
                members = self._keys(place, name, is_argument)
                copy = set(members) if isinstance(value, set) else frozenset(members)
                self.watchers.append(lambda: name if copy != set(members) else None)
                return copy
            case slice():
                return slice(part("start"), part("stop"), part("step"))
            case types.MethodType():
                return types.MethodType(part("__func__"), part("__self__"))
            case functools.partial():
                keywords = part("keywords", name=f"{name}.keywords")
                bound = functools.partial(part("func"), *part("args"), **keywords)
                return self.copy_attributes(bound, place, name, is_argument)
            case functools._lru_cache_wrapper():
                return mirrors.wrapper(self, place, name, part("__wrapped__"))
            case type() if _stays_itself(value):
                host.check(operator.is_, place, value)
                held.hold_class(self, value)
                return value
            case type() | types.ModuleType():
                pass
            case np.memmap():
                return self.inputs.array(host.read(np.asarray, place), name, is_argument)
            case _ if hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray):
                try:
                    view = host.read(np.from_dlpack, place)
                except (BufferError, RuntimeError) as error:
                    problem = f"{name}: {why_not_on_host(value, error)}"
                    raise self.trace.unsupported(problem) from error
                return self.inputs.array(view, name, is_argument)
            case _ if hasattr(type(value), "__array__"):
                raise self.trace.unsupported(
                    f"{name} is a {type(value).__name__}; apply np.asarray to it before the call"
                )
        return mirrors.mirror(self, place, name, is_argument)

    def _keep_bare(self, place: int) -> None:
        if hasattr(self.host.values[place], "__dict__"):
            self.namespaces.append(self.host.attribute(place, "__dict__"))

    def nest(self, place: int, name: str, is_argument: bool) -> Any:
        host, value = self.host, self.host.values[place]
        items = items_of(value)
        if len(items) > _MOST_SEPARATE_NUMBERS and {*map(type, items)} <= {int, float, bool, str}:
            self.host.pin(host.read(repr, place))
        else:
            if isinstance(value, dict):
                self.host.pin(host.read(tuple, place))
            else:
                host.check(recipe.has_length, place, len(value))
            keys = value if isinstance(value, dict) else range(len(value))
            items = [
                self.lift(host.item(place, key), f"{name}[{key!r}]", is_argument=is_argument)
                for key in keys
            ]
        copy = with_items(value, items)
        own_keys = self._keys(place, name, is_argument) if isinstance(value, dict) else []
        for real, own in zip(value, own_keys, strict=False):
            copy[own] = copy.pop(real)

        def changed() -> str | None:
            now = items_of(copy)
            same_keys = list(copy) == own_keys if isinstance(value, dict) else True
            is_same = len(now) == len(items) and all(map(operator.is_, now, items))
            return None if is_same and same_keys else name

        self.watchers.append(changed)
        return copy

    def _keys(self, place: int, name: str, is_argument: bool) -> list[Any]:
        """Those of a dict or a set. The user's code looks an object up by its stand-in."""
        keys = list(self.host.values[place])
        for number, key in enumerate(keys):
            if any(map(_is_object, leaves(key))):
                at = self.host.item(self.host.read(tuple, place), number)
                keys[number] = self.lift(at, f"key {number} of {name}", is_argument=is_argument)
        return keys


def _is_object(key: object) -> bool:
    """Unlike a string or a date, it is told apart by identity or has something of the user's."""
    if isinstance(key, _VALUES + _SINGLETONS):
        return False
    has_methods = bool(mirrors.own_methods(type(key)))
    return callable(key) or type(key).__hash__ is object.__hash__ or has_methods


def _holds_objects(value: object) -> bool:
    return isinstance(value, frozenset) and any(map(_is_object, leaves(tuple(value))))


def _stays_itself(kind: type) -> bool:
    is_nest = issubclass(kind, tuple | list | dict) and not mirrors.own_methods(kind)
    return is_nest or issubclass(kind, BaseException | enum.Enum)


def _is_plain_nest(nest: object) -> bool:
    return not mirrors.own_methods(type(nest)) and _is_bare(nest)


def _is_bare(nest: object) -> bool:
    return not getattr(nest, "__dict__", None)
