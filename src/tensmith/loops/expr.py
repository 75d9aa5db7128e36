"""Expression nodes.

Nodes are immutable and interned: equal expressions are the same object, so comparing and hashing
take constant time however much is shared. Make them through `loops.build`, which simplifies.

A node with several `lanes` is a vector, and scalar operands broadcast. The only source of lanes
is `Lane`, so a ramp is just the index polynomial `base + stride * Lane`.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Iterable
from functools import wraps
from typing import Any, Literal, Self, TypeVar

from tensmith.abi import ExternalFunction
from tensmith.dtypes import BOOL, INDEX, INT32, DType
from tensmith.interning import Interned
from tensmith.loops import operators as ops
from tensmith.loops.operators import Operator, Scalar

# No size reaches this. Intervals treat it as infinity.
UNBOUNDED = 1 << 62

# Only the order of these numbers is used, never their values, so output is the same on every run.
_serials = itertools.count()

_NONE: frozenset[Any] = frozenset()

T = TypeVar("T")
Scope = Literal["global", "shared", "local"]


class Buffer:
    """A dense row-major array. Its `dims` depend on sizes alone, never on a loop variable."""

    def __init__(
        self, name: str, dims: tuple[Expr, ...], dtype: DType, scope: Scope = "global"
    ) -> None:
        self.name = name
        self.dims = dims
        self.dtype = dtype
        self.scope = scope
        self.serial = next(_serials)
        # The user's line that last read it at some indices, for errors.
        self.read_at: dict[tuple[Expr, ...], str] = {}

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.dims)}"


class Expr(metaclass=Interned):
    """`low` and `high` bound an index inclusively; `order` sorts the atoms of a polynomial.

    `length` counts the parts of an index or a test that is written out in full. Data is one part.
    """

    __slots__ = (
        "__weakref__", "args", "buffers", "can_fail", "dtype", "fields", "height", "high",
        "interned_as", "lanes", "length", "low", "notes", "order", "reduces", "variables",
    )  # fmt: skip
    # What the constructor was given.
    fields: tuple[Any, ...]

    def __init__(self, dtype: DType, args: tuple[Expr, ...] = ()) -> None:
        lanes, height, length, can_fail, reduces = 1, -1, 1, False, False
        variables: frozenset[Symbol] = _NONE
        buffers: frozenset[Buffer] = _NONE
        # Compiling makes nodes by the hundred thousand, so this loop calls nothing.
        for arg in args:
            height = arg.height if arg.height > height else height
            lanes = arg.lanes if arg.lanes > lanes else lanes
            length += arg.length
            can_fail = can_fail or arg.can_fail
            reduces = reduces or arg.reduces
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
            if not arg.buffers <= buffers:
                buffers = buffers | arg.buffers if buffers else arg.buffers
        self.dtype = dtype
        self.args = args
        self.lanes: int = lanes
        self.variables: frozenset[Symbol] = variables
        self.buffers: frozenset[Buffer] = buffers
        self.can_fail: bool = can_fail
        self.reduces: bool = reduces
        self.length: int = min(length, UNBOUNDED) if dtype is INDEX or dtype is BOOL else 1
        self.height: int = height + 1
        self.notes: dict[object, Any] = {}
        self.low: int = -2 * UNBOUNDED
        self.high: int = 2 * UNBOUNDED
        self.order: tuple[Any, ...] = (6, next(_serials))

    @property
    def is_pure(self) -> bool:
        """Whether it can be evaluated anywhere that its variables are defined."""
        return not (self.buffers or self.can_fail)

    @classmethod
    def identity(cls, *fields: Any) -> Hashable:
        """What makes two nodes the same; None for a node that is only ever itself."""
        return (cls, *fields)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        """This node over other operands, for the nodes that have no rules in `loops.build`."""
        raise NotImplementedError(type(self).__name__)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        from tensmith.loops.printer import format_expr  # noqa: PLC0415 (it imports this file)

        return format_expr(self)


def noted(function: Callable[[Expr], T]) -> Callable[[Expr], T]:
    """Keeps a fact about a node on the node, so that it is worked out once and dies with it."""

    @wraps(function)
    def recall(node: Expr) -> T:
        fact: T | None = node.notes.get(function)
        if fact is None:
            fact = node.notes[function] = function(node)
        return fact

    return recall


class Const(Expr):
    __slots__ = ("value",)
    __match_args__ = ("value",)

    def __init__(self, value: Scalar, dtype: DType) -> None:
        super().__init__(dtype)
        self.value = value
        if dtype is INDEX:
            self.low = self.high = int(value)
            self.order = (0, value)

    @classmethod
    def identity(cls, *fields: Any) -> Hashable:
        value, dtype = fields
        return (dtype, struct.pack("d", value) if dtype.is_float else value)


class Symbol(Expr):
    """A named index that is never negative."""

    __slots__ = ("name",)

    def __init__(self, name: str, high: int, order: tuple[Any, ...]) -> None:
        super().__init__(INDEX)
        self.name = name
        self.variables = frozenset((self,))
        self.low, self.high, self.order = 0, high, order


class Dim(Symbol):
    """A size that is known at the call. Sizes with one name are one size."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        super().__init__(name, UNBOUNDED, (1, name))


class Var(Symbol):
    """A loop variable. It carries its range, `0 <= var < extent`, so simplifying needs no context.

    A variable sorts after every variable in its extent.
    """

    __slots__ = ("extent",)

    def __init__(self, name: str, extent: Expr) -> None:
        super().__init__(name, max(extent.high - 1, 0), (2, next(_serials)))
        self.extent = extent

    @classmethod
    def identity(cls, *fields: Any) -> Hashable:
        return None


