"""Constructors that check types and simplify. No rule here changes a value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import reduce

from tensmith.dtypes import BOOL, INDEX, INT64, DType
from tensmith.loops import index as ix
from tensmith.loops import operators as ops
from tensmith.loops import polynomial as poly
from tensmith.loops.expr import (
    FALSE,
    TRUE,
    Apply,
    Bitcast,
    Buffer,
    Cast,
    CheckedIndex,
    Const,
    Expr,
    Load,
    Poly,
    Select,
)
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.polynomial import Index, as_index
from tensmith.loops.prove import at_most, is_below, is_within


def const(value: Scalar, dtype: DType) -> Const:
    return Const(ops.convert(value, dtype), dtype)


def less(a: Index, b: Index) -> Expr:
    if is_below(a, b):
        return TRUE
    return FALSE if at_most(b, a) else Apply(ops.LT, (as_index(a), as_index(b)))


def equal(a: Index, b: Index) -> Expr:
    if at_most(a, b) and at_most(b, a):
        return TRUE
    return FALSE if is_below(a, b) or is_below(b, a) else Apply(ops.EQ, (as_index(a), as_index(b)))


_ON_INDICES: dict[Operator, Callable[..., Expr]] = {
    ops.ADD: poly.add,
    ops.SUB: poly.sub,
    ops.MUL: poly.mul,
    ops.NEG: lambda a: poly.mul(a, -1),
    ops.ABS: lambda a: ix.maximum(a, poly.mul(a, -1)),
    ops.FLOORDIV: ix.floordiv,
    ops.MOD: ix.mod,
    ops.MIN: ix.minimum,
    ops.MAX: ix.maximum,
    ops.LT: less,
    ops.LE: lambda a, b: less(a, poly.add(b, 1)),
    ops.EQ: equal,
    ops.NE: lambda a, b: apply(ops.NOT, equal(a, b)),
}


def works_on_indices(op: Operator) -> bool:
    return op in _ON_INDICES


def apply(op: Operator, *args: Expr) -> Expr:
    dtype = args[0].dtype
    assert all(arg.dtype is dtype for arg in args), f"{op} on mixed types: {args}"
    if dtype is INDEX:
        return _ON_INDICES[op](*args)
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) == len(args):
        return Const(op.evaluate(dtype, *values), BOOL if op.compares else dtype)
    rule = _simplify_logic if dtype is BOOL else _simplify_arithmetic
    return rule(op, args) or Apply(op, args)


def _simplify_logic(op: Operator, args: tuple[Expr, ...]) -> Expr | None:
    match op, args:
        case ops.AND | ops.OR, (a, b):
            neutral, absorbing = (TRUE, FALSE) if op is ops.AND else (FALSE, TRUE)
            if absorbing in args:
                return absorbing
            return b if a is neutral else a if b is neutral or a is b else None
        case ops.NOT, (Apply(ops.NOT, (a,)),):
            return a
        case ops.NOT, (Apply(ops.LT, (a, b)),) if a.dtype is INDEX:
            return apply(ops.LE, b, a)
        case ops.NOT, (Apply(ops.OR) as a,):
            return all_of(apply(ops.NOT, part) for part in _joined_by(ops.OR, a))
    return None


def _simplify_arithmetic(op: Operator, args: tuple[Expr, ...]) -> Expr | None:
    dtype = args[0].dtype
    match op, args:
        case ops.ADD | ops.MUL | ops.MIN | ops.MAX, (a, Const() as b):
            return apply(op, b, a)
        case ops.MUL, (Const(1), a):
            return a
        case ops.DIV, (a, Const(divisor)) if abs(math.frexp(divisor)[0]) == 0.5:
            reciprocal = const(1 / divisor, dtype)
            return apply(ops.MUL, reciprocal, a) if reciprocal.value * divisor == 1 else None
        case ops.ADD, (Const(x), Apply(ops.ADD, (Const(y), a))) if 0 < x * y < math.inf:
            total = const(x + y, dtype)
            exact = math.isfinite(total.value) and total.value == Fraction(x) + Fraction(y)
            return apply(ops.ADD, total, a) if exact else None
    return None


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
    return reduce(lambda a, b: apply(ops.AND, a, b), parts, TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    return [] if condition is TRUE else _joined_by(ops.AND, condition)


def _joined_by(op: Operator, condition: Expr) -> list[Expr]:
    """The operands of a tree of this operator, from left to right and each once."""
    found, seen, pending = [], set(), [condition]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if type(node) is Apply and node.op is op:
                pending += reversed(node.args)
            else:
                found.append(node)
    return found


def slack_of(condition: Expr) -> Expr | None:
    """For a comparison of indices, the index that is non-negative exactly when it holds."""
    match condition:
        case Apply(ops.LT, (a, b)) if a.dtype is INDEX:
            return poly.sub(b, a, -1)
    return None


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    assert dtype is not INDEX, "data becomes an index through checked_index"
    return const(value.value, dtype) if isinstance(value, Const) else Cast(value, dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    assert value.dtype.bits == dtype.bits
    if isinstance(value, Const):
        return Const(ops.reinterpret(value.value, value.dtype, dtype), dtype)
    return Bitcast(value, dtype)


def select(condition: Expr, chosen: Expr, otherwise: Expr, *, kind: type[Select] = Select) -> Expr:
    assert condition.dtype is BOOL
    assert chosen.dtype is otherwise.dtype
    if condition is TRUE or chosen is otherwise:
        return chosen
    return otherwise if condition is FALSE else kind(condition, chosen, otherwise)


def load(buffer: Buffer, indices: Sequence[Expr], predicate: Expr = TRUE) -> Expr:
    return const(0, buffer.dtype) if predicate is FALSE else Load(buffer, tuple(indices), predicate)


def checked_index(
    value: Expr, extent: Expr, predicate: Expr = TRUE, *, wraps: bool = False, subject: str
) -> Expr:
    known = as_index(int(value.value)) if isinstance(value, Const) else value
    if isinstance(value, Cast) and value.dtype is INT64 and value.value.dtype is INDEX:
        known = value.value
    if known.dtype is INDEX and is_within(known, extent):
        return known
    if known.dtype is INDEX and wraps and is_within(poly.add(known, extent), extent):
        return poly.add(known, extent)
    return CheckedIndex(value, extent, predicate, wraps, subject)


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` over other operands, simplified afresh."""
    if args == node.args:
        return node
    match node:
        case Poly():
            changed = {old: new for old, new in zip(node.args, args, strict=True) if old is not new}
            return poly.replace_atoms(node, changed)
        case Apply(op):
            return apply(op, *args)
        case Load(buffer):
            return load(buffer, args[:-1], args[-1])
        case Select():
            return select(*args, kind=type(node))
        case Cast():
            return cast(args[0], node.dtype)
        case Bitcast():
            return bitcast(args[0], node.dtype)
        case CheckedIndex():
            return checked_index(*args, wraps=node.wraps, subject=node.subject)
    return node.with_args(args)
