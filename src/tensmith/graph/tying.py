"""Finds large constants that an exporter wrote twice, as they are or transposed, and keeps one."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tensmith import ir
from tensmith.graph.ops import Stored, Transpose

_LEAST_BYTES = 1 << 16
_SAMPLES = 32


def tie_weights(graph: ir.Operation) -> None:
    similar: defaultdict[object, list[Stored]] = defaultdict(list)
    (body,) = graph.blocks
    for stored in body:
        if not isinstance(stored, Stored) or stored.array.ndim != 2:
            continue
        if stored.array.nbytes < _LEAST_BYTES:
            continue
        # A matrix and its transpose have one diagonal.
        array = stored.array
        kept = similar[array.dtype, *sorted(array.shape), array.diagonal()[:_SAMPLES].tobytes()]
        for first, order in ((x, order) for x in kept for order in ((0, 1), (1, 0))):
            if _same_bits(first.array.transpose(order), array):
                view = ir.Builder(body, stored).create(Transpose, first.result, order=order)
                stored.result.replace_all_uses_with(view.result)
                stored.destroy()
                break
        else:
            kept.append(stored)


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """A block of rows at a time, which ends early and needs little memory."""
    bits = np.dtype(f"u{a.itemsize}")
    blocks = (slice(row, row + _SAMPLES) for row in range(0, len(a), _SAMPLES))
    return a.shape == b.shape and all(
        np.array_equal(a[rows].view(bits), b[rows].view(bits)) for rows in blocks
    )
