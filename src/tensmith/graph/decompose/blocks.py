"""Multiplies by weights of four bits without unpacking them, by quantising the other factor."""

from __future__ import annotations

import math

import numpy as np

from tensmith.dtypes import FLOAT32, INT8, INT32
from tensmith.graph import ops
from tensmith.graph.decompose.padding import pad_axis
from tensmith.graph.decompose.terms import Term
from tensmith.graph.ops.blocks import FIELDS_PER_WORD
from tensmith.loops.math.rounding import WHOLE
from tensmith.loops.polynomial import mul, sub
from tensmith.te.reduction import MAX, SUM

# A longer block is taken in parts, whose unpacked weights fit in registers.
_LONGEST_BLOCK = 32
# The reciprocal of a smaller scale could overflow.
_LEAST_SCALE = float(np.finfo(np.float32).tiny)
_SHIFTS = (0, 8, 16, 24, 4, 12, 20, 28)


def block_product(x: Term, fields: Term, scales: Term, zeros: Term) -> Term:
    """`x @ ((fields - zeros) * scales).T`, with `x` rounded to 8 bits in each block.

    `fields` are int32s under 16, over columns, blocks and a block's elements, which are a multiple
    of 8. `scales` lack the last axis, and so do `zeros`, unless they are one number.
    """
    b, (columns, given, size) = x.b, fields.shape
    length = math.gcd(size.high, _LONGEST_BLOCK)
    blocks = mul(given, size.high // length)

    def repeated(each: Term) -> Term:
        if not each.shape:
            return each.astype(FLOAT32)
        each = each.astype(FLOAT32).reshape(columns, given, 1)
        return each.broadcast(columns, given, size.high // length).reshape(columns, blocks)

    shifts = Term(b, b.constant(np.array(_SHIFTS, np.int32)))
    words = fields.reshape(columns, blocks, length // FIELDS_PER_WORD, FIELDS_PER_WORD) << shifts

    *rows, depth = x.shape
    padded = pad_axis(b, x.astype(FLOAT32).value, len(rows), 0, sub(mul(given, size), depth))
    real, last = Term(b, padded).reshape(*rows, blocks, length), len(rows) + 1
    # Sizes order as their bits do, and NaN comes after them all.
    x_scales = abs(real).view(INT32).reduce(MAX, last).view(FLOAT32) / 127
    inverse = (1 / x_scales.at_least(_LEAST_SCALE)).reshape(*rows, blocks, 1)
    narrow = (real * inverse - -WHOLE).view(INT32).astype(INT8)
    sums = narrow.astype(INT32).reduce(SUM, last).astype(FLOAT32)
    operands = (narrow, sums, x_scales, words.reduce(SUM, 3), -repeated(zeros), repeated(scales))
    return Term(b, b.emit(ops.BlockProduct, *(each.value for each in operands))).astype(x.dtype)
