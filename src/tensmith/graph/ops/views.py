"""Operators that only rearrange indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith import ir
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.interfaces import Permutes, Regroups
from tensmith.graph.types import Shape, TensorType, shape_of
from tensmith.loops.build import equal, load
from tensmith.loops.expr import FALSE, ONE, ZERO, Apply, Buffer, Expr
from tensmith.loops.index import exact_quotient, ravel, unravel
from tensmith.loops.operators import MIN
from tensmith.loops.polynomial import add, as_index, mul, product
from tensmith.loops.prove import at_most
from tensmith.loops.walk import replacer


class View(TensorOp):
    fusion = Fusion.VIEW
    operand_count = 1

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.view_shape(operands[0].shape), operands[0].dtype)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return load(operands[0], self.source_index(index, operands[0].dims))

    def fold(self, constants: Sequence[Any]) -> Sequence[object] | None:
        unchanged = self.operands[0].type is self.type and self.keeps_order()
        return (self.operands[0],) if unchanged else super().fold(constants)

    def keeps_order(self) -> bool:
        """Whether it does nothing if it leaves the shape as it was."""
        return False

    def view_shape(self, source: Shape) -> Shape:
        raise NotImplementedError

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        raise NotImplementedError


class Broadcast(View):
    """Repeats along new leading axes, and along axes of size 1."""

    name = "tensor.broadcast"
    shape = ir.Attribute[Shape]()

    def keeps_order(self) -> bool:
        return True

    def view_shape(self, source: Shape) -> Shape:
        pairs = zip(reversed(source), reversed(self.shape), strict=False)
        fits = len(source) <= len(self.shape) and all(old in (ONE, new) for old, new in pairs)
        self.expect(fits, "the operand does not broadcast to the shape")
        return self.shape

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        kept = index[len(index) - len(source) :]
        return [ZERO if size is ONE else i for i, size in zip(kept, source, strict=True)]


class Transpose(View, Permutes):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    name = "tensor.transpose"
    order = ir.Attribute[tuple[int, ...]]()

    def keeps_order(self) -> bool:
        return list(self.order) == sorted(self.order)

    def view_shape(self, source: Shape) -> Shape:
        self.expect(
            sorted(self.order) == list(range(len(source))), "the order must permute the axes"
        )
        return tuple(source[axis] for axis in self.order)

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        return [index[self.order.index(axis)] for axis in range(len(source))]


class Reshape(View, Regroups):
    """The same elements in row-major order. A `Require` must ensure that the counts are equal."""

    name = "tensor.reshape"
    shape = ir.Attribute[Shape]()

    def keeps_order(self) -> bool:
        return True

    def view_shape(self, source: Shape) -> Shape:
        self.expect_indices(*self.shape)
        differ = equal(product(source), product(self.shape)) is FALSE
        self.expect(not differ, "the shape holds another number of elements")
        return self.shape

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        result: list[Expr] = [ZERO] * len(source)
        for old, new in self._runs():
            position = ravel([index[axis] for axis in new], [self.shape[axis] for axis in new])
            for axis, i in zip(old, unravel(position, [source[axis] for axis in old]), strict=True):
                result[axis] = i
        return result

    @property
    def merges_axes(self) -> bool:
        return any(len(old) > 1 for old, _ in self._runs())

    def _runs(self) -> list[tuple[list[int], list[int]]]:
        """The shortest runs of old and new axes that hold the same elements."""
        source = shape_of(self.operands[0])
        old = [axis for axis, size in enumerate(source) if size is not ONE]
        new = [axis for axis, size in enumerate(self.shape) if size is not ONE]
        runs = []
        i = j = 1
        while i <= len(old) and j <= len(new):
            before = product(source[axis] for axis in old[:i])
            after = product(self.shape[axis] for axis in new[:j])
            if before is after:
                runs.append((old[:i], new[:j]))
                old, new, i, j = old[i:], new[j:], 1, 1
            elif exact_quotient(after, before):
                i += 1
            else:
                j += 1
        return [*runs, (old, new)]


class Slice(View):
    """Along each axis, element `i` is the operand's `start + step * i`."""

    name = "tensor.slice"
    starts = ir.Attribute[tuple[Expr, ...]]()
    steps = ir.Attribute[tuple[int, ...]]()
    shape = ir.Attribute[Shape]()

    def view_shape(self, source: Shape) -> Shape:
        ranks = {len(source), len(self.starts), len(self.steps), len(self.shape)}
        self.expect(len(ranks) == 1, "each axis needs a start, a step and a size")
        self.expect_indices(*self.starts)
        return self.shape

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        axes = zip(index, self.starts, self.steps, self.shape, strict=True)
        return [add(_if_any(start, count), mul(i, step)) for i, start, step, count in axes]


def _if_any(start: Expr, count: Expr) -> Expr:
    """A start that was cut to fit a short axis, as in `x[2:]`, is plain once there are elements."""
    if isinstance(start, Apply) and start.op is MIN:
        for side, other in (start.args, start.args[::-1]):
            if at_most(replacer({start: other})(count), 0):
                return side
    return start


class Windows(View):
    """Slides a window over the last axes. They become its positions, then come its own axes."""

    name = "tensor.windows"
    counts = ir.Attribute[Shape]()
    sizes = ir.Attribute[tuple[int, ...]]()
    strides = ir.Attribute[tuple[int, ...]]()
    dilations = ir.Attribute[tuple[int, ...]]()

    def view_shape(self, source: Shape) -> Shape:
        ranks = {len(self.counts), len(self.sizes), len(self.strides), len(self.dilations)}
        self.expect(len(ranks) == 1, "each axis needs a count, a size, a stride and a dilation")
        self.expect(len(self.sizes) <= len(source), "the window has more axes than the operand")
        return (*source[: len(source) - len(self.sizes)], *self.counts, *map(as_index, self.sizes))

    def source_index(self, index: Sequence[Expr], source: Shape) -> Sequence[Expr]:
        first, rank = len(source) - len(self.sizes), len(source)
        parts = zip(index[first:rank], self.strides, index[rank:], self.dilations, strict=True)
        return [*index[:first], *(add(mul(i, s), mul(k, d)) for i, s, k, d in parts)]
