"""Cuts a graph into groups that each become one kernel with one result.

An operator joins the group that holds all its users, and a view joins every group that reads it.
The cuts fall before contractions, so a group is a contraction or two with the work that follows:
bias, activation, residual, norm. How a group's loops then share work is the scheduler's choice.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tensmith import ir
from tensmith.graph.dialect import Fusion, Graph, TensorOp
from tensmith.graph.interfaces import InMemory, InPlace, Permutes, Regroups, Repeats
from tensmith.graph.types import shape_of
from tensmith.loops.estimates import estimate
from tensmith.loops.polynomial import product
from tensmith.ordering import post_order

# Keeps the cost of scheduling linear in the size of the graph.
_MOST_OPERATORS = 64
# Of operators with this many operands, a group holds only one.
_MANY_OPERANDS = 16
# Every reader of a chain of views repeats it, so a longer one is cut by storing a view.
_MOST_VIEWS = 32


@dataclass(eq=False)
class Group:
    """`operations` are in order, and the last one's result is the group's."""

    operations: list[TensorOp] = field(default_factory=list)

    @property
    def result(self) -> ir.Value:
        return self.operations[-1].result

    @property
    def inputs(self) -> list[ir.Value]:
        inside = set(self.operations)
        operands = (operand for operation in self.operations for operand in operation.operands)
        return list(dict.fromkeys(value for value in operands if value.owner not in inside))


def constant_values(graph: Graph) -> set[ir.Value]:
    """The values that depend on no input and no symbolic size."""
    known: set[ir.Value] = set()
    for operation in graph.walk():
        if isinstance(operation, ir.Varies):
            continue
        if isinstance(operation, InMemory | TensorOp) and known.issuperset(operation.operands):
            (result,) = operation.results
            if not any(size.variables for size in shape_of(result)):
                known.add(result)
    return known


def fuse(graph: Graph) -> list[Group]:
    """The groups, each after those that it reads."""
    operations = [operation for operation in graph.walk() if isinstance(operation, TensorOp)]
    # Constants, and views of them that have symbolic sizes.
    weights = constant_values(graph)
    for operation in operations:
        if operation.fusion is Fusion.VIEW and not weights.isdisjoint(operation.operands[:1]):
            weights.add(operation.result)
    cuts = _stored_views(operations)
    groups: list[Group] = []
    readers: dict[ir.Value, dict[Group, None]] = {}
    # Values that a contraction reads many times, directly or through views, and needs whole.
    reused: set[ir.Value] = set()
    for operation in reversed(operations):
        result = operation.result
        homes = list(readers.get(result, ()))
        is_view = operation.fusion is Fusion.VIEW
        if is_view:
            alone = result in cuts or _reorders_its_producer(operation)
        else:
            alone = len(homes) != 1 or result in reused or not _can_join(operation, homes[0])
        # What varies is stored, so that it is worked out once and never taken for its like.
        alone = alone or isinstance(operation, ir.Varies)
        if alone or _is_needed_whole(result) or _is_small_update(result):
            homes = [Group()]
            groups += homes
        elif is_view and result in reused:
            reused.update(operation.operands)
        if operation.fusion is Fusion.CONTRACTION:
            rows, *others = operation.operands
            # With no weights to keep in cache, a block of rows can be made just before it is used.
            streams_rows = bool(others) and weights.isdisjoint(others) and not _is_view(rows)
            reused.update(others if streams_rows else operation.operands)
        for home in homes:
            home.operations.append(operation)
            for operand in operation.operands:
                readers.setdefault(operand, {})[home] = None
    for group in groups:
        group.operations = _depth_first(group.operations[0], set(group.operations))
    return groups[::-1]


def _can_join(operation: TensorOp, group: Group) -> bool:
    """While a group is being gathered, its first operation is the one that ends it."""
    is_near = group.operations[0].parent is operation.parent
    working = [x for x in (*group.operations, operation) if x.fusion is not Fusion.VIEW]
    wide = sum(len(x.operands) >= _MANY_OPERANDS for x in working)
    return is_near and len(working) <= _MOST_OPERATORS and wide <= 1


def _stored_views(operations: list[TensorOp]) -> set[ir.Value]:
    """Where long chains are cut: if it can be helped, not at a view that repeats elements."""
    cuts = set()
    chains: dict[ir.Value, tuple[int, ir.Value]] = {}
    for view in (x for x in operations if x.fusion is Fusion.VIEW and x.operands):
        length, source = max((chains.get(x, (0, x)) for x in view.operands), key=lambda x: x[0])
        if length >= 2 * _MOST_VIEWS or (
            length >= _MOST_VIEWS and _elements(view.result) <= 2 * _elements(source)
        ):
            cuts.add(view.result)
        else:
            chains[view.result] = length + 1, source
    return cuts


def _elements(value: ir.Value) -> int:
    return estimate(product(shape_of(value)))


def _is_needed_whole(value: ir.Value) -> bool:
    """Whether something other than a tensor expression writes it or reads it."""

    def takes_memory(operation: object, *, is_first: bool) -> bool:
        is_expression = isinstance(operation, TensorOp) and operation.fusion is not Fusion.OPAQUE
        return not is_expression or (is_first and isinstance(operation, InPlace))

    by_users = (takes_memory(user, is_first=number == 0) for user, number in value.uses)
    return takes_memory(value.owner, is_first=True) or any(by_users)


def _is_small_update(value: ir.Value) -> bool:
    """In a loop it is stored first, so that the table, which it may read, can be overwritten."""
    for user, number in value.uses:
        is_update = number and isinstance(user, InPlace) and _is_repeated(user)
        if is_update and 2 * _elements(value) <= _elements(user.operands[0]):
            return True
    return False


def _is_repeated(operation: ir.Operation) -> bool:
    outer = operation.parent_operation
    return outer is not None and (isinstance(outer, Repeats) or _is_repeated(outer))


def _depth_first(root: TensorOp, members: set[TensorOp]) -> list[TensorOp]:
    """An order that follows from a group's structure alone, so that equal groups look equal."""
    return post_order([root], lambda op: [x.owner for x in op.operands if x.owner in members])


def must_be_row_major(value: ir.Value) -> bool:
    """Whether it is needed whole, or a reshape merges its axes, directly or through other views."""
    if _is_needed_whole(value):
        return True
    users = set(value.users)
    for _ in range(_MOST_VIEWS):
        if any(isinstance(user, Regroups) and user.merges_axes for user in users):
            return True
        views = (x for x in users if isinstance(x, TensorOp) and x.fusion is Fusion.VIEW)
        if not (users := {user for view in views for user in view.result.users}):
            break
    return False


def _reorders_its_producer(operation: TensorOp) -> bool:
    """A transpose before a merging reshape is free if the producer writes in the new order."""
    if not isinstance(operation, Permutes):
        return False
    (source,) = operation.operands
    is_computed = isinstance(source.owner, TensorOp) and not _is_view(source)
    return is_computed and len(source.uses) == 1 and must_be_row_major(operation.result)


def _is_view(value: ir.Value) -> bool:
    return isinstance(value.owner, TensorOp) and value.owner.fusion is Fusion.VIEW
