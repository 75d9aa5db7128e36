"""Operators that move elements, with a test for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops.build import all_of, less, load, select
from tensmith.loops.expr import ZERO, Buffer, Expr
from tensmith.loops.index import divide
from tensmith.loops.polynomial import add, sub


class Pad(TensorOp):
    name = "tensor.pad"
    fusion = Fusion.POINTWISE
    operand_count = 1
    before = ir.Attribute[tuple[Expr, ...]]()
    after = ir.Attribute[tuple[Expr, ...]]()
    fill = ir.Attribute[Expr]()

    def infer(self, *operands: TensorType) -> TensorType:
        (source,) = operands
        self.expect(
            len(self.before) == len(self.after) == len(source.shape), "pads must fit the rank"
        )
        self.expect_indices(*self.before, *self.after)
        self.expect(self.fill.dtype is source.dtype, "the fill must have the operand's type")
        return replace(source, shape=tuple(map(add, self.before, source.shape, self.after)))

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        (source,) = operands
        inner = list(map(sub, index, self.before))
        inside = _is_inside(inner, source)
        return select(inside, load(source, inner, inside), self.fill)


class Concat(TensorOp):
    name = "tensor.concat"
    fusion = Fusion.POINTWISE
    axis = ir.Attribute[int]()

    def infer(self, *operands: TensorType) -> TensorType:
        def with_size(type: TensorType, size: Expr) -> TensorType:
            return replace(
                type, shape=(*type.shape[: self.axis], size, *type.shape[self.axis + 1 :])
            )

        has_axis = all(0 <= self.axis < len(operand.shape) for operand in operands)
        self.expect(has_axis, "the axis is outside an operand")
        others = {with_size(operand, ZERO) for operand in operands}
        self.expect(len(others) == 1, "the operands may differ only along the axis")
        return with_size(operands[0], add(*(operand.shape[self.axis] for operand in operands)))

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        inner = list(index)
        pieces = []
        for source in operands:
            position, size = inner[self.axis], source.dims[self.axis]
            before_end = less(position, size)
            pieces.append(
                (before_end, load(source, inner, all_of((less(-1, position), before_end))))
            )
            inner[self.axis] = sub(position, size)
        result = pieces[-1][1]
        for before_end, piece in reversed(pieces[:-1]):
            result = select(before_end, piece, result)
        return result


class Insert(TensorOp):
    """The first operand, with the second in place of a slice that has positive steps."""

    name = "tensor.insert"
    fusion = Fusion.POINTWISE
    operand_count = 2
    starts = ir.Attribute[tuple[Expr, ...]]()
    steps = ir.Attribute[tuple[int, ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        base, update = operands
        ranks = {len(base.shape), len(update.shape), len(self.starts), len(self.steps)}
        self.expect(len(ranks) == 1, "each axis needs a start and a step")
        self.expect(base.dtype is update.dtype, "the operands must have one element type")
        self.expect(min(self.steps, default=1) > 0, "the steps must be positive")
        self.expect_indices(*self.starts)
        return base

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        base, update = operands
        parts = list(map(divide, map(sub, index, self.starts), self.steps))
        inner = [quotient for quotient, _ in parts]
        inside = all_of([*(less(rest, 1) for _, rest in parts), _is_inside(inner, update)])
        return select(inside, load(update, inner, inside), load(base, index))


def _is_inside(index: Sequence[Expr], buffer: Buffer) -> Expr:
    return all_of([*(less(-1, i) for i in index), *map(less, index, buffer.dims)])
