"""Counts the work that a schedule's tensors stand for, to compare its speed with the machine's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from tensmith.dtypes import INDEX
from tensmith.loops.expr import Apply, Buffer, Expr, Load
from tensmith.loops.index import minimum
from tensmith.loops.polynomial import add, mul, product
from tensmith.loops.stmt import Notes
from tensmith.loops.walk import post_order
from tensmith.schedule.schedule import Schedule
from tensmith.te.reduction import Reduce
from tensmith.te.tensor import Computed, Constant, Tensor


def notes_on(schedule: Schedule, arguments: Container[Tensor]) -> Notes:
    """Padding, and elements that are computed more than once, do not count as work."""
    operations = []
    touches: dict[Buffer, list[Expr]] = defaultdict(list)
    for stage in schedule.stages.values():
        elements = product(axis.extent for axis in stage.definition.axes)
        parts: list[tuple[Expr, Expr]] = [(stage.body, elements)]
        if reduction := stage.reduction:
            steps = mul(elements, product(axis.extent for axis in reduction.axes))
            parts += [(term, steps) for term in reduction.terms]
            operations.append(mul(steps, len(reduction.terms)))
        for root, count in parts:
            nodes = list(post_order(root, lambda x: not (x.is_pure or isinstance(x, Reduce))))
            arithmetic = [x for x in nodes if isinstance(x, Apply) and x.dtype is not INDEX]
            operations.append(mul(count, len(arithmetic)))
            for read in (node for node in nodes if isinstance(node, Load)):
                touches[read.buffer].append(count)
        for member in stage.tensor.family:
            touches[member].append(elements)
    outside = [x for x in schedule.tensors if x in arguments or isinstance(x, Constant)]
    traffic = (mul(_elements_moved(x, touches[x]), x.dtype.bytes) for x in outside)
    return Notes(str(schedule), add(*operations), add(*traffic))


def _elements_moved(tensor: Tensor, touches: Sequence[Expr]) -> Expr:
    """A look-up in a table reads little of it, and an update in place writes little."""
    is_whole = isinstance(tensor, Computed) and not tensor.itself
    return product(tensor.dims) if is_whole else minimum(product(tensor.dims), add(*touches))
