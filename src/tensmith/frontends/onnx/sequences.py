"""Sequences and optional values inside a graph. Their lengths are known when compiling.

Such a value only lists tensors, and its readers take those, so nothing of it is left to compile.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from tensmith import ir
from tensmith.dtypes import BOOL, INT64
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.deciding import list_length
from tensmith.frontends.onnx.node import Node, axis_in, translates
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.build import equal
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import ceildiv, minimum
from tensmith.loops.polynomial import add, as_index, sub


class ListType(ir.Type):
    name = "onnx.list"
    is_optional: bool


class Listing(ir.Operation, ir.Pure):
    name = "onnx.listing"
    is_optional = ir.Attribute[bool]()

    def infer_types(self) -> Sequence[ir.Type]:
        return (ListType(self.is_optional),)


def _sequence(b: GraphBuilder, items: Sequence[Value]) -> Value:
    list_length(len(items), "tensors")
    return b.create(Listing, *items, is_optional=False).result


def _items(value: Value) -> list[Value]:
    listing = value.producer(Listing)
    if listing is None or listing.is_optional:
        raise VerifyError(f"expected a sequence, got {value.type}")
    return list(listing.operands)


def _place(node: Node, number: int, length: int, last: int) -> int:
    """The position that an input gives; by default the last, which is `last`."""
    place = node.integer(number) if node.optional(number) else last
    if not -length <= place <= last or last < 0:
        raise VerifyError(f"position {place} is outside a sequence of {length}")
    return place + length * (place < 0)


@translates("SequenceEmpty")
@translates("SequenceConstruct")
def _construct(b: GraphBuilder, node: Node) -> Value:
    return _sequence(b, node.operands)


@translates("SequenceLength")
def _length(b: GraphBuilder, node: Node) -> Value:
    return b.scalar(len(_items(node[0])), INT64)


@translates("SequenceAt")
def _at(b: GraphBuilder, node: Node) -> Value:
    items = _items(node[0])
    return items[_place(node, 1, len(items), len(items) - 1)]


@translates("SequenceInsert")
def _insert(b: GraphBuilder, node: Node) -> Value:
    items = _items(node[0])
    items.insert(_place(node, 2, len(items), len(items)), node[1])
    return _sequence(b, items)


@translates("SequenceErase")
def _erase(b: GraphBuilder, node: Node) -> Value:
    items = _items(node[0])
    del items[_place(node, 1, len(items), len(items) - 1)]
    return _sequence(b, items)


@translates("ConcatFromSequence")
def _concat(b: GraphBuilder, node: Node) -> Value:
    if not (items := _items(node[0])):
        raise VerifyError("the sequence is empty")
    new_axis = bool(node.attributes.get("new_axis"))
    axis = axis_in(node.attributes["axis"], len(shape_of(items[0])) + new_axis)
    if new_axis:
        items = [b.reshape(x, [*shape_of(x)[:axis], 1, *shape_of(x)[axis:]]) for x in items]
    return b.concat(items, axis)


@translates("SplitToSequence")
def _split(b: GraphBuilder, node: Node) -> Value:
    x, axis = Term(b, node[0]), node.axis(0)
    total = x.shape[axis]
    if not node.optional(1) and not node.attributes.get("keepdims", 1):
        count = list_length(node.fixed(total), "parts")
        return _sequence(b, [x.at(axis, n).value for n in range(count)])
    sizes: list[Expr]
    if node.optional(1) and shape_of(node[1]):
        sizes = [b.as_size(size) for size in node.sizes(1)]
        b.require(equal(add(ZERO, *sizes), total), f"the parts {sizes} must add up to {total}")
    else:
        if (each := node.integer(1) if node.optional(1) else 1) < 1:
            raise VerifyError(f"the size of a part must be positive, got {each}")
        count = list_length(node.fixed(ceildiv(total, each)), "parts")
        sizes = [as_index(each)] * count
        sizes[count - 1 :] = [minimum(sub(total, each * (count - 1)), each)] if count else []
    starts = accumulate(sizes, add, initial=ZERO)
    return _sequence(b, [x.part(axis, *part).value for part in zip(starts, sizes, strict=False)])


def nothing(b: GraphBuilder) -> Value:
    return b.create(Listing, is_optional=True).result


@translates("Optional")
def _optional(b: GraphBuilder, node: Node) -> Value:
    return node.optional(0) or nothing(b)


def _content(node: Node) -> list[Value]:
    """An optional value that is there is just that value."""
    value = node.optional(0)
    listing = value.producer(Listing) if value else None
    return [] if value is None or (listing and listing.is_optional) else [value]


@translates("OptionalHasElement")
def _has_element(b: GraphBuilder, node: Node) -> Value:
    return b.scalar(bool(_content(node)), BOOL)


@translates("OptionalGetElement")
def _get_element(b: GraphBuilder, node: Node) -> Value:
    if not (content := _content(node)):
        raise VerifyError("the optional value is empty")
    return content[0]
