"""Matrix products and other contractions."""

from __future__ import annotations

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import shape_of
from tensmith.ir import Value


def matmul(b: GraphBuilder, x: Value, y: Value) -> Value:
    """As `np.matmul`."""
    left, right = shape_of(x), shape_of(y)
    if not left or not right:
        raise b.error("a matrix product does not take scalars")
    batch = b.broadcast_shape(left[:-2], right[:-2])
    *shared, row, inner, column = range(len(batch) + 3)
    rows, columns = [row] * (len(left) > 1), [column] * (len(right) > 1)
    x, y = b.broadcast(x, batch + left[-2:]), b.broadcast(y, batch + right[-2:])
    return b.contract(
        x, [*shared, *rows, inner], y, [*shared, inner, *columns], shared + rows + columns
    )
