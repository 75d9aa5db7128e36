"""Expressions as users write them: Python's operators, with NumPy's promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tensmith.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INDEX,
    INT8,
    INT64,
    UINT64,
    DType,
    DTypeLike,
    as_dtype,
)
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.limits import LONGEST_INDEX, MOST_TENSORS_READ
from tensmith.loops import build
from tensmith.loops import operators as ops
from tensmith.loops.expr import Const, Expr, Var
from tensmith.loops.index import exact_quotient
from tensmith.loops.operators import Operator
from tensmith.loops.polynomial import as_index, terms_of

_LARGEST_SIZE = 2**31
_DIVISIONS = (ops.FLOORDIV, ops.MOD, ops.TRUNCDIV, ops.FMOD)
_ON_BOOL = {ops.ADD: ops.OR, ops.MAX: ops.OR, ops.MUL: ops.AND, ops.MIN: ops.AND}


def _binary(op: Operator, *, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return combine(op, other, self) if swapped else combine(op, self, other)

    return method


class Value:
    """One element's value. A `weak` one takes its type from what it meets, as Python's do."""

    __slots__ = ("expr", "weak")
    # Makes NumPy's scalars defer to the reflected operators below.
    __array_ufunc__ = None

    def __init__(self, expr: Expr, *, weak: bool = False) -> None:
        # Each node lists the tensors that it reads, which takes memory as the square of this.
        if len(expr.buffers) > MOST_TENSORS_READ:
            raise UnsupportedError(
                f"one expression reads more than {MOST_TENSORS_READ:,} tensors; "
                "split it between several ts.compute"
            )
        self.expr = expr
        self.weak = weak or expr.dtype is INDEX

    @property
    def dtype(self) -> DType:
        return INT64 if self.expr.dtype is INDEX else self.expr.dtype

    def astype(self, dtype: DTypeLike) -> Value:
        return Value(build.cast(self.expr, as_dtype(dtype)))

    __add__, __radd__ = _binary(ops.ADD), _binary(ops.ADD, swapped=True)
    __sub__, __rsub__ = _binary(ops.SUB), _binary(ops.SUB, swapped=True)
    __mul__, __rmul__ = _binary(ops.MUL), _binary(ops.MUL, swapped=True)
    __truediv__, __rtruediv__ = _binary(ops.DIV), _binary(ops.DIV, swapped=True)
    __floordiv__, __rfloordiv__ = _binary(ops.FLOORDIV), _binary(ops.FLOORDIV, swapped=True)
    __mod__, __rmod__ = _binary(ops.MOD), _binary(ops.MOD, swapped=True)
    __and__, __rand__ = _binary(ops.AND), _binary(ops.AND, swapped=True)
    __or__, __ror__ = _binary(ops.OR), _binary(ops.OR, swapped=True)
    __xor__, __rxor__ = _binary(ops.XOR), _binary(ops.XOR, swapped=True)
    __lshift__, __rlshift__ = _binary(ops.SHL), _binary(ops.SHL, swapped=True)
    __rshift__, __rrshift__ = _binary(ops.SHR), _binary(ops.SHR, swapped=True)
    __lt__, __gt__ = _binary(ops.LT), _binary(ops.LT, swapped=True)
    __le__, __ge__ = _binary(ops.LE), _binary(ops.LE, swapped=True)
    __eq__, __ne__ = _binary(ops.EQ), _binary(ops.NE)  # type: ignore[assignment]

    def __pow__(self, exponent: ValueLike) -> Value:
        from tensmith.te.math import power  # noqa: PLC0415 (it imports this file)

        return power(self, exponent)

    def __rpow__(self, base: ValueLike) -> Value:
        return as_value(base) ** self

    def __divmod__(self, divisor: ValueLike) -> tuple[Value, Value]:
        return self // divisor, self % divisor

    def __pos__(self) -> Value:
        return self

    def __hash__(self) -> int:
        return hash(self.expr)

    def __neg__(self) -> Value:
        return combine(ops.NEG, self)

    def __abs__(self) -> Value:
        return combine(ops.ABS, self)

    def __invert__(self) -> Value:
        return combine(ops.NOT, self)

    def __bool__(self) -> bool:
        if isinstance(self.expr, Const):
            return bool(self.expr.value)
        raise ArgumentError(
            f"{self} has no truth value until the kernel runs: "
            "write ts.where for `if`, and & | ~ for `and`, `or` and `not`"
        )

    def __repr__(self) -> str:
        return repr(self.expr)


ValueLike = Value | bool | int | float | np.generic


def as_value(value: ValueLike) -> Value:
    match value:
        case Value():
            return value
        case np.generic() | np.ndarray(ndim=0) | bool():
            scalar = np.asarray(value)
            return Value(build.const(scalar.item(), as_dtype(scalar.dtype)))
        case int() if -(2**63) <= value < 2**63:
            return Value(as_index(value))
        case int() if 0 < value < 2**64:
            return Value(build.const(value, UINT64), weak=True)
        case int() | float():
            return Value(build.const(float(value), FLOAT64), weak=True)
    raise ArgumentError(f"expected a number or a tensor's element, got {type(value).__name__}")


def common_type(*values: Value) -> DType:
    if all(value.expr.dtype is INDEX for value in values):
        # The proofs about an index take too long on a long one, which goes on as data.
        return INDEX if all(x.expr.length <= LONGEST_INDEX for x in values) else INT64
    # bfloat16 promotes as float16 does, except that neither holds the other.
    strong = {value.dtype for value in values if not value.weak}
    stand_ins = [(FLOAT16 if dtype is BFLOAT16 else dtype).numpy for dtype in strong]
    weak = [0.0 if value.dtype.is_float else 0 for value in values if value.weak]
    result = as_dtype(np.result_type(*stand_ins, *weak))
    if result is FLOAT16 and BFLOAT16 in strong:
        return FLOAT32 if FLOAT16 in strong else BFLOAT16
    return result


def convert(value: Value, dtype: DType) -> Expr:
    result = build.cast(value.expr, dtype)
    source = value.expr
    if isinstance(source, Const) and dtype.is_integer and result is not Const(source.value, dtype):
        raise ArgumentError(f"the number {source.value} does not fit in {dtype}")
    return result


def combine(op: Operator, *operands: ValueLike) -> Value:
    """Applies an operator as the NumPy function of that name would."""
    values = [as_value(operand) for operand in operands]
    if op.compares and all(value.dtype.is_integer for value in values):
        return Value(_compare_integers(op, *values))
    dtype = common_type(*values)
    for operand, value in zip(operands, values, strict=True):
        is_too_long = isinstance(operand, int) and value.dtype.is_float
        alone = not any(other.dtype.is_float for other in values if other is not value)
        if is_too_long and alone and not (op.compares or op.kinds == ("float",)):
            raise ArgumentError(f"the Python integer {operand} does not fit in 64 bits")
    if dtype is BOOL and op is ops.ABS:
        return values[0]
    if dtype is BOOL:
        op = _ON_BOOL.get(op, op)
    dtype = _operand_type(op, dtype, values)
    result = build.apply(op, *(convert(value, dtype) for value in values))
    if result.dtype is INDEX and op in (ops.ADD, ops.SUB, ops.MUL) and _may_overflow(result):
        result = build.apply(op, *(convert(value, INT64) for value in values))
    return Value(result, weak=all(value.weak for value in values) and not op.compares)


def _operand_type(op: Operator, dtype: DType, values: list[Value]) -> DType:
    if dtype.is_float:
        if "float" not in op.kinds:
            _refuse(op, dtype)
        return dtype
    if op is ops.DIV:
        return FLOAT64
    if op.kinds == ("float",):
        # A Python integer yields to any other integer, but not to bool.
        yields = any(value.dtype.is_integer and not value.weak for value in values)
        strong = [value.dtype for value in values if not (value.weak and yields)]
        return as_dtype(np.result_type(*(np.promote_types(t.numpy, FLOAT16.numpy) for t in strong)))
    if dtype is BOOL and op in (ops.SUB, ops.NEG):
        _refuse(op, dtype)
    if dtype is BOOL and op in (*_DIVISIONS, ops.SHL, ops.SHR):
        return INT8
    if dtype is INDEX and not build.works_on_indices(op):
        return INT64
    if dtype is INDEX and op in _DIVISIONS and not _is_positive(values[1].expr, values[0].expr):
        return INT64
    return dtype


def _may_overflow(index: Expr) -> bool:
    """Indices never wrap, so a hash of loop variables, say, has to become an int64, which does.

    A product of different sizes and axes counts as one size: it is some tensor's, or a position.
    """
    if isinstance(index, Const):
        return not -(2**63) <= index.value < 2**63
    total = 0
    for atoms, coefficient in terms_of(index).items():
        sizes = [x for x in atoms if x.high >= _LARGEST_SIZE and _is_sized_at_the_call(x)]
        bounds = [max(-x.low, x.high, 1) for x in atoms if x not in sizes]
        power = max(map(sizes.count, sizes), default=0)
        total += abs(coefficient) * math.prod(bounds) * _LARGEST_SIZE**power
    return total >= 2**63 and any(isinstance(symbol, Var) for symbol in index.variables)


def _is_sized_at_the_call(atom: Expr) -> bool:
    return any(symbol.high >= _LARGEST_SIZE for symbol in atom.variables)


def _is_positive(divisor: Expr, dividend: Expr) -> bool:
    """A size can be zero, but not inside a loop whose extent is a multiple of it."""
    extents = [var.extent for var in dividend.variables if isinstance(var, Var)]
    divides_a_loop = any(exact_quotient(extent, divisor) for extent in extents)
    return divisor.low > 0 or (divisor.low == 0 and divides_a_loop)


def _compare_integers(op: Operator, a: Value, b: Value) -> Expr:
    """Exact for every pair of types, where promotion alone would wrap or round."""
    if a.expr.dtype is b.expr.dtype:
        return build.apply(op, a.expr, b.expr)
    if UINT64 not in (a.dtype, b.dtype):
        return build.apply(op, build.cast(a.expr, INT64), build.cast(b.expr, INT64))
    signed = build.cast((b if a.dtype is UINT64 else a).expr, INT64)
    zero = build.const(0, INT64)
    if_negative = op.evaluate(INT64, *((0, -1) if a.dtype is UINT64 else (-1, 0)))
    unsigned = build.apply(op, build.cast(a.expr, UINT64), build.cast(b.expr, UINT64))
    return build.select(build.apply(ops.LT, signed, zero), build.const(if_negative, BOOL), unsigned)


def _refuse(op: Operator, dtype: DType) -> NoReturn:
    raise ArgumentError(f"{op.symbol or op.name} does not take {dtype}")
