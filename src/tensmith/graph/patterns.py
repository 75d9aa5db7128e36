"""Rewrites that make a graph simpler and leave every value as it was."""

from __future__ import annotations

from tensmith import ir
from tensmith.graph.ops import Broadcast, Concat, Reshape, Transpose
from tensmith.loops.expr import Const

# Each element of a concatenation takes a test for each of its operands.
_MOST_JOINED = 64
_RUN = 16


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


@ir.pattern(Concat)
def concatenate_in_runs(whole: Concat, b: ir.Builder) -> ir.Value | None:
    parts = list(whole.operands)
    is_fixed = isinstance(whole.type.shape[whole.axis], Const)
    if len(parts) <= (_MOST_JOINED if is_fixed else _RUN):
        return None
    while len(parts) > 1:
        runs = (parts[start : start + _RUN] for start in range(0, len(parts), _RUN))
        parts = [b.create(Concat, *x, axis=whole.axis).result if x[1:] else x[0] for x in runs]
    return parts[0]


PATTERNS = (merge_transposes, merge_reshapes, merge_broadcasts, concatenate_in_runs)
