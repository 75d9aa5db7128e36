"""Whole copies of a tensor, side by side."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ONE
from tensmith.loops.polynomial import Index, mul


def tile(b: GraphBuilder, x: Value, counts: Sequence[Index]) -> Value:
    """The shorter of the shape and the counts gets 1s in front."""
    rank = max(len(counts), len(shape_of(x)))
    counts, sizes = ([*[ONE] * (rank - len(given)), *given] for given in (counts, shape_of(x)))
    spaced = b.reshape(x, [n for size in sizes for n in (ONE, size)])
    copies = b.broadcast(spaced, [n for pair in zip(counts, sizes, strict=True) for n in pair])
    return b.reshape(copies, list(map(mul, counts, sizes)))
