"""Sorting, which is no tensor expression, and so is written in loops."""

from __future__ import annotations

from collections.abc import Callable

from tensmith import ir
from tensmith.dtypes import FLOAT32, INT32, INT64
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, cast, less, load, select
from tensmith.loops.expr import ZERO, Buffer, Dim, Expr, Var
from tensmith.loops.index import ceildiv, floordiv, maximum, minimum, mod
from tensmith.loops.math.terms import Term, where
from tensmith.loops.polynomial import Index, add, as_index, mul, sub
from tensmith.loops.stmt import Allocate, Bind, Stmt, Store, While, block, loop, when
from tensmith.te.reduction import highest

# Up to this many results, or for few out of many, inserting each into its place beats merging.
_MOST_INSERTED = 32
_MOST_ROUNDS = 62


class ArgSort(TensorOp):
    """The positions of each row's first `count` elements in order. The sort is stable.

    NaN is the largest value, and the two zeros are equal. `count` is at most the row's length.
    """

    name = "tensor.argsort"
    fusion = Fusion.OPAQUE
    operand_count = 1
    descending = ir.Attribute[bool]()
    count = ir.Attribute[Expr]()

    def infer(self, *operands: TensorType) -> TensorType:
        self.expect(len(operands[0].shape) == 2, "the operand must be a matrix")
        return TensorType((operands[0].shape[0], self.count), INT64)

    def statement(self, result: Buffer, *operands: Buffer) -> Stmt:
        (source,) = operands
        row, length = Var("row", source.dims[0]), source.dims[1]

        def key_at(position: Expr) -> Expr:
            key = _ordered_bits(Term(load(source, (row, position))))
            return (~key if self.descending else key).expr

        count = minimum(self.count, length)
        # Its square must not overflow.
        capped = minimum(count, 1 << 30)
        is_few = less(mul(capped, capped), floordiv(length, 4))
        is_short = apply(ops.OR, less(self.count, _MOST_INSERTED + 1), is_few)
        room = select(is_short, minimum(add(count, 1), length), length)
        sorter = _Sorter(length, count, room, key_at)
        rank = Var("rank", sorter.count)
        body = block(
            (
                sorter.set("rounds", 0),
                when(is_short, sorter.insert_each()),
                when(apply(ops.NOT, is_short), sorter.merge_runs()),
                sorter.get("rounds", rounds := Dim("sort.rounds")),
                loop(rank, Store(result, (row, rank), load(sorter.places, (mod(rounds, 2), rank)))),
            )
        )
        for buffer in (sorter.keys, sorter.places, *sorter.cells.values()):
            body = Allocate(buffer, body)
        return loop(row, body, "parallel")


def _ordered_bits(x: Term) -> Term:
    """An integer that sorts as `x` does."""
    if not x.dtype.is_float:
        return x
    integer = INT64 if x.dtype.bits == 64 else INT32
    size = (abs(x).astype(FLOAT32) if x.dtype.is_half else abs(x)).view(integer)
    return where(x != x, highest(integer), where(x < 0, -size, size))


class _Sorter:
    """Sorts one row. Each of `keys` and `places` has two sides, which merging goes between."""

    def __init__(
        self, length: Expr, count: Expr, room: Expr, key_at: Callable[[Expr], Expr]
    ) -> None:
        self.length, self.count, self.key_at = length, count, key_at
        self.keys = Buffer("keys", (as_index(2), room), key_at(ZERO).dtype)
        self.places = Buffer("places", self.keys.dims, INT64)
        names = ("rounds", "width", "left", "right")
        self.cells = {name: Buffer(name, (), INT64, "local") for name in names}

    def set(self, cell: str, value: Index) -> Stmt:
        return Store(self.cells[cell], (), cast(as_index(value), INT64))

    def get(self, cell: str, size: Dim) -> Stmt:
        return Bind(size, load(self.cells[cell], ()))

    def put(self, at: tuple[Expr, Expr], key: Expr, place: Expr) -> Stmt:
        return block((Store(self.places, at, cast(place, INT64)), Store(self.keys, at, key)))

    def insert_each(self) -> Stmt:
        """Keeps the best so far in order. Most elements are no better than the last of them."""
        next_one, hole = Var("next", self.length), Dim("sort.hole")
        key, end = self.key_at(next_one), minimum(next_one, self.count)
        step = Var("step", end)
        at, before = (ZERO, sub(end, step)), (ZERO, sub(end, step, -1))
        earlier = load(self.keys, before)
        shift = (self.put(at, earlier, load(self.places, before)), self.set("left", before[1]))
        steps = (
            self.set("left", end),
            While(step, apply(ops.LT, key, earlier), block(shift)),
            self.get("left", hole),
            when(less(hole, self.count), self.put((ZERO, hole), key, next_one)),
        )
        is_full = all_of((less(0, self.count), less(self.count, add(next_one, 1))))
        last = load(self.keys, (ZERO, sub(self.count, 1)), is_full)
        enters = apply(ops.OR, apply(ops.NOT, is_full), apply(ops.LT, key, last))
        return loop(next_one, when(enters, block(steps)))

    def merge_runs(self) -> Stmt:
        """Runs double in each round, and only the first `count` of each are kept."""
        each, round = Var("each", self.length), Var("round", as_index(_MOST_ROUNDS))
        width, i, j = Dim("sort.width"), Dim("sort.left"), Dim("sort.right")
        side, both = mod(round, 2), mul(maximum(width, 1), 2)
        pair = Var("pair", ceildiv(self.length, both))
        start, kept = mul(pair, both), minimum(width, self.count)
        step = Var("step", minimum(minimum(both, self.count), sub(self.length, start)))
        has_left = less(i, minimum(add(start, kept), self.length))
        has_right = less(j, minimum(add(start, width, kept), self.length))
        left, right = load(self.keys, (side, i), has_left), load(self.keys, (side, j), has_right)
        overtakes = all_of((has_right, apply(ops.LT, right, left)))
        is_right = apply(ops.OR, apply(ops.NOT, has_left), overtakes)
        taken, moved = Dim("sort.taken"), cast(is_right, INT64)
        to = (sub(1, side), add(start, step))
        merge = (
            self.get("left", i),
            self.get("right", j),
            Bind(taken, select(is_right, j, i)),
            Store(self.cells["right"], (), apply(ops.ADD, cast(j, INT64), moved)),
            Store(self.cells["left"], (), apply(ops.SUB, cast(add(i, 1), INT64), moved)),
            self.put(to, load(self.keys, (side, taken)), load(self.places, (side, taken))),
        )
        starts = (self.set("left", start), self.set("right", add(start, width)))
        one_round = (
            self.get("width", width),
            loop(pair, block((*starts, loop(step, block(merge))))),
            self.set("width", both),
            self.set("rounds", add(round, 1)),
        )
        unfinished = apply(ops.LT, load(self.cells["width"], ()), cast(self.length, INT64))
        fill = loop(each, self.put((ZERO, each), self.key_at(each), each))
        return block((fill, self.set("width", 1), While(round, unfinished, block(one_round))))
