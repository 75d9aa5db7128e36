"""Reading and writing by index tensors and masks."""

from __future__ import annotations

from tensmith.dtypes import INT64
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import cumulative, reduce
from tensmith.graph.decompose.terms import Term, size_term
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO
from tensmith.loops.operators import SUB
from tensmith.loops.polynomial import add, product
from tensmith.te.reduction import LAST, SUM, Reducer


def take_along(
    b: GraphBuilder, x: Value, indices: Value, axis: int, subject: str, *, wraps: bool = True
) -> Value:
    """Element `i` of the result is `x` at `i`, but with `indices[i]` along `axis`."""
    return b.gather(x, coordinates(b, indices, axis), 0, subject, wraps=wraps)


def put_along(
    b: GraphBuilder,
    x: Value,
    indices: Value,
    updates: Value,
    axis: int,
    reducer: Reducer | None,
    subject: str,
    *,
    wraps: bool = True,
) -> Value:
    """The inverse of `take_along`."""
    return b.scatter(x, coordinates(b, indices, axis), updates, 0, reducer, subject, wraps=wraps)


def true_positions(b: GraphBuilder, mask: Value) -> Value:
    """The row-major positions at which a bool tensor holds, in order."""
    length = product(shape_of(mask))
    ones = b.cast(b.reshape(mask, [length]), INT64)
    count = b.as_size(b.read_size(reduce(b, SUM, ones, [0])))
    # Each element goes where the next true one belongs, and the true one comes last.
    slots = b.apply(SUB, cumulative(b, SUM, ones, 0), ones)
    room = b.broadcast(b.scalar(0, INT64), [add(count, 1)])
    filled = b.scatter(room, [slots], b.iota(length), 0, LAST, "the positions")
    return b.slice(filled, [ZERO], [1], (count,))


def coordinates(b: GraphBuilder, indices: Value, axis: int) -> list[Value]:
    """An index tensor for every axis: `indices` for that one, and its own place for the rest."""
    shape = shape_of(indices)
    return [
        indices if own == axis else b.reshape(b.iota(size), [size, *[ONE] * len(shape[own + 1 :])])
        for own, size in enumerate(shape)
    ]


def unravelled(flat: Term, shape: Shape) -> list[Term]:
    """The index along each axis, from row-major positions."""
    indices = []
    for size in reversed(shape[1:]):
        length = size_term(flat.b, size)
        whole = flat // length
        flat, remainder = whole, flat - whole * length
        indices.append(remainder)
    return [flat, *reversed(indices)]
