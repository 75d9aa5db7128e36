"""Stand-ins for the user's own objects, classes and modules, which lift each attribute read."""

from __future__ import annotations

import dataclasses
import dis
import inspect
import operator
import sys
import types
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tensmith.frontends.numpy import libraries

if TYPE_CHECKING:
    from tensmith.frontends.numpy.outside import Outside

# Special methods that a mirror has its own version of, or that make no sense on one.
_NOT_FORWARDED = frozenset({
    "__class__", "__class_getitem__", "__del__", "__delattr__", "__getattr__", "__getattribute__",
    "__init__", "__init_subclass__", "__new__", "__setattr__", "__subclasshook__",
})  # fmt: skip
_MISSING = object()


@dataclasses.dataclass(frozen=True)
class Original:
    """An object at a place; or, with no place, one of that class that is made while tracing."""

    outside: Outside
    kind: type
    place: int | None
    name: str
    is_argument: bool = False


class Mirror:
    """One that is made while tracing keeps its attributes in its own `__dict__`."""

    __slots__ = ("__dict__", "_original")
    _original: Original

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The user's code gets the class's stand-in. `isinstance` needs the real one."""
        kind, frame = self._original.kind, sys._getframe(1)
        is_read = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("LOAD_")
        is_users = type(frame.f_globals) is not dict
        is_lifted = (is_read and is_users) or libraries.is_callee(frame)
        return _lift_constant(self._original, kind) if is_lifted else kind

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise self._original.outside.trace.unsupported(
            f"{self._original.name} cannot be copied in a compiled function; call its class"
        )

    def __getattr__(self, name: str) -> Any:
        value = _attribute(self, name)
        return libraries.as_loaded(self._original.outside.trace, value, sys._getframe(1))

    def __setattr__(self, name: str, value: Any) -> None:
        original = self._original
        found = inspect.getattr_static(original.kind, name, None)
        if isinstance(found, property) and found.fset:
            _lift_constant(original, found.fset)(self, value)
        elif original.place is None:
            vars(self)[name] = value
        # After `self.w += x`, Python stores the array that was already there.
        elif getattr(self, name, _MISSING) is not value:
            raise original.outside.trace.unsupported(changed_message(f"{original.name}.{name}"))


_OWN = vars(Mirror)["__dict__"]


def changed_message(name: str) -> str:
    return (
        f"a compiled function cannot rebind or resize {name}, which lives outside it; "
        "return the new value, or write into an array with `[...] =`"
    )


def own_methods(kind: type) -> list[types.FunctionType]:
    """Those that the user wrote."""
    bases = [base for base in kind.__mro__ if not libraries.is_library(base)]
    members = [_function_in(member) for base in bases for member in vars(base).values()]
    functions = [x for x in members if isinstance(x, types.FunctionType)]
    # A named tuple's constructor is generated, with globals of its own.
    return [x for x in functions if not (libraries.is_library(x) or x.__name__ == "__new__")]


def check_methods(outside: Outside, kind: type) -> None:
    """An enum's members must stay themselves, so their methods run with their real globals."""
    for method in own_methods(kind):
        check_reads(outside, method, kind)


def check_reads(outside: Outside, function: types.FunctionType, kind: type | None) -> None:
    """The only globals that it may read are libraries and `kind`."""
    for name in [x for x in function.__code__.co_names if x in function.__globals__]:
        if not (
            (kind and function.__globals__[name] is kind)
            or libraries.owns(function.__globals__[name])
        ):
            raise outside.trace.unsupported(
                f"a change to {name} would go unseen, since {function.__qualname__} reads it; "
                "make that a function outside the enum or class"
            )


def _function_in(member: Any) -> Any:
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def mirror(outside: Outside, place: int, name: str, is_argument: bool) -> Any:
    value = outside.host.values[place]
    if isinstance(value, type | types.ModuleType):
        outside.host.check(operator.is_, place, value)
    return _make(Original(outside, type(value), place, name, is_argument))


