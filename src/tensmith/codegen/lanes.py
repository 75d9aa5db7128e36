"""How the lanes of a vector lie in memory, which decides how each back end reads them."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.loops.build import slack_of
from tensmith.loops.expr import ONE, TRUE, Buffer, Expr, Lane, Load, Word
from tensmith.loops.index import clamp, ravel
from tensmith.loops.polynomial import (
    add,
    as_index,
    constant_of,
    factor_out,
    from_terms,
    sub,
    terms_of,
)
from tensmith.loops.walk import substitute

_NARROW_LIMIT = 1 << 30


def as_ramp(position: Expr, lanes: int) -> tuple[Expr | None, Expr]:
    """`(stride, start)`, with no stride if the lanes are not evenly spaced."""
    if lanes == 1:
        return ONE, position
    stride, start = factor_out(position, Lane(lanes))
    return stride if max(stride.lanes, start.lanes) == 1 else None, start


def as_repeats(position: Expr, lanes: int) -> tuple[Expr, list[int]] | None:
    """`(start, picks)`, if the lanes take adjacent elements in a fixed pattern, as `i // 2`."""
    lane = Lane(lanes)
    terms = {m: c for m, c in terms_of(position).items() if any(x.lanes > 1 for x in m)}
    pattern = from_terms(terms)
    if not pattern.is_pure or pattern.variables != {lane}:
        return None
    picks = [substitute(pattern, {lane: as_index(n)}).high for n in range(lanes)]
    if not 0 < max(picks) - min(picks) < lanes:
        return None
    return sub(position, pattern, min(picks)), [pick - min(picks) for pick in picks]


def known_lanes(mask: Expr, lanes: int) -> list[int]:
    """The active lanes, if that depends on nothing else."""
    if not (mask.is_pure and mask.variables <= {Lane(lanes)}):
        return []
    return [n for n in range(lanes) if substitute(mask, {Lane(lanes): as_index(n)}) is TRUE]


def as_one_load(word: Word, stored: Sequence[Expr] = ()) -> tuple[Buffer, Expr] | None:
    """Where the parts start, or the `stored` values that they come from, if side by side."""
    parts = [x for x in stored or word.args if isinstance(x, Load) and x.predicate is TRUE]
    if len(parts) < len(word.args) or len({part.buffer for part in parts}) > 1:
        return None
    buffer = parts[0].buffer
    positions = [ravel(part.indices, buffer.dims) for part in parts]
    stride, start = as_ramp(positions[0], word.lanes)
    is_dense = word.lanes == 1 or stride is as_index(len(parts))
    if not is_dense or positions != [add(positions[0], step) for step in range(len(parts))]:
        return None
    return buffer, start


def as_narrow_test(mask: Expr) -> tuple[Expr, int] | None:
    """`(limit, step)`, if the mask is `lane * step <= limit` and that can be done in 32 bits."""
    slack = slack_of(mask)
    if slack is None or mask.lanes == 1:
        return None
    stride, base = factor_out(slack, Lane(mask.lanes))
    step = constant_of(stride)
    if step is None or base.lanes > 1 or abs(step) * mask.lanes > _NARROW_LIMIT:
        return None
    return clamp(base, -_NARROW_LIMIT, _NARROW_LIMIT), -step
