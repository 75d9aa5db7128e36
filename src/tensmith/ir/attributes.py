"""The declaration of an operation's attribute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from tensmith.hints import matcher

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
        self.accepts = matcher(hint)

    def __get__(self, operation: Operation | None, owner: type) -> T:
        value: Any = self if operation is None else operation.attributes[self.name]
        return value  # type: ignore[no-any-return]
