"""The mutable structure of the IR, which keeps its use lists true through every change."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from tensmith.errors import VerifyError

T = TypeVar("T")


class Type:
    """The base of a dialect's types, which are immutable and compare by value."""


class Value:
    """An operation's result, or a block's argument."""

    __slots__ = ("owner", "type", "uses")

    def __init__(self, type: Type, owner: Operation | Block) -> None:
        self.type = type
        self.owner = owner
        # An ordered set of (user, operand number).
        self.uses: dict[tuple[Operation, int], None] = {}

    @property
    def users(self) -> list[Operation]:
        return list(dict.fromkeys(user for user, _ in self.uses))

    def replace_all_uses_with(self, other: Value) -> None:
        for user, number in list(self.uses):
            user.set_operand(number, other)


class Attribute(Generic[T]):
    """Declares an attribute in an operation's class, and reads it with its type."""

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.name = name
        owner.attribute_names = (*owner.attribute_names, name)

    def __get__(self, operation: Operation, owner: type[Operation]) -> T:
        value: T = operation.attributes[self.name]
        return value


class Operation:
    """A subclass declares one kind of operation. Its traits and interfaces are its other bases."""

    name: ClassVar[str]
    attribute_names: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        operands: Sequence[Value] = (),
        attributes: Mapping[str, Hashable] | None = None,
        regions: Sequence[Region] = (),
        location: str = "",
    ) -> None:
        self.operands = list(operands)
        self.attributes: dict[str, Any] = dict(attributes or {})
        self.regions = tuple(regions)
        # Where in the user's program it came from.
        self.location = location
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        if set(self.attributes) != set(self.attribute_names):
            raise self.error(f"expected the attributes {self.attribute_names}")
        self.results = tuple(Value(type, self) for type in self.result_types())
        for number, operand in enumerate(self.operands):
            operand.uses[self, number] = None

    def result_types(self) -> Sequence[Type]:
        """Verifies the operands and attributes, and infers the results from them."""
        return ()

    def set_operand(self, number: int, value: Value) -> None:
        del self.operands[number].uses[self, number]
        self.operands[number] = value
        value.uses[self, number] = None

    def erase(self) -> None:
        if any(result.uses for result in self.results):
            raise self.error("it cannot be erased while its results are used")
        for operation in self.walk():
            for number, operand in enumerate(operation.operands):
                del operand.uses[operation, number]
        if self.parent:
            self.parent.remove(self)

    def walk(self) -> Iterator[Operation]:
        """This operation and all those inside it, in order."""
        stack = [self]
        while stack:
            operation = stack.pop()
            yield operation
            blocks = [block for region in operation.regions for block in region.blocks]
            stack.extend(reversed([inner for block in blocks for inner in block]))

    def error(self, problem: str) -> VerifyError:
        operands = ", ".join(str(operand.type) for operand in self.operands)
        return VerifyError(f"{problem}, in {self.name}({operands}) {self.attributes}")


class Block:
    """A list of operations. Iterating is safe while the current one is erased."""

    def __init__(self, argument_types: Sequence[Type] = ()) -> None:
        self.arguments = tuple(Value(type, self) for type in argument_types)
        self.first: Operation | None = None
        self.last: Operation | None = None

    def __iter__(self) -> Iterator[Operation]:
        operation = self.first
        while operation:
            following = operation.next
            yield operation
            operation = following

    def insert(self, operation: Operation, before: Operation | None = None) -> None:
        """By default, at the end."""
        operation.parent = self
        self._link(before.previous if before else self.last, operation)
        self._link(operation, before)

    def remove(self, operation: Operation) -> None:
        self._link(operation.previous, operation.next)
        operation.parent = operation.previous = operation.next = None

    def _link(self, earlier: Operation | None, later: Operation | None) -> None:
        if earlier:
            earlier.next = later
        else:
            self.first = later
        if later:
            later.previous = earlier
        else:
            self.last = earlier


class Region:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = list(blocks)
