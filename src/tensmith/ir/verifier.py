"""Checks operations against their declarations, and that each value is defined before its uses."""

from __future__ import annotations

from tensmith.ir.core import Block, Operation, Value
from tensmith.ir.traits import Isolated


def verify(root: Operation) -> None:
    """Raises a VerifyError for the first fault in `root` or inside it."""
    root.check()
    # The open blocks, each with the nearest operation that isolates it.
    scopes: dict[Block | None, Operation | None] = {}
    # The operations passed so far. One with regions joins only after them.
    defined: set[Operation] = set()
    stack: list[tuple[Operation | Block, bool]] = [(root, False)]
    while stack:
        node, finished = stack.pop()
        if isinstance(node, Block):
            if finished:
                del scopes[node]
                continue
            owner = node.parent.parent if node.parent else None
            outer = scopes.get(owner.parent) if owner else None
            scopes[node] = owner if isinstance(owner, Isolated) else outer
            stack.append((node, True))
            stack += [(operation, False) for operation in reversed(list(node))]
        elif finished:
            defined.add(node)
        else:
            if node is not root:
                node.check()
                _check_operands(node, root, scopes, defined)
            if node.regions:
                stack.append((node, True))
                stack += [(block, False) for block in reversed(node.blocks)]
            else:
                defined.add(node)


def _check_operands(
    user: Operation,
    root: Operation,
    scopes: dict[Block | None, Operation | None],
    defined: set[Operation],
) -> None:
    scope = scopes[user.parent]
    for number, operand in enumerate(user.operands):
        if (user, number) not in operand.uses:
            raise user.error(f"operand {number} was changed without set_operand")
        owner = operand.owner
        home = owner if isinstance(owner, Block) else owner.parent
        if home in scopes:
            visible = scopes[home] is scope and (owner is home or owner in defined)
        else:
            visible = scope is None and _surrounds(operand, root)
        if not visible:
            raise user.error(f"operand {number} is not defined before it, or is out of its reach")


def _surrounds(value: Value, root: Operation) -> bool:
    """Whether the value belongs to a block round `root`. Order out there is not root's affair."""
    home = value.owner if isinstance(value.owner, Block) else value.owner.parent
    operation: Operation | None = root
    while operation and operation.parent is not home:
        operation = operation.parent_operation
    return home is not None and operation is not None
