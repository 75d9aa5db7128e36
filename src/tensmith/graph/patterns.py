"""Rewrites that make a graph simpler and leave every value as it was."""

from __future__ import annotations

from tensmith import ir
from tensmith.graph.ops import Broadcast, Reshape, Transpose


@ir.pattern(Transpose)
def merge_transposes(outer: Transpose, b: ir.Builder) -> ir.Value | None:
    inner = outer.operands[0].producer(Transpose)
    if inner is None:
        return None
    order = tuple(inner.order[axis] for axis in outer.order)
    return b.create(Transpose, *inner.operands, order=order).result


@ir.pattern(Reshape)
def merge_reshapes(outer: Reshape, b: ir.Builder) -> ir.Value | None:
    inner = outer.operands[0].producer(Reshape)
    return b.create(Reshape, *inner.operands, shape=outer.shape).result if inner else None


@ir.pattern(Broadcast)
def merge_broadcasts(outer: Broadcast, b: ir.Builder) -> ir.Value | None:
    inner = outer.operands[0].producer(Broadcast)
    return b.create(Broadcast, *inner.operands, shape=outer.shape).result if inner else None


PATTERNS = (merge_transposes, merge_reshapes, merge_broadcasts)
