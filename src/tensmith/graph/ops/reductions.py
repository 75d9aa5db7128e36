"""Operators that combine many elements into one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.dtypes import BOOL
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, load
from tensmith.loops.expr import ONE, ZERO, Buffer, Expr, Var
from tensmith.te.reduction import SUM, Reducer, reduce


def _reduction_index(size: Expr, number: int) -> Expr:
    return ZERO if size is ONE else Var(f"k{number}", size)


class Reduce(TensorOp):
    """The reduced axes stay, with size 1."""

    name = "tensor.reduce"
    fusion = Fusion.REDUCTION
    operand_count = 1
    reducer = ir.Attribute[Reducer]()
    axes = ir.Attribute[tuple[int, ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        (source,) = operands
        self.expect(
            set(self.axes) <= set(range(len(source.shape))), "an axis is outside the operand"
        )
        shape = tuple(ONE if axis in self.axes else size for axis, size in enumerate(source.shape))
        return replace(source, shape=shape)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        (source,) = operands
        inner = {axis: _reduction_index(source.dims[axis], axis) for axis in self.axes}
        term = load(source, [inner.get(axis, i) for axis, i in enumerate(index)])
        return reduce(self.reducer, tuple(k for k in inner.values() if isinstance(k, Var)), term)


class Contract(TensorOp):
    """A sum of products of two operands. Each axis has a label, as in `np.einsum`."""

    name = "tensor.contract"
    fusion = Fusion.CONTRACTION
    operand_count = 2
    labels = ir.Attribute[tuple[tuple[int, ...], tuple[int, ...]]]()
    result_labels = ir.Attribute[tuple[int, ...]]()

    def infer(self, *operands: TensorType) -> TensorType:
        left, right = operands
        self.expect(
            left.dtype is right.dtype is not BOOL, "the operands must have one numeric type"
        )
        sizes = self._sizes([left.shape, right.shape])
        self.expect(
            len(self.result_labels) == len(sizes.keys() & self.result_labels),
            "the result's labels must differ, and come from the operands",
        )
        return replace(left, shape=tuple(sizes[label] for label in self.result_labels))

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        values = dict(zip(self.result_labels, index, strict=True))
        sizes = self._sizes([operand.dims for operand in operands])
        summed = {x: _reduction_index(size, x) for x, size in sizes.items() if x not in values}
        values.update(summed)
        factors = [
            load(operand, [values[label] for label in labels])
            for operand, labels in zip(operands, self.labels, strict=True)
        ]
        axes = tuple(k for k in summed.values() if isinstance(k, Var))
        return reduce(SUM, axes, apply(ops.MUL, *factors))

    def _sizes(self, shapes: Sequence[Sequence[Expr]]) -> dict[int, Expr]:
        sizes: dict[int, Expr] = {}
        for labels, shape in zip(self.labels, shapes, strict=True):
            self.expect(len(labels) == len(shape), "each axis needs a label")
            for label, size in zip(labels, shape, strict=True):
                self.expect(sizes.setdefault(label, size) is size, "axes with one label must match")
        return sizes
