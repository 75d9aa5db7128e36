"""Views that read some of their operand's elements more than once, or not at all."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir
from tensmith.graph.ops.views import View
from tensmith.graph.types import Shape
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.polynomial import add, sub
from tensmith.te.padding import BORDERS


class Diagonal(View):
    """Keeps the elements whose indices on two axes are equal. The `dropped` axis goes."""

    name = "tensor.diagonal"
    kept = ir.Attribute[int]()
    dropped = ir.Attribute[int]()

    def view_shape(self, source: Shape) -> Shape:
        self.expect(0 <= self.kept < self.dropped < len(source), "the axes must be in order")
        self.expect(source[self.kept] is source[self.dropped], "the axes must have one size")
        return (*source[: self.dropped], *source[self.dropped + 1 :])

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        return [*index[: self.dropped], index[self.kept], *index[self.dropped :]]


class Extend(View):
    """Pads with the operand's own elements, as `np.pad` does in that `mode`."""

    name = "tensor.extend"
    before = ir.Attribute[Shape]()
    after = ir.Attribute[Shape]()
    mode = ir.Attribute[str]()

    def view_shape(self, source: Shape) -> Shape:
        self.expect(len(self.before) == len(self.after) == len(source), "pads must fit the rank")
        self.expect_indices(*self.before, *self.after)
        self.expect(self.mode in BORDERS and self.mode != "constant", "the mode is unknown")
        return tuple(map(add, self.before, source, self.after))

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        return [
            i if before is after is ZERO else BORDERS[self.mode](sub(i, before), size)
            for i, size, before, after in zip(index, source, self.before, self.after, strict=True)
        ]
