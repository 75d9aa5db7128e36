"""Python's operators on a graph's values, for decompositions that are mostly formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.decompose import reductions
from tensmith.graph.ops import Bitcast
from tensmith.graph.types import Shape, SizeLike, as_size_expr, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops import operators as ops
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.operators import Operator, Scalar
from tensmith.loops.polynomial import sub
from tensmith.te.reduction import Reducer


def _binary(op: Operator, *, swapped: bool = False) -> Callable[[Term, Term | Operand], Term]:
    def method(self: Term, other: Term | Operand) -> Term:
        operands = (self.value, _plain(other))
        return Term(self.b, self.b.apply(op, *(operands[::-1] if swapped else operands)))

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """Operands broadcast and must have one type, which a Python number takes."""

    b: GraphBuilder
    value: Value

    @property
    def shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    __add__, __radd__ = _binary(ops.ADD), _binary(ops.ADD, swapped=True)
    __sub__, __rsub__ = _binary(ops.SUB), _binary(ops.SUB, swapped=True)
    __mul__, __rmul__ = _binary(ops.MUL), _binary(ops.MUL, swapped=True)
    __truediv__, __rtruediv__ = _binary(ops.DIV), _binary(ops.DIV, swapped=True)
    __floordiv__, __mod__ = _binary(ops.FLOORDIV), _binary(ops.MOD)
    __and__, __or__, __xor__ = _binary(ops.AND), _binary(ops.OR), _binary(ops.XOR)
    __lshift__, __rshift__ = _binary(ops.SHL), _binary(ops.SHR)
    __lt__, __gt__ = _binary(ops.LT), _binary(ops.LT, swapped=True)
    __le__, __ge__ = _binary(ops.LE), _binary(ops.LE, swapped=True)
    equals, differs = _binary(ops.EQ), _binary(ops.NE)
    at_least, at_most = _binary(ops.MAX), _binary(ops.MIN)

    def __neg__(self) -> Term:
        return self.apply(ops.NEG)

    def __abs__(self) -> Term:
        return self.apply(ops.ABS)

    def __invert__(self) -> Term:
        return self.apply(ops.NOT)

    def apply(self, operator: Operator | str) -> Term:
        return Term(self.b, self.b.apply(operator, self.value))

    def clip(self, low: Term | Operand, high: Term | Operand) -> Term:
        return self.at_least(low).at_most(high)

    def where(self, condition: Term, otherwise: Term | Operand) -> Term:
        """Itself where the condition holds."""
        other = _plain(otherwise)
        other = other if isinstance(other, Value) else self.b.scalar(other, self.dtype)
        return Term(self.b, self.b.select(condition.value, self.value, other))

    def astype(self, dtype: DType) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def view(self, dtype: DType) -> Term:
        """The same bits."""
        return Term(self.b, self.b.emit(Bitcast, self.value, dtype=dtype))

    def reshape(self, *sizes: SizeLike) -> Term:
        return Term(self.b, self.b.reshape(self.value, sizes))

    def transpose(self, *order: int) -> Term:
        return Term(self.b, self.b.transpose(self.value, order))

    def broadcast(self, *sizes: SizeLike) -> Term:
        return Term(self.b, self.b.broadcast(self.value, sizes))

    def along(self, axis: int, rank: int) -> Term:
        """Its axes from `axis` on, among axes of size 1 that make up the rank."""
        return self.reshape(*[ONE] * axis, *self.shape, *[ONE] * (rank - axis - len(self.shape)))

    def part(self, axis: int, start: SizeLike, length: SizeLike, step: int = 1) -> Term:
        rank = len(self.shape)
        starts = [as_size_expr(start) if n == axis else ZERO for n in range(rank)]
        steps = [step if n == axis else 1 for n in range(rank)]
        shape = (*self.shape[:axis], as_size_expr(length), *self.shape[axis + 1 :])
        return Term(self.b, self.b.slice(self.value, starts, steps, shape))

    def at(self, axis: int, index: SizeLike) -> Term:
        """Without that axis."""
        return self.part(axis, index, 1).reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def elements(self, count: int) -> list[Term]:
        return [self.reshape(count).at(0, index) for index in range(count)]

    def take(self, indices: Term, axis: int = 0) -> Term:
        return Term(self.b, self.b.gather(self.value, [indices.value], axis, "a table"))

    def flip(self, axis: int) -> Term:
        return self.part(axis, sub(self.shape[axis], 1), self.shape[axis], -1)

    def as_size(self) -> Expr:
        """Its one element, rounded towards zero, as a size."""
        return self.b.as_size(self.b.read_size(self.astype(INT64).value))

    def reduce(self, reducer: Reducer, *axes: int, keep: bool = False) -> Term:
        result = reductions.reduce(self.b, reducer, self.value, axes)
        return Term(self.b, result if keep else reductions.drop_axes(self.b, result, axes))


def _plain(x: Term | Operand) -> Operand:
    return x.value if isinstance(x, Term) else x


def number(b: GraphBuilder, value: Scalar, dtype: DType) -> Term:
    return Term(b, b.scalar(value, dtype))


def size_term(b: GraphBuilder, size: SizeLike, dtype: DType = INT64) -> Term:
    return Term(b, b.sizes([as_size_expr(size)])).reshape().astype(dtype)


def as_real(b: GraphBuilder, x: Value) -> Term:
    """As float32, or as float64 if its values need that."""
    dtype = dtype_of(x)
    is_wide = dtype is FLOAT64 or (dtype.is_integer and dtype.bits > 16)
    return Term(b, x).astype(FLOAT64 if is_wide else FLOAT32)


def counting(b: GraphBuilder, length: SizeLike, dtype: DType = INT64) -> Term:
    """0, 1, 2 and so on."""
    return Term(b, b.iota(length)).astype(dtype)


def stack(terms: Sequence[Term], axis: int) -> Term:
    """Along a new axis. The terms broadcast together."""
    b = terms[0].b
    values = b.broadcast_together(*(term.value for term in terms))
    shape = shape_of(values[0])
    return Term(
        b, b.concat([b.reshape(x, [*shape[:axis], 1, *shape[axis:]]) for x in values], axis)
    )
