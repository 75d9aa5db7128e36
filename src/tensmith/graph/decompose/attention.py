"""The parts of attention, on tensors whose last three axes are head, position and feature."""

from __future__ import annotations

import math

from tensmith.dtypes import BOOL
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.decompose.products import matmul
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import Expr
from tensmith.loops.index import floordiv
from tensmith.loops.operators import ADD, LE, MUL


def repeat_heads(b: GraphBuilder, x: Value, heads: Expr) -> Value:
    """For grouped queries: each of the keys' heads serves several that follow one another."""
    *batch, own, length, width = shape_of(x)
    if own is heads:
        return x
    single = b.reshape(x, [*batch, own, 1, length, width])
    repeated = b.broadcast(single, [*batch, own, floordiv(heads, own), length, width])
    return b.reshape(repeated, [*batch, heads, length, width])


def scores(
    b: GraphBuilder, query: Value, key: Value, scale: Operand, mask: Value | None, past: Expr | None
) -> Value:
    """What softmax takes. A mask of numbers is added; a bool one says which keys may be seen.

    With `past`, query `i` sees only the keys up to `past + i`.
    """
    rank = len(shape_of(key))
    product = matmul(b, query, b.transpose(key, [*range(rank - 2), rank - 1, rank - 2]))
    result = b.apply(MUL, product, scale)
    hidden = b.scalar(-math.inf, dtype_of(result))
    if mask and dtype_of(mask) is BOOL:
        result = b.select(mask, result, hidden)
    elif mask:
        result = b.apply(ADD, result, b.cast(mask, dtype_of(result)))
    if past is not None:
        rows, columns = map(b.iota, shape_of(product)[-2:])
        last = b.apply(ADD, b.reshape(rows, [*shape_of(rows), 1]), b.sizes([past]))
        result = b.select(b.apply(LE, columns, last), result, hidden)
    return result