class Lane(Symbol):
    """The vector `0, 1, ..., lanes - 1`."""

    __slots__ = ()

    def __init__(self, lanes: int) -> None:
        super().__init__(f"lane{lanes}", lanes - 1, (3, lanes))
        self.lanes = lanes


Monomial = tuple[Expr, ...]


class Poly(Expr):
    """The normal form of an index: a sum of products of atoms, with integer coefficients."""

    __slots__ = ("terms",)

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        super().__init__(INDEX, tuple({a: None for atoms, _ in terms for a in atoms}))
        self.terms = terms
        self.length = 1 + sum([atom.length for atoms, _ in terms for atom in atoms])
        self.low, self.high = interval_of(terms)

    @property
    def order(self) -> tuple[Any, ...]:
        return (4, tuple([(tuple([a.order for a in atoms]), c) for atoms, c in self.terms]))

    @order.setter
    def order(self, _: object) -> None:
        """Few sums are ever sorted, so it is worked out only when it is asked for."""


def interval_of(terms: Iterable[tuple[Monomial, int]]) -> tuple[int, int]:
    least = most = 0
    for atoms, coefficient in terms:
        low = high = coefficient
        for atom in atoms:
            if atom.low >= 0:
                low *= atom.low if low >= 0 else atom.high
                high *= atom.high if high >= 0 else atom.low
            else:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
        least += low
        most += high
    return least, most


class Apply(Expr):
    """An operator on operands. An index is only ever divided by a positive index."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")

    def __init__(self, op: Operator, args: tuple[Expr, ...]) -> None:
        super().__init__(BOOL if op.compares else args[0].dtype, args)
        self.op = op
        if self.dtype is INDEX:
            a, b = args
            self.order = (5, op.name, a.order, b.order)
            if op is ops.FLOORDIV:
                corners = [x // max(d, 1) for x in (a.low, a.high) for d in (b.low, b.high)]
                self.low, self.high = min(corners), max(corners)
            elif op is ops.MOD:
                self.low, self.high = 0, max(b.high - 1, 0)
            else:
                pick = min if op is ops.MIN else max
                self.low, self.high = pick(a.low, b.low), pick(a.high, b.high)


class Cast(Expr):
    """A conversion of value, as `operators.convert` defines it."""

    __slots__ = ()
    __match_args__ = ("value",)

    def __init__(self, value: Expr, dtype: DType) -> None:
        super().__init__(dtype, (value,))

    @property
    def value(self) -> Expr:
        return self.args[0]


class Bitcast(Expr):
    """The same bits as another type."""

    __slots__ = ()

    def __init__(self, value: Expr, dtype: DType) -> None:
        super().__init__(dtype, (value,))


class Select(Expr):
    """Both sides are evaluated. A load that needs guarding has a predicate of its own."""

    __slots__ = ()
    __match_args__ = ("args",)

    def __init__(self, condition: Expr, chosen: Expr, otherwise: Expr) -> None:
        super().__init__(chosen.dtype, (condition, chosen, otherwise))
        self.low, self.high = min(chosen.low, otherwise.low), max(chosen.high, otherwise.high)


class RareSelect(Select):
    """A select whose condition seldom holds, so that a back end may skip the side that it picks.

    That side is plain arithmetic on values that the condition or the other side also use.
    """

    __slots__ = ()


class Load(Expr):
    """Where the predicate is false, memory is not touched and the value is unspecified."""

    __slots__ = ("buffer",)
    __match_args__ = ("buffer", "indices", "predicate")

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...], predicate: Expr) -> None:
        assert len(indices) == len(buffer.dims), f"{buffer} indexed by {indices}"
        super().__init__(buffer.dtype, (*indices, predicate))
        self.buffer = buffer
        self.buffers = self.buffers | {buffer}

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.args[:-1]

    @property
    def predicate(self) -> Expr:
        return self.args[-1]


class CheckedIndex(Expr):
    """An integer as an index below `extent`; any other value ends the call with a BoundsError.

    If it `wraps`, a negative value counts from the end. Where the predicate is false nothing is
    checked, and the result is 0. `subject` names what is indexed, for the error.
    """

    __slots__ = ("subject", "wraps")

    def __init__(
        self, value: Expr, extent: Expr, predicate: Expr, wraps: bool, subject: str
    ) -> None:
        super().__init__(INDEX, (value, extent, predicate))
        self.wraps = wraps
        self.subject = subject
        self.can_fail = True
        self.low, self.high = 0, max(extent.high - 1, 0)

    @property
    def extent(self) -> Expr:
        return self.args[1]


class Shuffle(Expr):
    """Lane `i` is lane `picks[i]` of two vectors laid end to end."""

    __slots__ = ("picks",)

    def __init__(self, first: Expr, second: Expr, picks: tuple[int, ...]) -> None:
        super().__init__(first.dtype, (first, second))
        self.picks = picks
        self.lanes = len(picks)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Shuffle(args[0], args[1], self.picks)


class Word(Expr):
    """The int32 whose bits are those of its narrower parts, the first part lowest."""

    __slots__ = ()

    def __init__(self, parts: tuple[Expr, ...]) -> None:
        assert sum(part.dtype.bits for part in parts) == INT32.bits
        super().__init__(INT32, parts)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Word(args)


class ExternalCall(Expr):
    """Calls a C function, once for each lane in which the predicate, its last operand, holds."""

    __slots__ = ("function",)

    def __init__(self, function: ExternalFunction, args: tuple[Expr, ...]) -> None:
        super().__init__(function.result, args)
        self.function = function
        self.can_fail = True

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return ExternalCall(self.function, args)


TRUE: Expr = Const(True, BOOL)
FALSE: Expr = Const(False, BOOL)
ZERO: Expr = Const(0, INDEX)
ONE: Expr = Const(1, INDEX)
