"""Operators that read, write or pick elements by indices or masks that come from data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.dtypes import BOOL, INT64
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.node import Node, axis_in, of_rank, translates
from tensmith.frontends.onnx.windows import declared_window
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose import distinct, indexing, sorting
from tensmith.graph.decompose.arithmetic import widen
from tensmith.graph.decompose.terms import Term, counting, number, size_term, stack
from tensmith.graph.types import dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.polynomial import add, as_index, product, sub
from tensmith.te.reduction import MAX, MIN, PROD, SUM

_REDUCERS = {"none": None, "add": SUM, "mul": PROD, "max": MAX, "min": MIN, "mean": SUM}


def _subject(node: Node) -> str:
    return repr(node.input_names[0])


@translates("Gather")
def _gather(b: GraphBuilder, node: Node) -> Value:
    return b.gather(node[0], [node[1]], node.axis(0), _subject(node))


@translates("GatherElements")
def _gather_elements(b: GraphBuilder, node: Node) -> Value:
    indices = of_rank(node[1], len(shape_of(node[0])))
    return indexing.take_along(b, node[0], indices, node.axis(0), _subject(node))


def _components(b: GraphBuilder, node: Node) -> list[Value]:
    """Input 1 holds a tuple of indices along its last axis."""
    tuples = Term(b, node[1])
    last = axis_in(-1, len(tuples.shape))
    if (count := node.fixed(tuples.shape[last])) > len(shape_of(node[0])):
        raise VerifyError(f"a tuple of {count} indices names an axis outside {node[0].type}")
    return [tuples.at(last, n).value for n in range(count)]


@translates("GatherND")
def _gather_tuples(b: GraphBuilder, node: Node) -> Value:
    shape, outer = shape_of(node[0]), shape_of(node[1])[:-1]
    shared = node.attributes.get("batch_dims", 0)
    if not 0 <= shared <= min(len(shape), len(outer)):
        raise VerifyError(f"batch_dims is {shared}, which the ranks do not allow")
    batches = [counting(b, shape[n]).along(n, len(outer)).value for n in range(shared)]
    if not (indices := batches + _components(b, node)):
        return b.broadcast(node[0], outer + shape)
    return b.gather(node[0], indices, 0, _subject(node))


def _scatter(b: GraphBuilder, node: Node, table: Value, indices: Sequence[Value]) -> Value:
    kind, subject = node.choice("reduction", *_REDUCERS), _subject(node)
    if kind != "mean":
        return b.scatter(table, indices, node[2], 0, _REDUCERS[kind], subject)
    total = Term(b, b.scatter(widen(b, table), indices, widen(b, node[2]), 0, SUM, subject))
    one, picked = number(b, 1, INT64), total.shape[: len(indices)]
    counts = b.scatter(one.broadcast(*picked).value, indices, one.value, 0, SUM, subject)
    count = Term(b, counts).along(0, len(total.shape)).astype(total.dtype)
    return (total / count if total.dtype.is_float else total // count).astype(dtype_of(table)).value


@translates("Scatter")
@translates("ScatterElements")
def _scatter_elements(b: GraphBuilder, node: Node) -> Value:
    indices = of_rank(node[1], len(shape_of(node[0])))
    return _scatter(b, node, node[0], indexing.coordinates(b, indices, node.axis(0)))


@translates("ScatterND")
def _scatter_tuples(b: GraphBuilder, node: Node) -> Value:
    if indices := _components(b, node):
        return _scatter(b, node, node[0], indices)
    # An empty tuple picks the whole tensor.
    shape, zeros = shape_of(node[0]), number(b, 0, INT64).broadcast(*shape_of(node[1])[:-1])
    return b.reshape(_scatter(b, node, b.reshape(node[0], [1, *shape]), [zeros.value]), shape)


@translates("TensorScatter")
def _update_cache(b: GraphBuilder, node: Node) -> Value:
    shape, axis = shape_of(node[0]), node.axis(-2)
    if axis == 0:
        raise VerifyError("the sequence cannot run along the batch's axis")
    sizes = shape_of(of_rank(node[1], len(shape)))
    *outer, places = (counting(b, sizes[n]).along(n, axis + 1) for n in range(axis + 1))
    if node.optional(2):
        places = places + Term(b, of_rank(node[2], 1)).along(0, axis + 1)
    if node.choice("mode", "linear", "circular") == "circular":
        places = places % size_term(b, shape[axis])
    return b.scatter(
        node[0], [x.value for x in (*outer, places)], node[1], 0, None, _subject(node), wraps=False
    )


@translates("MaxUnpool")
def _max_unpool(b: GraphBuilder, node: Node) -> Value:
    if len(shape_of(node[0])) < 3:
        raise VerifyError(f"expected a batch of images with channels, got {node[0].type}")
    batch, channels, *counts = shape_of(node[0])
    window = declared_window(node, node.attributes["kernel_shape"], len(counts))
    cut = list(map(add, window.before, window.after))
    image = [sub(window.reach(axis, count), cut[axis]) for axis, count in enumerate(counts)]
    shape = list(map(b.as_size, node.sizes(2) if node.optional(2) else [batch, channels, *image]))
    zeros = number(b, 0, dtype_of(node[0])).broadcast(product(shape))
    return b.reshape(
        b.scatter(zeros.value, [node[1]], node[0], 0, None, "the flat result", wraps=False), shape
    )


@translates("ReverseSequence")
def _reverse_sequence(b: GraphBuilder, node: Node) -> Value:
    time, batch = node.attributes.get("time_axis", 0), node.attributes.get("batch_axis", 1)
    shape = shape_of(node[0])
    if {time, batch} != {0, 1} or len(shape) < 2:
        raise VerifyError("time and the batch must be the first two axes")
    indices = [counting(b, shape[axis]).along(axis, 2) for axis in (0, 1)]
    lengths = Term(b, node[1]).reshape(shape[batch]).along(batch, 2)
    indices[time] = (lengths - 1 - indices[time]).where(indices[time] < lengths, indices[time])
    return b.gather(node[0], [x.value for x in indices], 0, _subject(node))


@translates("OneHot")
def _one_hot(b: GraphBuilder, node: Node) -> Value:
    wanted, depth = Term(b, node[0]).astype(INT64), Term(b, node[1]).reshape().astype(INT64)
    axis = axis_in(node.attributes.get("axis", -1), len(wanted.shape) + 1)
    if node.opset >= 11:
        wanted = (wanted + depth).where(wanted < 0, wanted)
    wanted = wanted.reshape(*wanted.shape[:axis], 1, *wanted.shape[axis:])
    is_hot = counting(b, depth.as_size()).along(axis, len(wanted.shape)).equals(wanted)
    values = Term(b, node[2]).reshape(2)
    return values.at(0, 1).where(is_hot, values.at(0, 0)).value


@translates("TopK")
def _top_k(b: GraphBuilder, node: Node) -> Sequence[Value]:
    count = as_index(node.attributes["k"]) if node.opset < 10 else b.read_size(node[1])
    return sorting.sort(b, node[0], node.axis(-1), bool(node.attributes.get("largest", 1)), count)


@translates("NonZero")
def _non_zero(b: GraphBuilder, node: Node) -> Value:
    found, shape = Term(b, indexing.true_positions(b, b.cast(node[0], BOOL))), shape_of(node[0])
    if not shape:
        return b.broadcast(b.constant(np.zeros((0, 1), np.int64)), [0, *found.shape])
    return stack(indexing.unravelled(found, shape), 0).value


def _flat_or_along_axis(b: GraphBuilder, node: Node) -> tuple[Value, int]:
    if "axis" in node.attributes:
        return node[0], node.axis(0)
    return b.reshape(node[0], [product(shape_of(node[0]))]), 0


@translates("Compress")
def _compress(b: GraphBuilder, node: Node) -> Value:
    x, axis = _flat_or_along_axis(b, node)
    return b.gather(x, [indexing.true_positions(b, of_rank(node[1], 1))], axis, _subject(node))


@translates("Unique")
def _unique(b: GraphBuilder, node: Node) -> Sequence[Value]:
    x, axis = _flat_or_along_axis(b, node)
    length, *others = shape_of(rows := b.move_axis(x, axis, 0))
    matrix = b.reshape(rows, [length, product(others)])
    found = distinct.distinct_rows(b, matrix, in_order_met=not node.attributes.get("sorted", 1))
    return [b.gather(x, [found.first], axis, _subject(node)), *found]
