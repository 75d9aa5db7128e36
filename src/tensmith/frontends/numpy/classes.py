"""`type` and `super`, which would otherwise give a stand-in's own class, or real methods."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from tensmith.frontends.numpy import libraries
from tensmith.frontends.numpy.mirrors import Mirror, bound, lift_constant, real_class

if TYPE_CHECKING:
    from tensmith.frontends.numpy.outside import Outside


class Type(libraries.Function):
    """`type`, which tells what a stand-in stands for, whoever calls it."""

    def __init__(self, outside: Outside) -> None:
        super().__init__(type, partial(_type_of, outside))

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, type)


def _type_of(outside: Outside, value: Any, /) -> Any:
    kind = value.__class__
    return outside.lift(outside.host.constant(kind), kind.__name__)


def super_of(outside: Outside, *args: Any) -> Any:
    """`super(...)`, whose methods would otherwise run with their real globals."""
    frame = sys._getframe(1)
    own, self = args or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
    if not isinstance(self, Mirror) or isinstance(real_class(self), type):
        raise outside.trace.unsupported("super() compiles only in the methods of instances")
    order = self.__class__.__mro__
    return _Super(partial(_inherited, self, order[order.index(real_class(own)) + 1 :]))


def _inherited(self: Mirror, bases: tuple[type, ...], name: str) -> Any:
    base = next((x for x in bases if name in vars(x)), object)
    if isinstance(found := vars(base).get(name), property):
        return lift_constant(self._original, found.fget)(self)
    return (lambda: None) if (base, name) == (object, "__init__") else bound(self, base, name)


class _Super:
    def __init__(self, look_up: Any) -> None:
        self.look_up = look_up

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "look_up")(name)
