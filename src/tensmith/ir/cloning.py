"""Copies operations. Types and attributes are immutable, so the copy shares them."""

from __future__ import annotations

from typing import TypeVar

from tensmith.ir.core import Block, Operation, Region, Value

Kind = TypeVar("Kind", bound=Operation)


def clone(root: Kind, values: dict[Value, Value] | None = None) -> Kind:
    """A copy of `root` and all inside it, in no block.

    `values` replaces operands from outside, and gains each old value with its copy.
    """
    values = {} if values is None else values
    blocks: dict[Block | None, Block] = {}
    inside = root.walk()
    copy = _without_contents(next(inside), values, blocks)
    for operation in inside:
        blocks[operation.parent].insert(_without_contents(operation, values, blocks))
    assert isinstance(copy, type(root))
    return copy


def _without_contents(
    original: Operation, values: dict[Value, Value], blocks: dict[Block | None, Block]
) -> Operation:
    # The constructor would verify regions that are still empty.
    copy = object.__new__(type(original))
    copy.attributes, copy.location = dict(original.attributes), original.location
    copy.parent = copy.previous = copy.next = None
    copy.operands = [values.get(operand, operand) for operand in original.operands]
    for number, operand in enumerate(copy.operands):
        operand.uses[copy, number] = None
    copy.results = tuple([Value(result.type, copy) for result in original.results])
    values.update(zip(original.results, copy.results, strict=True))
    for block in original.blocks:
        blocks[block] = Block([argument.type for argument in block.arguments])
        values.update(zip(block.arguments, blocks[block].arguments, strict=True))
    copy.regions = tuple(Region([blocks[x] for x in region.blocks]) for region in original.regions)
    for region in copy.regions:
        region.parent = copy
    return copy
