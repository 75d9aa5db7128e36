"""Operators that read or write at indices that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tensmith import ir
from tensmith.dtypes import BOOL, INT64
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.interfaces import InPlace
from tensmith.graph.types import TensorType
from tensmith.loops.build import apply, cast, checked_index, const, less, load
from tensmith.loops.expr import Buffer, Dim, Expr, Var
from tensmith.loops.operators import ADD
from tensmith.loops.stmt import Allocate, Bind, Stmt, Store, block, loop, when
from tensmith.te.reduction import ARGMAX, ARGMIN, Reducer
from tensmith.te.scatter import Scattered
from tensmith.te.tensor import Computed, Tensor, axes_over


class Indexing(TensorOp):
    """Index tensors of one shape pick along consecutive axes of a table, as `table[:, i, j]` does.

    With `wraps`, a negative index counts from the end. `subject` names the table in errors.
    """

    axis = ir.Attribute[int]()
    subject = ir.Attribute[str]()
    wraps = ir.Attribute[bool]()

    def picked(self, table: TensorType, indices: Sequence[TensorType]) -> TensorType:
        self.expect(len({x.shape for x in indices}) == 1, "the indices must have one shape")
        self.expect(all(x.dtype.is_integer for x in indices), "the indices must be integers")
        end = self.axis + len(indices)
        self.expect(self.axis >= 0 and end <= len(table.shape), "an axis is outside the table")
        shape = (*table.shape[: self.axis], *indices[0].shape, *table.shape[end:])
        return replace(table, shape=shape)

    def look_up(self, index: Sequence[Expr], table: Buffer, indices: Sequence[Buffer]) -> Expr:
        start, stop = self.axis, self.axis + len(indices[0].dims)
        rows = [
            checked_index(
                load(wanted, index[start:stop]),
                table.dims[axis],
                wraps=self.wraps,
                subject=f"axis {axis} of {self.subject}",
            )
            for axis, wanted in enumerate(indices, start)
        ]
        return load(table, [*index[:start], *rows, *index[stop:]])


class Gather(Indexing):
    """Takes the table, then the indices."""

    name = "tensor.gather"

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(len(operands) > 1, "expected a table and indices")
        return self.picked(operands[0], operands[1:])

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        return self.look_up(index, operands[0], operands[1:])


class Scatter(Indexing, InPlace):
    """Takes the table, the updates, then the indices. Each update is combined into its element."""

    name = "tensor.scatter"
    fusion = Fusion.REDUCTION
    reducer = ir.Attribute[Reducer]()

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(len(operands) > 2, "expected a table, updates and indices")
        self.expect(self.reducer not in (ARGMAX, ARGMIN), "only a search takes argmax or argmin")
        table, updates, *indices = operands
        wanted = self.picked(table, indices)
        self.expect(updates is wanted, f"the updates must be {wanted}")
        return table

    def define(self, name: str, *operands: Tensor) -> Computed:
        table, updates, *indices = operands
        itself, (axes, index) = Buffer(name, table.dims, table.dtype), axes_over(updates.dims)
        old = self.look_up(index, itself, indices)
        return Scattered(itself, axes, old, load(updates, index), self.reducer, resumes=True)


class TruePositions(TensorOp):
    """Where a bool vector holds, in order. `count` must be the number of such places."""

    name = "tensor.true_positions"
    fusion = Fusion.OPAQUE
    operand_count = 1
    count = ir.Attribute[Expr]()

    def infer(self, *operands: TensorType) -> TensorType:
        (mask,) = operands
        self.expect(len(mask.shape) == 1 and mask.dtype is BOOL, "expected a bool vector")
        self.expect_indices(self.count)
        return TensorType((self.count,), INT64)

    def statement(self, result: Buffer, *operands: Buffer) -> Stmt:
        """Each position goes where the next true one belongs, and the true one comes last."""
        (mask,) = operands
        each, found = Var("each", mask.dims[0]), Buffer("found", (), INT64, "local")
        slot, is_true = Dim("positions.found"), cast(load(mask, (each,)), INT64)
        step = (
            Bind(slot, load(found, ())),
            when(less(slot, self.count), Store(result, (slot,), cast(each, INT64))),
            Store(found, (), apply(ADD, cast(slot, INT64), is_true)),
        )
        return Allocate(found, block((Store(found, (), const(0, INT64)), loop(each, block(step)))))
