"""Copies of the user's functions whose globals, cells and defaults are stand-ins."""

from __future__ import annotations

import builtins
import operator
import sys
import types
from functools import partial
from typing import TYPE_CHECKING, Any

from tensmith import recipe
from tensmith.frontends.numpy import classes, identities, libraries

if TYPE_CHECKING:
    from tensmith.frontends.numpy.outside import Outside

# Python itself reads or writes these in a function's globals.
_OWN_NAMES = ("__name__", "__builtins__", "__warningregistry__", "__package__", "__spec__")
_LABELS = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")


class _Scope(dict[str, Any]):
    """It keeps nothing, so Python asks it for every global. What it holds was assigned."""

    def __init__(self, outside: Outside, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _OWN_NAMES if name in real})
        self["__builtins__"] = _Builtins(self)
        self._outside, self._real = outside, real
        self._given: dict[str, Any] = {}
        outside.watchers.append(self._changed)

    def __missing__(self, name: str, frame: types.FrameType | None = None) -> Any:
        outside, host = self._outside, self._outside.host
        if name not in self._given:
            place = host.constant(self._real)
            if name in self._real:
                self._given[name] = outside.lift(host.item(place, name), name)
            else:
                host.pin(host.read(operator.contains, place, host.constant(name)))
                self._given[name] = _builtin(outside, name)
        value = self._given[name]
        if value is super:
            return partial(classes.super_of, outside)
        return libraries.as_loaded(outside.trace, value, frame or sys._getframe(1))

    def _changed(self) -> str | None:
        assigned = (name for name in self if name not in _OWN_NAMES)
        return next((x for x in assigned if self[x] is not self._given.get(x, self)), None)

    def _import(self, name: str, scope: Any, *args: Any) -> Any:
        module = builtins.__import__(name, self._real, *args)
        return self._outside.lift(self._outside.host.constant(module), name)


class _Builtins(dict[str, Any]):
    """The body of a class reads its globals without `__missing__`, and then comes here."""

    def __init__(self, scope: _Scope) -> None:
        super().__init__(__import__=scope._import, __build_class__=builtins.__build_class__)
        # Python finds these in the dict itself, when it copies an iterator or a method.
        self.update(iter=iter, getattr=getattr, reversed=reversed)
        self._scope = scope

    def __getitem__(self, name: str) -> Any:
        if name.startswith("__") and name in self:
            return super().__getitem__(name)
        return self._scope.__missing__(name, sys._getframe(1))


def _builtin(outside: Outside, name: str) -> Any:
    value = vars(builtins)[name]
    if value is type:
        return outside.lift(outside.host.constant(type), name)
    return libraries.stand_in(outside.trace, value) if libraries.owns(value) else value


def rebound(outside: Outside, place: int, name: str, is_argument: bool) -> types.FunctionType:
    """An argument may be a new closure each time. Any other function is expected to stay."""
    host, real = outside.host, outside.host.values[place]
    if is_argument:
        host.check(recipe.has_type, place, types.FunctionType)
        host.check(operator.is_, host.attribute(place, "__globals__"), real.__globals__)
    elif host.step_at(place).role != "constant":
        host.check(operator.is_, place, real)
    # Reloading in a notebook replaces the code of the function that is already there.
    host.check(operator.is_, host.attribute(place, "__code__"), real.__code__)

    cells = [
        outside.cells.setdefault(id(cell), types.CellType()) for cell in real.__closure__ or ()
    ]
    scope = _Scope(outside, real.__globals__)
    copy = types.FunctionType(real.__code__, scope, real.__name__, None, tuple(cells))
    for label in _LABELS:
        setattr(copy, label, getattr(real, label))
    outside.remember(place, copy)
    for number, (variable, cell) in enumerate(zip(real.__code__.co_freevars, cells, strict=True)):
        if is_argument:
            at = host.item(host.attribute(place, "__closure__"), number)
        else:
            at = host.constant(real.__closure__[number])
        _fill(outside, cell, at, variable, is_argument)
    if defaults := real.__defaults__:
        at = host.attribute(place, "__defaults__")
        if is_argument or not {*map(type, defaults)} <= {bool, int, float, str, types.NoneType}:
            defaults = outside.lift(at, f"the defaults of {name}", is_argument=is_argument)
        else:
            host.check(operator.is_, at, defaults)
        copy.__defaults__ = defaults
    if real.__kwdefaults__:
        copy.__kwdefaults__ = outside.attribute(
            place, "__kwdefaults__", f"the defaults of {name}", is_argument=is_argument
        )
    outside.copy_attributes(copy, place, name, is_argument)
    outside.words |= _words_in(real.__code__)
    outside.trace.compares_identities |= identities.compares_identities(real.__code__)
    return copy


def keep_labels(outside: Outside) -> None:
    """Few functions read another's name, so it is checked only if their code spells it out."""
    host = outside.host
    for label in [x for x in _LABELS if x in outside.words]:
        for place in outside.places_of(types.FunctionType):
            host.pin(host.read(repr, host.attribute(place, label)))


def _words_in(code: types.CodeType) -> set[object]:
    inner = [_words_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    tuples = [x for x in code.co_consts if isinstance(x, tuple)]
    return set(code.co_names).union(code.co_consts, *inner, *tuples)


def _fill(outside: Outside, cell: types.CellType, place: int, name: str, is_argument: bool) -> None:
    # A variable that has no value yet stays so, and Python says so if it is read.
    if _is_empty(outside.host.values[place]):
        return
    value = outside.attribute(place, "cell_contents", name, is_argument=is_argument)
    if _is_empty(cell):
        cell.cell_contents = value
        outside.watchers.append(lambda: name if cell.cell_contents is not value else None)


def _is_empty(cell: types.CellType) -> bool:
    return bool(cell == types.CellType())
