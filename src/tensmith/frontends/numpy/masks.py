"""Spares `x[mask] = f(y[mask])` from packing the chosen elements and spreading them again."""

from __future__ import annotations

from tensmith.frontends.numpy.trace import Trace
from tensmith.graph import ops
from tensmith.graph.decompose.indexing import true_positions
from tensmith.graph.dialect import TensorOp
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, Expr

# A longer expression is left as it is.
_DEPTH = 12


def positions(t: Trace, mask: Value) -> Value:
    """One mask has one count, so that all that it picks has one shape."""
    for found, known in t.masks.items():
        if _are_equal(known, mask, _DEPTH) and found.owner.parent in t.blocks:
            return found
    found = true_positions(t.b, mask)
    t.masks[found] = mask
    return found


def in_place(t: Trace, value: Value, mask: Value, after: int, depth: int = _DEPTH) -> Value | None:
    """For a value with an element for each place that the mask picks, one for every place.

    The mask's axis is followed by `after` others. None if the places are not independent.
    """
    shape, producer = shape_of(value), value.owner
    axis = len(shape) - 1 - after
    if axis < 0 or shape[axis] is ONE:
        return value
    # With any other size, it takes the count to tell whether the shapes match.
    if not (depth and isinstance(producer, TensorOp) and _is_count(t, shape[axis], mask)):
        return None
    full: Shape = (*shape[:axis], *shape_of(mask), *shape[axis + 1 :])
    if isinstance(producer, ops.Gather):
        table, *indices = producer.operands
        own = t.masks.get(indices[0]) if len(indices) == 1 and producer.axis == axis else None
        is_same = own is not None and _are_equal(own, mask, _DEPTH)
        return t.b.broadcast(table, full) if is_same else None
    if not isinstance(producer, ops.Elementwise | ops.Cast | ops.Select | ops.Broadcast):
        return None
    operands = []
    for operand in producer.operands:
        if (spread := in_place(t, operand, mask, after, depth - 1)) is None:
            return None
        operands.append(t.b.broadcast(spread, full))
    if isinstance(producer, ops.Broadcast):
        return operands[0]
    return t.b.emit(type(producer), *operands, **producer.attributes)


def _is_count(t: Trace, size: Expr, mask: Value) -> bool:
    pairs = t.masks.items()
    return any(shape_of(found) == (size,) and _are_equal(x, mask, _DEPTH) for found, x in pairs)


def _are_equal(a: Value, b: Value, depth: int) -> bool:
    one, other = a.owner, b.owner
    if a is b or not (depth and isinstance(one, TensorOp) and isinstance(other, TensorOp)):
        return a is b
    forms = [(type(x), x.attribute_key, len(x.operands)) for x in (one, other)]
    pairs = zip(one.operands, other.operands, strict=False)
    return forms[0] == forms[1] and all(_are_equal(x, y, depth - 1) for x, y in pairs)
