"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.dtypes import BOOL
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.decompose.arithmetic import known_scalar
from tensmith.graph.decompose.terms import Term
from tensmith.graph.types import Shape, SizeLike, as_shape, shape_of
from tensmith.ir import Value
from tensmith.loops.build import apply, less
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.index import maximum, minimum
from tensmith.loops.operators import OR
from tensmith.loops.polynomial import add, sub
from tensmith.loops.prove import is_below
from tensmith.te.padding import BORDERS


def pad(
    b: GraphBuilder,
    x: Value,
    before: Sequence[SizeLike],
    after: Sequence[SizeLike],
    mode: str = "constant",
    fill: Operand = 0,
) -> Value:
    """As `np.pad`, with an amount for every axis. Negative amounts crop, before the rest pad."""
    if mode not in BORDERS:
        raise b.error(f"the padding mode must be one of {list(BORDERS)}, got {mode!r}")
    first, last = as_shape(before), as_shape(after)
    if {*first, *last} <= {ZERO}:
        return x
    for amount in (*first, *last):
        b.require_unclamped(amount)
    if mode == "constant":
        return _pad_with(b, x, first, last, fill)

    starts = [maximum(sub(0, amount), 0) for amount in first]
    kept = tuple(map(add, map(sub, shape_of(x), starts), (minimum(n, 0) for n in last)))
    kept = _as_sizes(b, shape_of(x), kept)
    first, last = (tuple(b.as_size(maximum(n, 0)) for n in side) for side in (first, last))
    for size, added in zip(kept, map(add, first, last), strict=True):
        has_elements = apply(OR, less(0, size), less(added, 1))
        b.require(has_elements, f"an empty axis cannot be padded in {mode} mode")
    cropped = b.slice(x, starts, [1] * len(kept), kept)
    if mode == "edge" or not all(map(is_below, map(maximum, first, last), kept)):
        return b.emit(ops.Extend, cropped, before=first, after=last, mode=mode)
    result = Term(b, cropped)
    for axis in reversed(range(len(kept))):
        result = _with_borders(result, axis, first[axis], last[axis], mode)
    return result.value


def _with_borders(x: Term, axis: int, before: Expr, after: Expr, mode: str) -> Term:
    """Borders shorter than the axis are slices of it, which need no remainders to find."""
    if before is after is ZERO:
        return x
    size, skipped = x.shape[axis], int(mode == "reflect")
    source = x if mode == "wrap" else x.flip(axis)
    ends = source.part(axis, sub(size, before, -skipped), before), source.part(axis, skipped, after)
    return Term(x.b, x.b.concat([ends[0].value, x.value, ends[1].value], axis))


def pad_axis(
    b: GraphBuilder, x: Value, axis: int, before: SizeLike, after: SizeLike, fill: Operand = 0
) -> Value:
    rank = len(shape_of(x))
    first, last = ([n if i == axis else 0 for i in range(rank)] for n in (before, after))
    return pad(b, x, first, last, fill=fill)


def _pad_with(b: GraphBuilder, x: Value, before: Shape, after: Shape, fill: Operand) -> Value:
    shape = _as_sizes(b, shape_of(x), tuple(map(add, before, shape_of(x), after)))
    # Each size of the result is then its name, and not a sum for every product to multiply out.
    after = tuple(map(sub, shape, map(add, before, shape_of(x))))
    if not isinstance(fill, Value):
        return b.pad(x, before, after, fill)
    if (known := known_scalar(fill)) is not None:
        return b.pad(x, before, after, known)
    inside = b.pad(b.broadcast(b.scalar(True, BOOL), shape_of(x)), before, after, False)
    return b.select(inside, b.pad(x, before, after, 0), b.reshape(fill, ()))


def _as_sizes(b: GraphBuilder, old: Shape, new: Shape) -> Shape:
    for was, size in zip(old, new, strict=True):
        b.require(less(-1, size), f"the padding takes more than {was} from a size of {was}")
    return tuple(map(b.as_size, new))
