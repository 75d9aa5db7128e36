"""Passes that need to know only an operation's traits."""

from __future__ import annotations

from collections.abc import Hashable

from tensmith.ir.core import Block, Operation
from tensmith.ir.traits import Commutative, Isolated, Pure, Terminator, Varies


def is_dead(operation: Operation) -> bool:
    for result in operation.results:
        if result.uses:
            return False
    return isinstance(operation, Pure) and not isinstance(operation, Terminator)


def remove_dead_code(root: Operation) -> None:
    # Users come after what they use, so one sweep backwards removes whole chains.
    for operation in reversed(list(root.walk())[1:]):
        if is_dead(operation):
            operation.destroy()


def merge_common_subexpressions(root: Operation) -> None:
    """Replaces a pure operation with an equal one before it, in its block or one round it."""
    seen: dict[tuple[Block | None, Hashable], Operation] = {}
    for operation in root.walk():
        is_repeatable = isinstance(operation, Pure) and not isinstance(operation, Varies)
        if is_repeatable and operation.results and not operation.regions:
            key = _structure(operation)
            original = seen.get((operation.parent, key))
            outer = operation.parent_operation
            while not original and outer and not isinstance(outer, Isolated):
                original, outer = seen.get((outer.parent, key)), outer.parent_operation
            if original:
                for old, new in zip(operation.results, original.results, strict=True):
                    old.replace_all_uses_with(new)
                operation.destroy()
            else:
                seen[operation.parent, key] = operation


def _structure(operation: Operation) -> Hashable:
    operands = operation.operands
    if isinstance(operation, Commutative):
        operands = sorted(operands, key=id)
    types = [result.type for result in operation.results]
    return (type(operation), operation.attribute_key, *operands, *types)
