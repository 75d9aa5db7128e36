"""Passes that need to know only which operations are pure."""

from __future__ import annotations

from tensmith.ir.core import Operation
from tensmith.ir.traits import Pure


def remove_dead_code(root: Operation) -> None:
    for operation in reversed(list(root.walk())):
        if isinstance(operation, Pure) and not any(result.uses for result in operation.results):
            operation.erase()


def merge_common_subexpressions(root: Operation) -> None:
    first_seen: dict[object, Operation] = {}
    for operation in list(root.walk()):
        if isinstance(operation, Pure) and not operation.regions:
            attributes = tuple(operation.attributes[name] for name in operation.attribute_names)
            key = (operation.parent, type(operation), tuple(operation.operands), attributes)
            original = first_seen.setdefault(key, operation)
            if original is not operation:
                for old, new in zip(operation.results, original.results, strict=True):
                    old.replace_all_uses_with(new)
                operation.erase()
