"""Reading and writing by index tensors and masks.

A negative index counts from the end in `x[i]`, `take` and `put`. Elsewhere it is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.dtypes import BOOL, INT64, UINT8
from tensmith.errors import UnsupportedError
from tensmith.frontends.torch.call import Call, at_least_1d, axis_of, example_of, translates
from tensmith.frontends.torch.layout import Layout
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.decompose import indexing, reductions
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE, ZERO
from tensmith.loops.operators import ADD, DIV, FLOORDIV, MAX, MUL, OR, SUB
from tensmith.loops.polynomial import Index, as_index, product
from tensmith.ordering import inverse
from tensmith.te import reduction
from tensmith.te.reduction import PROD, SUM

_SUBJECT = "the indexed tensor"
_REDUCERS = {
    None: None,
    "add": SUM,
    "sum": SUM,
    "mean": SUM,
    "multiply": PROD,
    "prod": PROD,
    "amax": reduction.MAX,
    "amin": reduction.MIN,
}


@translates("embedding")
def _embedding(c: Call, table: Value, indices: Value, *_: Any) -> Value:
    return c.b.gather(table, [indices], 0, "the embedding table", wraps=False)


@translates("index_select")
def _index_select(c: Call, x: Value, dim: int, indices: Value) -> Value:
    table, indices = at_least_1d(c.b, x), at_least_1d(c.b, indices)
    return c.b.gather(table, [indices], axis_of(x, dim), _SUBJECT, wraps=False)


@translates("gather")
def _gather(c: Call, x: Value, dim: int, indices: Value, _sparse: bool) -> Value:
    table, indices = at_least_1d(c.b, x), at_least_1d(c.b, indices)
    return indexing.take_along(c.b, table, indices, axis_of(x, dim), _SUBJECT, wraps=False)


def _flat(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, [product(shape_of(x))])


@translates("take")
def _take(c: Call, x: Value, indices: Value) -> Value:
    return c.b.gather(_flat(c.b, x), [indices], 0, _SUBJECT)


@translates("put")
def _put(c: Call, x: Value, indices: Value, source: Value, accumulates: bool) -> Value:
    table, positions, updates = (_flat(c.b, tensor) for tensor in (x, indices, source))
    result = c.b.scatter(table, [positions], updates, 0, SUM if accumulates else None, _SUBJECT)
    return c.b.reshape(result, c.shape)


def _is_mask(index: Value | None) -> bool:
    return index is not None and dtype_of(index) in (BOOL, UINT8)


def _grouped(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], int, list[Value]]:
    """An order of axes that has the indexed ones together; the first of those; the indices."""
    if any(map(_is_mask, indices)):
        raise UnsupportedError("with a mask, where the sizes depend on how much of it is true")
    axes = [axis for axis, index in enumerate(indices) if index]
    order = list(range(len(shape_of(x))))
    if axes[-1] - axes[0] >= len(axes):
        order = axes + [axis for axis in order if axis not in axes]
    return order, order.index(axes[0]), list(filter(None, indices))


@translates("index.Tensor _unsafe_index.Tensor")
def _index(c: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    order, first, tensors = _grouped(x, indices)
    return c.b.gather(c.b.transpose(x, order), tensors, first, _SUBJECT)


@translates("index_put _unsafe_index_put")
def _index_put(
    c: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulates: bool
) -> Value:
    b, values = c.b, c.typed(values)
    given = list(filter(None, indices))
    if len(given) == 1 and _is_mask(given[0]):
        return _put_where(c, x, given[0], indices.index(given[0]), values, accumulates)
    order, first, tensors = _grouped(x, indices)
    rank = len(order) - len(tensors) + max(len(shape_of(index)) for index in tensors)
    # PyTorch lets the values have extra leading axes of size 1.
    values = b.reshape(values, shape_of(values)[max(len(shape_of(values)) - rank, 0) :])
    reducer = SUM if accumulates else None
    result = b.scatter(b.transpose(x, order), tensors, values, first, reducer, _SUBJECT)
    return b.transpose(result, inverse(order))


def _put_where(
    c: Call, x: Value, mask: Value, axis: int, values: Value, accumulates: bool
) -> Value:
    """`x[mask] = values`, for values that are the same wherever the mask holds."""
    later = len(c.shape) - axis - len(shape_of(mask))
    shape = (ONE,) * later + shape_of(values)
    if set(shape[: len(shape) - later]) - {ONE}:
        raise UnsupportedError("with a mask, and a value for each place where it is true")
    values = c.b.reshape(values, shape[len(shape) - later :])
    if accumulates:
        values = c.b.apply(OR if c.dtype is BOOL else ADD, x, values)
    return c.choose(c.b.reshape(mask, [*shape_of(mask), *[1] * later]), values, x)


@translates("as_strided_scatter")
def _scatter_by_strides(
    c: Call, x: Value, source: Value, _shape: Any, strides: Sequence[Index], offset: Index | None
) -> Value:
    """This is how a write reaches one of several inputs that share their storage."""
    b, example = c.b, example_of(c.node.args[0])
    layout = Layout.of(example, may_repeat=False)
    if not layout.fills_storage(example):
        raise UnsupportedError("on a part of a storage")
    positions = b.reshape(b.sizes([as_index(offset or 0)]), ())
    for size, stride in zip(shape_of(source), strides, strict=True):
        steps = b.apply(MUL, b.iota(size), b.sizes([as_index(stride)]))
        positions = b.apply(ADD, b.reshape(positions, [*shape_of(positions), 1]), steps)
    stored = b.transpose(x, layout.order)
    result = b.scatter(_flat(b, stored), [positions], c.typed(source), 0, None, "the storage")
    return b.transpose(b.reshape(result, shape_of(stored)), inverse(layout.order))


def _ranks(b: GraphBuilder, mask: Value, shape: Shape) -> Value:
    """Where the mask holds, how many times it held before. Elsewhere, a rank that has been used."""
    flat = _flat(b, b.broadcast(b.cast(mask, INT64), shape))
    counts = reductions.cumulative(b, SUM, flat, 0)
    return b.reshape(b.apply(MAX, b.apply(SUB, counts, 1), 0), shape)


@translates("masked_scatter")
def _masked_scatter(c: Call, x: Value, mask: Value, source: Value) -> Value:
    if ZERO in shape_of(source):
        raise UnsupportedError("with an empty source")
    flat = _flat(c.b, source)
    return c.choose(mask, c.b.gather(flat, [_ranks(c.b, mask, c.shape)], 0, "the source"), x)


@translates("masked_scatter_backward")
def _masked_scatter_backward(c: Call, gradient: Value, mask: Value, _shape: Any) -> Value:
    zeros, ranks = c.filled(0, (product(c.shape),)), _ranks(c.b, mask, shape_of(gradient))
    total = c.b.scatter(zeros, [ranks], c.choose(mask, gradient, 0), 0, SUM, "the source")
    return c.b.reshape(total, c.shape)


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    c: Call,
    x: Value,
    dim: int,
    indices: Value,
    source: Operand,
    how: str | None = None,
    includes_self: bool = True,
) -> Value:
    if ZERO in shape_of(indices):
        return x
    b, axis, reducer = c.b, axis_of(x, dim), _REDUCERS[how]
    x, indices, source = at_least_1d(b, c.widened(x)), at_least_1d(b, indices), c.typed(source)
    shape = shape_of(indices)
    if shape_of(source):
        source = b.slice(source, [ZERO] * len(shape), [1] * len(shape), shape)

    def put(base: Value, updates: Operand, reducer: reduction.Reducer | None) -> Value:
        spread = b.broadcast(c.typed(updates, dtype_of(base)), shape)
        return indexing.put_along(b, base, indices, spread, axis, reducer, _SUBJECT, wraps=False)

    if reducer and not includes_self:
        x = put(x, reducer.identity([dtype_of(x)])[0], None)
    result = put(x, source, reducer)
    if how != "mean":
        return result
    counts = put(b.broadcast(b.scalar(includes_self, INT64), shape_of(x)), 1, SUM)
    divisor = c.widened(b.apply(MAX, counts, 1))
    return b.apply(DIV if c.dtype.is_float else FLOORDIV, result, divisor)


@translates("scatter_add")
def _scatter_add(c: Call, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return _scatter(c, x, dim, indices, source, "add")
