"""The user's classes that get no stand-in: enums, exceptions, and plain kinds of tuple or dict.

The user's code reads their real attributes, so all that those hold is compiled in and checked.
"""

from __future__ import annotations

import enum
import inspect
import operator
import types
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith import recipe
from tensmith.frontends.numpy import held_code, libraries, mirrors
from tensmith.frontends.numpy.trees import is_nest

if TYPE_CHECKING:
    from tensmith.frontends.numpy.outside import Outside

# What `namedtuple` and `abc` put in a class.
_GENERATED = frozenset({"_abc_impl", "_asdict", "_field_defaults", "_fields", "_make", "_replace"})


def hold_class(outside: Outside, kind: type) -> None:
    for base in kind.__mro__:
        if libraries.is_library(base) or not _is_new(outside, base):
            continue
        _hold_attributes(outside, base, base.__name__)
        for method in mirrors.own_methods(base):
            held_code.hold(outside.trace, method, kind)
        for name, member in getattr(base, "__members__", {}).items():
            _hold(outside, member, f"{base.__name__}.{name}")


def _is_new(outside: Outside, value: object) -> bool:
    is_new = id(value) not in outside.held
    outside.held[id(value)] = value
    return is_new


def _data_names(owner: Any) -> list[str]:
    """Those that the user chose. Python adds names of its own at any time, as caches."""
    fixed = _GENERATED.union(*(getattr(owner, x, ()) for x in ("_fields", "__members__")))
    return [x for x in vars(owner) if x not in fixed and not (x[:1] == x[-1:] == "_")]


def _hold_attributes(outside: Outside, owner: Any, name: str) -> None:
    place, names = (
        outside.host.attribute(outside.host.constant(owner), "__dict__"),
        _data_names(owner),
    )
    outside.namespaces.append(place)
    outside.watchers.append(lambda: name if _data_names(owner) != names else None)
    for key in names:
        value = _hold_item(outside, place, key, f"{name}.{key}")
        is_method = isinstance(owner, type) and inspect.isroutine(value)
        if not is_method and not inspect.isdatadescriptor(value):
            _hold(outside, value, f"{name}.{key}")


def _hold_item(outside: Outside, place: int, key: object, name: str) -> Any:
    host, container = outside.host, outside.host.values[place]
    value = container[key]
    host.check(operator.is_, host.item(place, key), value)
    outside.watchers.append(lambda: name if container[key] is not value else None)
    return value


def _hold_summary(outside: Outside, summary: Callable[[Any], Any], value: Any, name: str) -> None:
    before = outside.host.pin(outside.host.read(summary, outside.host.constant(value)))
    outside.watchers.append(lambda: name if summary(value) != before else None)


def _hold(outside: Outside, value: Any, name: str) -> None:
    """`value` itself is known to stay. This sees to what is inside it."""
    if isinstance(value, type) and not libraries.is_library(value):
        hold_class(outside, value)
    elif _is_new(outside, value):
        for part in _parts(outside, value, name):
            _hold(outside, part, name)


def _parts(outside: Outside, value: Any, name: str) -> list[Any]:
    kind = type(value)
    if isinstance(value, enum.Enum):
        _hold_attributes(outside, value, name)
        return [kind, value.value]
    if isinstance(value, tuple | frozenset):
        return [kind, *value]
    if is_nest(value):
        _hold_summary(outside, tuple if isinstance(value, dict) else len, value, name)
        place = outside.host.constant(value)
        keys = value if isinstance(value, dict) else range(len(value))
        return [kind, *(_hold_item(outside, place, key, name) for key in keys)]
    if isinstance(value, set):
        _hold_summary(outside, frozenset, value, name)
        return list(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        _hold_summary(outside, _contents, value, name)
        return []
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType) and not libraries.is_library(value):
        held_code.hold(outside.trace, value, None)
        defaults = [value.__defaults__, value.__kwdefaults__]
        return _refuse(outside, name) if value.__closure__ else defaults
    if libraries.owns(value):
        return [] if libraries.is_pure(value) else _refuse(outside, name)
    if kind is types.SimpleNamespace or not libraries.is_library(kind):
        if not hasattr(value, "__dict__"):
            return _refuse(outside, name)
        _hold_attributes(outside, value, name)
        return [kind]
    # What is hashed by its value, as a number or a path is, cannot change.
    hasher: object = kind.__hash__
    is_value = hasher not in (None, object.__hash__) and not callable(value)
    return [] if is_value or kind in (object, types.NoneType) else _refuse(outside, name)


def _contents(array: Any) -> tuple[object, ...]:
    return array.shape, array.dtype, array.tobytes()


def _refuse(outside: Outside, name: str) -> list[Any]:
    raise outside.trace.unsupported(
        f"a change inside {name} would go unseen; keep that object in a global or a plain class"
    )


def keep_namespaces(outside: Outside) -> None:
    """A name that is added later may be one that `getattr` had a default for."""
    for place in outside.namespaces:
        outside.host.check(recipe.has_length, place, len(outside.host.values[place]))
