"""Operators that move elements, with a test or a look-up for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops.build import all_of, checked_index, less, load, select
from tensmith.loops.expr import ZERO, Buffer, Expr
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
        inside = all_of([*(less(-1, i) for i in inner), *map(less, inner, source.dims)])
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


class Gather(TensorOp):
    """Takes slices along an axis, as `np.take` does. `subject` names that axis in errors."""

    name = "tensor.gather"
    fusion = Fusion.POINTWISE
    operand_count = 2
    axis = ir.Attribute[int]()
    subject = ir.Attribute[str]()

    def infer(self, *operands: TensorType) -> TensorType:
        table, indices = operands
        self.expect(indices.dtype.is_integer, "the indices must be integers")
        self.expect(0 <= self.axis < len(table.shape), "the axis is outside the table")
        shape = (*table.shape[: self.axis], *indices.shape, *table.shape[self.axis + 1 :])
        return replace(table, shape=shape)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        table, indices = operands
        start, stop = self.axis, self.axis + len(indices.dims)
        wanted = load(indices, index[start:stop])
        row = checked_index(wanted, table.dims[self.axis], wraps=True, subject=self.subject)
        return load(table, [*index[:start], row, *index[stop:]])
