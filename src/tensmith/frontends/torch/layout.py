"""How a strided tensor maps to the dense row-major array that compiled code takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tensmith.frontends.torch.sizes import formula_of

Size = TypeVar("Size")


@dataclass(frozen=True)
class Layout:
    """`order` lists the axes from outermost in memory. The `repeated` ones have stride 0."""

    order: tuple[int, ...]
    repeated: frozenset[int]

    @classmethod
    def of(cls, example: torch.Tensor, *, may_repeat: bool) -> Self:
        """Any order gives right results: a tensor that turns out otherwise is copied."""
        strides = example.stride()
        wide = [axis for axis, size in enumerate(example.shape) if formula_of(size) != 1]
        repeated = {axis for axis in wide if may_repeat and formula_of(strides[axis]) == 0}
        stored = [axis for axis in wide if axis not in repeated]
        by_stride = iter(sorted(stored, key=lambda axis: -optimization_hint(strides[axis])))
        order = (next(by_stride) if axis in stored else axis for axis in range(len(strides)))
        return cls(tuple(order), frozenset(repeated))

    def stored_shape(self, shape: Sequence[Size], one: Size) -> list[Size]:
        return [one if axis in self.repeated else shape[axis] for axis in self.order]

    def strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Those of a tensor that is stored in this way, with no gaps."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            if axis not in self.repeated:
                strides[axis], step = step, step * max(shape[axis], 1)
        return tuple(strides)

    def fills_storage(self, example: torch.Tensor) -> bool:
        """Whether, for any sizes, the tensor is stored in this way from its storage's start."""
        step = formula_of(1)
        for axis in reversed(self.order):
            size = formula_of(example.shape[axis])
            if size != 1 and formula_of(example.stride(axis)) != step:
                return False
            step *= size
        room = formula_of(example.untyped_storage().nbytes())
        return bool(formula_of(example.storage_offset()) == 0 and room == step * example.itemsize)

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        """A contiguous tensor of the stored shape: a view if there is one, and otherwise a copy."""
        for axis in self.repeated:
            tensor = tensor.narrow(axis, 0, min(tensor.shape[axis], 1))
        return tensor.permute(self.order).contiguous()
