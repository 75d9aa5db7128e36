"""Creates operations at an insertion point."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

from tensmith.ir.core import Block, Operation, Value

Kind = TypeVar("Kind", bound=Operation)


class Builder:
    """Inserts before `before`, or at the block's end. New operations get the current `location`."""

    def __init__(self, block: Block, before: Operation | None = None) -> None:
        self.block = block
        self.before = before
        self.location = before.location if before else ""

    def create(self, kind: type[Kind], /, *operands: Value, **attributes: Hashable) -> Kind:
        operation = kind(operands, attributes, location=self.location)
        self.block.insert(operation, self.before)
        return operation
