"""The declaration of an operation's attribute."""

from __future__ import annotations

from collections.abc import Callable
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

if TYPE_CHECKING:
    from tensmith.ir.core import Operation

T = TypeVar("T")


class Attribute(Generic[T]):
    """Declares an attribute in an operation's class. Its values are checked against `T`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        # `Attribute[T]()` leaves its subscript on the instance.
        (hint,) = get_args(getattr(self, "__orig_class__", None)) or (object,)
        self.expected = hint.__name__ if isinstance(hint, type) else str(hint)
        self.accepts = _test_for(hint)

    def __get__(self, operation: Operation | None, owner: type) -> T:
        value: Any = self if operation is None else operation.attributes[self.name]
        return value  # type: ignore[no-any-return]


def _test_for(hint: Any) -> Callable[[object], bool]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: value in parts
    if origin is tuple and parts[-1:] == (...,):
        each = _test_for(parts[0])
        return lambda value: isinstance(value, tuple) and all(map(each, value))
    tests = list(map(_test_for, parts))
    if origin is tuple:
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(tests)
            and all(test(part) for test, part in zip(tests, value, strict=True))
        )
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    kind = {Any: object, float: int | float}.get(hint, origin or hint)
    return lambda value: isinstance(value, kind)
