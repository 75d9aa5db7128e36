"""What passes may assume of an operation without knowing which it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensmith.ir.core import Operation


class Trait:
    """The base of properties that an operation claims by inheriting them."""

    @staticmethod
    def verify_trait(operation: Operation) -> None:
        """Raises `operation.error(...)` if the claim is false. Each trait's own is called."""


class Interface:
    """The base of sets of methods that an operation promises by inheriting them."""


class Pure(Trait):
    """Its results depend only on its operands and attributes, and it has no other effect."""


class Varies(Trait):
    """Though pure in all else, it may give other results each time, so no two are one."""


class Commutative(Trait):
    """The order of its operands does not matter."""


class Terminator(Trait):
    """It ends a block, and hands its operands to the operation round it."""

    @staticmethod
    def verify_trait(operation: Operation) -> None:
        operation.expect(operation.next is None, "a terminator must end its block")


class Isolated(Trait):
    """Its regions use no value from outside."""
