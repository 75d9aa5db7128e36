"""Follows one element of a small tensor back, so that a shape keeps the sizes that are known."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tensmith import ir
from tensmith.graph import folding
from tensmith.graph.dialect import TensorOp
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.expr import Buffer, Const, Expr, Load
from tensmith.loops.index import ravel
from tensmith.te.tensor import Placeholder

# Shape arithmetic is shallow; anything deeper is just read at run time.
_DEEPEST = 24


class Source(NamedTuple):
    """An element that only the data can give."""

    value: ir.Value
    place: tuple[Expr, ...]


def trace(value: ir.Value, index: tuple[Expr, ...]) -> Expr | Source:
    """The element, if it follows from constants and sizes; or else where it is first held."""

    @cache
    def follow(source: Source, depth: int) -> Expr | Source:
        value, index = source
        if (elements := folding.known_elements(value)) is not None:
            return elements[ravel(index, shape_of(value)).high]
        owner = value.producer(TensorOp)
        if not (depth and owner and owner.has_elements):
            return source
        buffers = [Placeholder("operand", shape_of(x), dtype_of(x)) for x in owner.operands]
        operands: dict[Buffer, ir.Value] = dict(zip(buffers, owner.operands, strict=True))

        def behind(read: Load) -> Expr | Source:
            pairs = zip(read.indices, read.buffer.dims, strict=True)
            if not all(isinstance(i, Const) and 0 <= i.high < size.low for i, size in pairs):
                return source
            return follow(Source(operands[read.buffer], read.indices), depth - 1)

        def known(read: Load) -> Expr:
            found = behind(read) if read.buffer in operands else read
            return found if isinstance(found, Expr) else read

        element = folding.simplify(owner.element(index, *buffers), known)
        if isinstance(element, Load) and element.buffer in operands:
            return behind(element)
        return element if folding.is_known(element) else source

    return follow(Source(value, index), _DEEPEST)