def _make(original: Original) -> Mirror:
    """Python looks special methods up on the class, so each mirror gets a class to suit."""

    def forwarder(name: str) -> Any:
        return lambda self, /, *args, **keywords: _attribute(self, name)(*args, **keywords)

    kind = original.kind
    members: dict[str, Any] = {"is_made_while_tracing": original.place is None}
    if issubclass(kind, type):
        real = original.outside.host.values[original.place or 0]
        members["__call__"] = _instantiate
        members["__instancecheck__"] = lambda self, value: isinstance(value, real)
    elif not issubclass(kind, types.ModuleType):
        for name in {name for base in kind.__mro__[:-1] for name in vars(base)} - _NOT_FORWARDED:
            if name.startswith("__") and inspect.isroutine(getattr(kind, name, None)):
                members[name] = forwarder(name)
    if dataclasses.is_dataclass(kind):
        members["__dataclass_fields__"] = kind.__dataclass_fields__
    if original.place is not None:
        members["__dict__"] = property(lambda self: _attribute(self, "__dict__"))
    result: Mirror = object.__new__(type(kind.__name__, (Mirror,), members))
    object.__setattr__(result, "_original", original)
    if original.place is not None:
        original.outside.watchers.append(lambda: original.name if _OWN.__get__(result) else None)
    return result


def _attribute(self: Mirror, name: str) -> Any:
    original = self._original
    outside, host, place = original.outside, original.outside.host, original.place
    found = inspect.getattr_static(original.kind, name, _MISSING)
    if isinstance(found, property) and isinstance(found.fget, types.FunctionType):
        host.check(operator.is_, host.attribute(host.constant(original.kind), name), found)
        return _lift_constant(original, found.fget)(self)
    if place is None:
        if isinstance(found, types.MemberDescriptorType) or found is _MISSING:
            raise AttributeError(f"{original.kind.__name__!r} object has no attribute {name!r}")
        return _bound(self, original.kind, name)
    if not hasattr(host.values[place], name):
        host.pin(host.read(hasattr, place, host.constant(name)))
        raise AttributeError(f"{original.name} has no attribute {name!r}")
    is_nest = issubclass(original.kind, tuple | list | dict)
    if is_nest and name in _READERS and not isinstance(found, types.FunctionType):
        return getattr(outside.nest(place, original.name, original.is_argument), name)
    full_name = f"{original.name}.{name}"
    return outside.attribute(place, name, full_name, is_argument=original.is_argument)


_READERS = ("__getitem__", "__iter__", "__len__", "__contains__", "get", "items", "keys", "values")


def _lift_constant(original: Original, value: Any) -> Any:
    return original.outside.lift(original.outside.host.constant(value), original.name)


def _bound(self: Any, kind: type, name: str) -> Any:
    """An attribute of the class, as the instance sees it."""
    outside = self._original.outside
    place = outside.host.constant(kind)
    value = outside.attribute(place, name, f"{kind.__name__}.{name}", is_argument=False)
    is_method = isinstance(inspect.getattr_static(kind, name), types.FunctionType)
    return types.MethodType(value, self) if is_method else value


def _real_class(kind: Any) -> Any:
    if not isinstance(kind, Mirror):
        return kind
    return kind._original.outside.host.values[kind._original.place or 0]


def _instantiate(self: Mirror, /, *args: Any, **keywords: Any) -> Mirror:
    outside, kind = self._original.outside, _real_class(self)
    if kind.__new__ is not object.__new__ or hasattr(kind, "__getattr__"):
        raise outside.trace.unsupported(
            f"a {kind.__name__} cannot be made in a compiled function, because of its __new__ or "
            "__getattr__; use a plain class, a dataclass or a tuple"
        )
    instance = _make(Original(outside, kind, None, kind.__name__))
    if kind.__init__ is not object.__init__:
        _bound(instance, kind, "__init__")(*args, **keywords)
    return instance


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
    if not isinstance(self, Mirror) or isinstance(_real_class(self), type):
        raise outside.trace.unsupported("super() compiles only in the methods of instances")
    order = self.__class__.__mro__
    return _Super(partial(_inherited, self, order[order.index(_real_class(own)) + 1 :]))


def _inherited(self: Mirror, bases: tuple[type, ...], name: str) -> Any:
    base = next((x for x in bases if name in vars(x)), object)
    if isinstance(found := vars(base).get(name), property):
        return _lift_constant(self._original, found.fget)(self)
    return (lambda: None) if (base, name) == (object, "__init__") else _bound(self, base, name)


class _Super:
    def __init__(self, look_up: Any) -> None:
        self.look_up = look_up

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "look_up")(name)
