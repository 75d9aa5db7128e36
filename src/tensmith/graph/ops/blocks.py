"""The product of bytes with weights of four bits, which have a scale for each short block."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.dtypes import FLOAT32, INT8, INT32
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops.build import apply, const, load
from tensmith.loops.dots import DOT_U7_I8
from tensmith.loops.expr import Buffer, Const, Expr, Var, Word
from tensmith.loops.math.terms import Term, muladd
from tensmith.loops.polynomial import as_index, mul
from tensmith.te.reduction import SUM, reduce

FIELDS_PER_WORD = 8


class BlockProduct(TensorOp):
    """The sum over blocks of `(dot(x, w) + x_sums * w_offsets) * x_scales * w_scales`.

    The operands are `x, x_sums, x_scales, w, w_offsets, w_scales`. `x` is int8, over rows, blocks
    and a block's elements. `w` is int32, over columns, blocks and a block's words. A word holds
    eight unsigned elements: the first four in the low halves of its bytes, and the rest in the
    high halves. The others are float32, with no last axis; `w_offsets` may be a single number.
    """

    name = "tensor.block_product"
    fusion = Fusion.CONTRACTION
    operand_count = 6

    def infer(self, *operands: TensorType) -> TensorType:
        x, sums, x_scales, w, offsets, w_scales = operands
        self.expect((x.dtype, w.dtype) == (INT8, INT32), "the factors must be int8 and int32")
        self.expect(
            len(x.shape) > 1
            and len(w.shape) == 3
            and isinstance(w.shape[2], Const)
            and x.shape[-2:] == (w.shape[1], mul(w.shape[2], FIELDS_PER_WORD)),
            "the factors must have the same blocks, of a fixed size",
        )
        by_row, by_column = (TensorType(each.shape[:-1], FLOAT32) for each in (x, w))
        self.expect(
            sums == x_scales == by_row
            and w_scales == by_column
            and offsets in (by_column, TensorType((), FLOAT32)),
            "each block needs a float32 for its scale, and for its sum or offset",
        )
        return TensorType((*x.shape[:-2], w.shape[0]), FLOAT32)

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        x, sums, x_scales, w, offsets, w_scales = operands
        block = Var("block", w.dims[1])
        row, column = (*index[:-1], block), (index[-1], block)
        total: Expr = const(0, INT32)
        for number in range(w.dims[2].high):
            fields = Term(load(w, (*column, as_index(number))))
            for half in range(2):
                first = FIELDS_PER_WORD * number + 4 * half
                four = Word(tuple(load(x, (*row, as_index(first + n))) for n in range(4)))
                weights = (fields >> 4 if half else fields) & 0x0F0F0F0F
                total = apply(DOT_U7_I8, total, weights.expr, four)
        offset = Term(load(offsets, column[: len(offsets.dims)]))
        centred = muladd(Term(load(sums, row)), offset, Term(total).astype(FLOAT32))
        scale = Term(load(x_scales, row)) * Term(load(w_scales, column))
        return reduce(SUM, (block,), (centred * scale).expr)
