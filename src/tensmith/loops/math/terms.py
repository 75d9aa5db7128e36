"""Python's operators on expressions, so that the algorithms read as formulas."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tensmith.dtypes import DType
from tensmith.loops import build
from tensmith.loops import operators as ops
from tensmith.loops.expr import Const, Expr, RareSelect
from tensmith.loops.operators import Operator

Coefficients = Mapping[DType, Sequence[float]]

# Past this many terms Horner's rule waits on its own results longer than a processor can hide.
_LONGEST_CHAIN = 12
# The lowest terms decide the rounding error, which Horner's rule keeps smallest.
_LEADING_TERMS = 4


def _binary(op: Operator, *, swapped: bool = False) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Term:
        return _apply(op, other, self) if swapped else _apply(op, self, other)

    return method


class Term:
    """An expression. Nothing is promoted: a Python number takes the type of the term it meets."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def like(self, value: float) -> Term:
        return Term(build.const(value, self.dtype))

    def astype(self, dtype: DType) -> Term:
        return Term(build.cast(self.expr, dtype))

    def view(self, dtype: DType) -> Term:
        return Term(build.bitcast(self.expr, dtype))

    def __add__(self, other: Operand) -> Term:
        # The simplifier merges added constants, which would drop a rounding that an algorithm
        # counts on. It leaves subtracted ones alone.
        a, b = map(Term, _expressions(self, other))
        if isinstance(a.expr, Const):
            a, b = b, a
        if self.dtype.is_float and isinstance(b.expr, Const):
            return a - -b
        return _apply(ops.ADD, a, b)

    __radd__ = __add__
    __sub__, __rsub__ = _binary(ops.SUB), _binary(ops.SUB, swapped=True)
    __mul__, __rmul__ = _binary(ops.MUL), _binary(ops.MUL, swapped=True)
    __truediv__, __rtruediv__ = _binary(ops.DIV), _binary(ops.DIV, swapped=True)
    __and__, __or__, __xor__ = _binary(ops.AND), _binary(ops.OR), _binary(ops.XOR)
    __lshift__, __rshift__ = _binary(ops.SHL), _binary(ops.SHR)
    __lt__, __gt__ = _binary(ops.LT), _binary(ops.LT, swapped=True)
    __le__, __ge__ = _binary(ops.LE), _binary(ops.LE, swapped=True)
    __eq__, __ne__ = _binary(ops.EQ), _binary(ops.NE)  # type: ignore[assignment]

    def __neg__(self) -> Term:
        return _apply(ops.NEG, self)

    def __abs__(self) -> Term:
        return _apply(ops.ABS, self)

    def __invert__(self) -> Term:
        return _apply(ops.NOT, self)


Operand = Term | float


def _expressions(*operands: Operand) -> list[Expr]:
    model = next(operand for operand in operands if isinstance(operand, Term))
    return [(x if isinstance(x, Term) else model.like(x)).expr for x in operands]


def _apply(op: Operator, *operands: Operand) -> Term:
    return Term(build.apply(op, *_expressions(*operands)))


def muladd(a: Operand, b: Operand, c: Operand) -> Term:
    """Fused on some processors only, so no algorithm may need the product to be exact."""
    return _apply(ops.MULADD, a, b, c)


def sqrt(x: Term) -> Term:
    return _apply(ops.SQRT, x)


def minimum(a: Term, b: Operand) -> Term:
    return _apply(ops.MIN, a, b)


def maximum(a: Term, b: Operand) -> Term:
    return _apply(ops.MAX, a, b)


def clamp(x: Term, low: float, high: float) -> Term:
    """NaN passes through."""
    return minimum(maximum(x, low), high)


def where(condition: Term, chosen: Operand, otherwise: Operand) -> Term:
    return Term(build.select(condition.expr, *_expressions(chosen, otherwise)))


def rarely(condition: Term, rare: Term, usual: Term) -> Term:
    """Like `where`, but `rare` costs nothing while no lane needs it."""
    return Term(build.select(condition.expr, rare.expr, usual.expr, kind=RareSelect))


def polynomial(x: Term, coefficients: Coefficients) -> Term:
    terms = coefficients[x.dtype]
    if len(terms) <= _LONGEST_CHAIN:
        return _horner(x, terms)
    higher, square = terms[_LEADING_TERMS:], x * x
    rest = muladd(_horner(square, higher[1::2]), x, _horner(square, higher[::2]))
    return _horner(x, [*terms[:_LEADING_TERMS], rest])


def odd_polynomial(x: Term, coefficients: Coefficients, square: Term | None = None) -> Term:
    """x + x^3 P(x^2), for a function whose slope at 0 is 1."""
    square = x * x if square is None else square
    return muladd(x, square * polynomial(square, coefficients), x)


def _horner(x: Term, terms: Sequence[Operand]) -> Term:
    result = muladd(terms[-1], x, terms[-2])
    for term in reversed(terms[:-2]):
        result = muladd(result, x, term)
    return result
