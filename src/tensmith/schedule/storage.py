"""The memory that holds a stage's tensors, or the part of them that some loop needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import load
from tensmith.loops.expr import ZERO, Buffer, Expr, Load, Var
from tensmith.loops.index import minimum, mod
from tensmith.loops.polynomial import as_index, sub
from tensmith.loops.stmt import Allocate, Stmt, Store, block, loop
from tensmith.loops.walk import Rewriter
from tensmith.schedule.stage import Stage

# A constant bound up to this is kept even if the tensor may be smaller: it gives constant strides.
_LARGEST_FIXED_DIM = 256


@dataclass(frozen=True)
class Box:
    origin: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    @classmethod
    def whole(cls, dims: Sequence[Expr]) -> Box:
        return cls((ZERO,) * len(dims), tuple(dims))

    def map(self, change: Rewriter) -> Box:
        return Box(tuple(map(change, self.origin)), tuple(map(change, self.extents)))


class Storage:
    """Holds `box` of each tensor in the stage's family. Along a `folded` axis it is a ring."""

    def __init__(self, stage: Stage, box: Box, folded: Mapping[int, int] | None = None) -> None:
        self.layout = stage.layout
        self.origin = box.origin
        self.folded = folded or {}
        dims = []
        for axis, (extent, size) in enumerate(zip(box.extents, stage.tensor.dims, strict=True)):
            most = as_index(self.folded[axis]) if axis in self.folded else upper_bound(extent)
            is_fixed = extent is not size and most.high <= _LARGEST_FIXED_DIM
            dims.append(as_index(max(most.high, 0)) if is_fixed else minimum(most, size))
        stored = self.layout.stored_dims(dims)
        self.buffers: dict[Buffer, Buffer] = {
            tensor: Buffer(tensor.name, stored, tensor.dtype, stage.scope)
            for tensor in stage.tensor.family
        }

    def slot(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        inside = [
            mod(index, self.folded[axis]) if axis in self.folded else sub(index, self.origin[axis])
            for axis, index in enumerate(indices)
        ]
        return self.layout.place(inside)

    def read(self, read: Load) -> Expr:
        return load(self.buffers[read.buffer], self.slot(read.indices), read.predicate)

    def padding(self) -> Stmt:
        value = self.layout.pad_value
        return block(fill(buffer, value) for buffer in self.buffers.values() if value)

    def allocate(self, body: Stmt) -> Stmt:
        body = block((self.padding(), body))
        for buffer in self.buffers.values():
            body = Allocate(buffer, body)
        return body


def fill(buffer: Buffer, value: Expr) -> Stmt:
    axes = [Var(f"i{number}", dim) for number, dim in enumerate(buffer.dims)]
    statement: Stmt = Store(buffer, tuple(axes), value)
    for axis in reversed(axes):
        statement = loop(axis, statement)
    return statement
