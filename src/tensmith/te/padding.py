"""Borders for stencils."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensmith.errors import ArgumentError
from tensmith.loops import index as ix
from tensmith.loops import walk
from tensmith.loops.build import all_of, less, load
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import add, sub
from tensmith.te.language import as_dims
from tensmith.te.tensor import Tensor, define
from tensmith.te.value import ValueLike, as_value, convert

Widths = ValueLike | Sequence[ValueLike] | Sequence[Sequence[ValueLike]]


def pad(
    tensor: Tensor, width: Widths, mode: str = "constant", constant_values: ValueLike = 0
) -> Tensor:
    """As `np.pad`, with the modes constant, edge, reflect, symmetric and wrap."""
    if mode not in BORDERS:
        raise ArgumentError(f"the mode of ts.pad is one of {list(BORDERS)}, got {mode!r}")
    try:
        widths = np.broadcast_to(np.array(width, object), (tensor.ndim, 2))
    except ValueError:
        raise ArgumentError(
            f"ts.pad needs (before, after) for {tensor.ndim} axes, got {width}"
        ) from None
    name = f"{tensor.name}_padded"
    before, after = (as_dims(list(side), name) for side in widths.T)
    fill = convert(as_value(constant_values), tensor.dtype)

    def element(index: list[Expr]) -> Expr:
        inner = list(map(sub, index, before))
        moved = list(map(BORDERS[mode], inner, tensor.dims))
        inside = all_of([*(less(-1, i) for i in inner), *map(less, inner, tensor.dims)])
        value = load(tensor, moved)
        return walk.where(inside, value, fill) if mode == "constant" else value

    return define(name, list(map(add, before, tensor.dims, after)), element)


def _fold(index: Expr, period: Expr, turn: Expr) -> Expr:
    """Runs up from 0, and then back down from `turn`, over and over."""
    phase = ix.mod(index, ix.maximum(period, 1))
    return ix.minimum(phase, sub(turn, phase))


BORDERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "constant": lambda index, _: index,
    "edge": lambda index, size: ix.clamp(index, 0, sub(size, 1)),
    "reflect": lambda index, size: _fold(index, add(size, size, -2), add(size, size, -2)),
    "symmetric": lambda index, size: _fold(index, add(size, size), add(size, size, -1)),
    "wrap": lambda index, size: ix.mod(index, ix.maximum(size, 1)),
}
