"""Reading and writing by index tensors and masks."""

from __future__ import annotations

from tensmith.dtypes import INT64
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.reductions import reduce
from tensmith.graph.decompose.terms import Term, size_term
from tensmith.graph.types import Shape, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import product
from tensmith.te.reduction import SUM, Reducer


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
    flat = b.reshape(mask, [product(shape_of(mask))])
    count = b.as_size(b.read_size(reduce(b, SUM, b.cast(flat, INT64), [0])))
    return b.emit(ops.TruePositions, flat, count=count)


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
