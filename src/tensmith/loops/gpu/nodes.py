"""What only a GPU's kernel holds. All 32 threads of a warp must reach a `Collective` together."""

from __future__ import annotations

from tensmith.dtypes import FLOAT32
from tensmith.loops.build import const, select
from tensmith.loops.expr import Buffer, Expr, Load


class Ring(Buffer):
    """Shared memory for several steps of a pipelined loop, which has barriers of its own for it."""


class Collective(Expr):
    __slots__ = ()


class FromLane(Collective):
    """The first operand, as the lane of this warp that the second numbers, modulo 32, has it."""

    __slots__ = ()

    def __init__(self, value: Expr, lane: Expr) -> None:
        super().__init__(value.dtype, (value, lane))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return FromLane(*args)


class Matrices(Collective):
    """`count` 8 by 8 matrices. Thread `8 * m + r` loads row `r` of matrix `m` from shared memory.

    Thread `4 * g + t` gets elements `2 * t` and `2 * t + 1` of row `g` of each matrix in turn, or
    of column `g` if they are `transposed`.
    """

    __slots__ = ("count", "transposed")

    def __init__(self, row: Expr, count: int, transposed: bool) -> None:
        super().__init__(row.dtype, (row,))
        self.count, self.transposed, self.lanes = count, transposed, 2 * count

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Matrices(args[0], self.count, self.transposed)


class MatrixProduct(Collective):
    """`a @ b + c`, where `a` is 16 by 16 and `b` 16 by 8. Thread `4 * g + t` has, in lane `i`:

    a[g + 8 * (i // 2 % 2), 2 * t + i % 2 + 8 * (i // 4)]
    b[2 * t + i % 2 + 8 * (i // 2), g]
    c[g + 8 * (i // 2), 2 * t + i % 2], and the same element of the result
    """

    __slots__ = ()
    LANES = (8, 4, 4)

    def __init__(self, a: Expr, b: Expr, c: Expr) -> None:
        super().__init__(FLOAT32, (a, b, c))
        self.lanes = 4

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return MatrixProduct(*args)


class Deferred(Expr):
    """A load where the condition holds, and zero elsewhere, as the whole value of a store.

    The store may take place at any time until its group has been waited for.
    """

    __slots__ = ()

    def __init__(self, source: Expr, condition: Expr) -> None:
        super().__init__(source.dtype, (source, condition))

    @property
    def at_once(self) -> Expr:
        return select(self.args[1], self.args[0], const(0, self.dtype))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        node = Deferred(*args)
        return node if isinstance(args[0], Load) else node.at_once
