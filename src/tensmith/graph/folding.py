"""Evaluates small tensors, so that shape arithmetic becomes sizes.

It runs each operator's own tensor expression on known elements. Larger constant work needs no
evaluator: it is compiled like any other, and runs once while compiling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from tensmith import ir
from tensmith.dtypes import INDEX, INT64
from tensmith.limits import LONGEST_FORMULA, MOST_FOLDED_ELEMENTS
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, cast, select, works_on_indices
from tensmith.loops.expr import TRUE, Apply, Buffer, Cast, Const, Expr, Load, Select
from tensmith.loops.index import every_index, ravel
from tensmith.loops.polynomial import as_index, is_long, product
from tensmith.loops.walk import rewriter
from tensmith.te.reduction import Reduce


def is_small(shape: Sequence[Expr]) -> bool:
    return (
        all(isinstance(size, Const) for size in shape)
        and product(shape).high <= MOST_FOLDED_ELEMENTS
    )


def known_elements(value: ir.Value) -> Sequence[Expr] | None:
    """In row-major order, if the tensor is small and depends on nothing but sizes."""
    elements: Sequence[Expr] | None = ir.constant_of(value)
    return elements


def as_size(element: Expr) -> Expr | None:
    """An integer element as an index."""
    if isinstance(element, Const) and element.dtype.is_integer:
        return as_index(int(element.value))
    is_size = isinstance(element, Cast) and element.dtype is INT64 and element.value.dtype is INDEX
    return element.args[0] if is_size else None


def evaluate(
    element: Callable[..., Expr], shape: Sequence[Expr], known: Mapping[Buffer, Sequence[Expr]]
) -> list[Expr] | None:
    """Each `element(index, *known)`, if they all reduce to constants and sizes."""

    def look_up(read: Load) -> Expr:
        # A read outside the tensor stays, and is refused when its kernel is compiled.
        pairs = zip(read.indices, read.buffer.dims, strict=True)
        inside = all(isinstance(i, Const) and 0 <= i.high < size.high for i, size in pairs)
        if not inside or read.buffer not in known:
            return read
        return known[read.buffer][ravel(read.indices, read.buffer.dims).high]

    result = [simplify(element(index, *known), look_up) for index in every_index(shape)]
    return result if all(map(is_known, result)) else None


def is_known(element: Expr) -> bool:
    return element.is_pure and not element.reduces


def simplify(element: Expr, look_up: Callable[[Load], Expr]) -> Expr:
    """Writes out short reductions, and replaces each read with what is known of it."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            if node.condition is not TRUE or not is_small([axis.extent for axis in node.axes]):
                return node
            return rewriter(rule)(node.written_out())
        return look_up(node) if isinstance(node, Load) else _in_index_arithmetic(node)

    return rewriter(rule)(element)


def _in_index_arithmetic(node: Expr) -> Expr:
    """Redoes an int64 operation on sizes as one on indices, where it simplifies."""
    operands = node.args[1:] if isinstance(node, Select) else node.args
    sizes = [size for arg in operands if arg.dtype is INT64 and (size := as_size(arg))]
    if not sizes or len(sizes) < len(operands):
        return node
    # A longer formula stays arithmetic on data, which shares what it repeats.
    if any(map(is_long, sizes)):
        return node
    match node:
        case Select((condition, _, _)):
            return cast(select(condition, *sizes), INT64)
        case Apply(ops.TRUNCDIV | ops.FLOORDIV | ops.MOD as op):
            dividend, divisor = sizes
            if divisor.low < 0 or (op is ops.TRUNCDIV and dividend.low < 0):
                return node
            return cast(apply(ops.MOD if op is ops.MOD else ops.FLOORDIV, *sizes), INT64)
        case Apply(ops.MUL) if math.prod(x.length for x in sizes) > LONGEST_FORMULA:
            return node
        case Apply(op) if works_on_indices(op):
            return cast(apply(op, *sizes), node.dtype)
    return node
