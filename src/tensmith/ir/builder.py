"""Creates operations at an insertion point."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tensmith.errors import VerifyError
from tensmith.ir.core import Block, Operation, Value
from tensmith.ir.location import Location, calling_line

Kind = TypeVar("Kind", bound=Operation)


class Builder:
    """Inserts before `before`, or at the block's end.

    New operations get `location`; while that is None, the Python line that asked for them.
    """

    def __init__(self, block: Block, before: Operation | None = None) -> None:
        self.block = block
        self.before = before
        self.location: Location | None = before.location if before else None
        self.on_insert: Callable[[Operation], None] | None = None

    def move_to_start(self, block: Block) -> None:
        self.block, self.before = block, block.first

    def move_to_end(self, block: Block) -> None:
        self.block, self.before = block, None

    def move_before(self, operation: Operation) -> None:
        if operation.parent is None:
            raise operation.error("it is in no block, so nothing can go beside it")
        self.block, self.before = operation.parent, operation

    def move_after(self, operation: Operation) -> None:
        self.move_before(operation)
        self.before = operation.next

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Builds at the end of another block, then comes back."""
        point = self.block, self.before
        self.move_to_end(block)
        try:
            yield
        finally:
            self.block, self.before = point

    def create(self, kind: type[Kind], /, *operands: Value, **attributes: Hashable) -> Kind:
        """For an operation that has no regions, and infers its result types or has none."""
        return self.insert(kind(operands, None, attributes, (), self.location))

    def build(self, kind: type[Kind], /, *arguments: Any, **keywords: Any) -> Kind:
        """Calls the operation's `build` hook. All that it makes is located at this call."""
        given, self.location = self.location, self.where()
        try:
            return kind.build(self, *arguments, **keywords)
        finally:
            self.location = given

    def insert(self, operation: Kind) -> Kind:
        if self.location:
            operation.location = self.location
        self.block.insert(operation, self.before)
        if self.on_insert:
            self.on_insert(operation)
        return operation

    def where(self) -> Location:
        return self.location or calling_line()

    def error(self, problem: str) -> VerifyError:
        return VerifyError(f"{self.where()}: {problem}")
