"""Stand-ins for the user's own objects, classes and modules, which lift each attribute read."""

from __future__ import annotations

import copy
import dataclasses
import dis
import inspect
import operator
import sys
import types
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from tensmith.frontends.numpy import libraries
from tensmith.frontends.numpy.number import is_traced_code
from tensmith.frontends.numpy.trees import items_of

if TYPE_CHECKING:
    from tensmith.frontends.numpy.outside import Outside

# Special methods that a mirror has its own version of, or that make no sense on one.
_NOT_FORWARDED = frozenset({
    "__class__", "__class_getitem__", "__del__", "__delattr__", "__getattr__", "__getattribute__",
    "__init__", "__init_subclass__", "__new__", "__setattr__", "__subclasshook__",
})  # fmt: skip
_COPYING = ("__new__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_READERS = ("__getitem__", "__iter__", "__len__", "__contains__", "get", "items", "keys", "values")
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

    _original: ClassVar[Original]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The user's code gets the class's stand-in. `isinstance` needs the real one."""
        kind, frame = self._original.kind, sys._getframe(1)
        is_read = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("LOAD_")
        is_lifted = (is_read and is_traced_code(frame)) or libraries.is_callee(frame)
        return lift_constant(self._original, kind) if is_lifted else kind

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise self._original.outside.trace.unsupported(
            f"{self._original.name} cannot be copied in a compiled function; call its class"
        )

    def __copy__(self, memo: dict[int, Any] | None = None) -> Any:
        outside, kind = self._original.outside, self._original.kind
        if callable(self) and libraries.is_library(kind):
            return self
        if issubclass(type(self), tuple):
            return self if memo is None else self._make(copy.deepcopy(items_of(self), memo))
        if not (kind is types.SimpleNamespace or _is_copied_by_attributes(kind)):
            self.__reduce_ex__(None)
        result = _make(Original(outside, kind, None, kind.__name__))
        slots = dict(inspect.getmembers_static(kind, inspect.ismemberdescriptor))
        state = {x: getattr(self, x) for x in slots if x != "__dict__" and hasattr(self, x)}
        state |= getattr(self, "__dict__", {})
        if memo is not None:
            memo[id(self)] = result
        vars(result).update(state if memo is None else copy.deepcopy(state, memo))
        return result

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        value = _attribute(self, name)
        return libraries.as_loaded(self._original.outside.trace, value, sys._getframe(1))

    def __setattr__(self, name: str, value: Any) -> None:
        original = self._original
        found = inspect.getattr_static(original.kind, name, None)
        if isinstance(found, property) and found.fset:
            lift_constant(original, found.fset)(self, value)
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


def _function_in(member: Any) -> Any:
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def mirror(outside: Outside, place: int, name: str, is_argument: bool) -> Any:
    value = outside.host.values[place]
    if isinstance(value, type | types.ModuleType):
        outside.host.check(operator.is_, place, value)
    return _make(Original(outside, type(value), place, name, is_argument))


def wrapper(outside: Outside, place: int, name: str, function: Any) -> Any:
    """It has the attributes of the decorated function at `place`, and calls `function`."""
    original = Original(outside, type(outside.host.values[place]), place, name)
    bind = lambda self, instance, _: self if instance is None else types.MethodType(self, instance)  # noqa: E731
    return _make(original, __call__=staticmethod(function), __get__=bind)


def is_named_tuple(kind: type) -> bool:
    """With the constructor that was generated for it."""
    return issubclass(kind, tuple) and "_fields" in vars(_owner(kind, "__new__"))


def tuple_class(outside: Outside, kind: type) -> Any:
    """Its instances are real named tuples, but what the user put in their class is lifted."""
    if kind not in outside.trace.stand_ins:
        members: dict[str, Any] = {"_original": Original(outside, kind, None, kind.__name__)}
        for base in [x for x in kind.__mro__ if not libraries.is_library(x)]:
            for name, member in vars(base).items():
                is_data = name[0] != "_" and name not in getattr(kind, "_fields", ())
                if is_data or _function_in(member) in own_methods(kind):
                    members[name] = property(partial(_attribute, name=name))
        outside.trace.stand_ins[kind] = type(kind.__name__, (Mirror, kind), members)
    return outside.trace.stand_ins[kind]


def _owner(kind: type, name: str) -> Any:
    return next((base for base in kind.__mro__ if name in vars(base)), None)


def _is_copied_by_attributes(kind: type) -> bool:
    own = [getattr(kind, x) for x in _COPYING if _owner(kind, x) not in (object, None)]
    return all(getattr(method, "__module__", None) == "dataclasses" for method in own)


def _make(original: Original, **own: Any) -> Mirror:
    """Python looks special methods up on the class, so each mirror gets a class to suit."""

    def forwarder(name: str) -> Any:
        return lambda self, /, *args, **keywords: _attribute(self, name)(*args, **keywords)

    kind = original.kind
    members: dict[str, Any] = {"_original": original}
    for label in ("__doc__", "__module__"):
        members[label] = property(partial(_attribute, name=label))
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
    result: Mirror = object.__new__(type(kind.__name__, (Mirror,), members | own))
    if original.place is not None:
        original.outside.watchers.append(lambda: original.name if _OWN.__get__(result) else None)
    return result


def _attribute(self: Mirror, name: str) -> Any:
    original = self._original
    outside, host, place = original.outside, original.outside.host, original.place
    found = inspect.getattr_static(original.kind, name, _MISSING)
    if isinstance(found, property) and isinstance(found.fget, types.FunctionType):
        host.check(operator.is_, host.attribute(host.constant(original.kind), name), found)
        return lift_constant(original, found.fget)(self)
    if place is None:
        if isinstance(found, cached_property):
            return vars(self).setdefault(name, lift_constant(original, found.func)(self))
        if found is _MISSING:
            host.pin(host.read(hasattr, host.constant(original.kind), host.constant(name)))
        if isinstance(found, types.MemberDescriptorType) or found is _MISSING:
            raise AttributeError(f"{original.kind.__name__!r} object has no attribute {name!r}")
        return bound(self, original.kind, name)
    if not hasattr(host.values[place], name):
        host.pin(host.read(hasattr, place, host.constant(name)))
        raise AttributeError(f"{original.name} has no attribute {name!r}")
    is_nest = issubclass(original.kind, tuple | list | dict)
    if is_nest and name in _READERS and not isinstance(found, types.FunctionType):
        return getattr(outside.nest(place, original.name, original.is_argument), name)
    full_name = f"{original.name}.{name}"
    return outside.attribute(place, name, full_name, is_argument=original.is_argument)


def lift_constant(original: Original, value: Any) -> Any:
    return original.outside.lift(original.outside.host.constant(value), original.name)


def bound(self: Any, kind: type, name: str) -> Any:
    """An attribute of the class, as the instance sees it."""
    outside = self._original.outside
    place = outside.host.constant(kind)
    value = outside.attribute(place, name, f"{kind.__name__}.{name}", is_argument=False)
    found = inspect.getattr_static(kind, name)
    if isinstance(found, staticmethod | classmethod) or not hasattr(type(found), "__get__"):
        return value
    if not callable(found):
        raise outside.trace.unsupported(
            f"{kind.__name__}.{name} is a descriptor, which compiles only for an object that is "
            "made outside the compiled function; use a property"
        )
    return types.MethodType(value, self)


def real_class(kind: Any) -> Any:
    if not isinstance(kind, Mirror):
        return kind
    return kind._original.outside.host.values[kind._original.place or 0]


def _instantiate(self: Mirror, /, *args: Any, **keywords: Any) -> Any:
    outside, kind = self._original.outside, real_class(self)
    if is_named_tuple(kind):
        place = outside.host.constant(kind.__new__)
        given = outside.attribute(place, "__defaults__", kind.__name__, is_argument=False) or ()
        defaults = dict(zip(reversed(kind._fields[len(args) :]), reversed(given), strict=False))
        return tuple_class(outside, kind)(*args, **defaults | keywords)
    if kind.__new__ is not object.__new__ or hasattr(kind, "__getattr__"):
        raise outside.trace.unsupported(
            f"a {kind.__name__} cannot be made in a compiled function, because of its __new__ or "
            "__getattr__; use a plain class, a dataclass or a tuple"
        )
    instance = _make(Original(outside, kind, None, kind.__name__))
    if kind.__init__ is not object.__init__:
        bound(instance, kind, "__init__")(*args, **keywords)
    return instance
