"""Sorting, which is no tensor expression, and so is written in loops."""

from __future__ import annotations

from collections.abc import Callable

from tensmith import ir
from tensmith.dtypes import FLOAT32, INT32, INT64
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, cast, const, less, load, select
from tensmith.loops.expr import ZERO, Buffer, Dim, Expr, Var
from tensmith.loops.index import ceildiv, floordiv, maximum, minimum, mod
from tensmith.loops.math.terms import Term, where
from tensmith.loops.polynomial import Index, add, as_index, mul, sub
from tensmith.loops.stmt import Allocate, Bind, Stmt, Store, While, block, loop, when
from tensmith.te.reduction import highest

# Up to this many results, or for few out of many, inserting each into its place beats sorting.
_MOST_INSERTED = 32
# Up to this length, comparing every pair beats a radix sort.
_MOST_COUNTED = 256
_LANES = 16
_BYTE = as_index(256)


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
        is_few = apply(ops.OR, less(self.count, _MOST_INSERTED + 1), is_few)
        inserts = all_of((is_few, less(mul(capped, 8), length)))
        room = select(inserts, add(count, 1), length)
        sorter = _Sorter(length, count, room, key_at)
        rank, sorts_all = Var("rank", sorter.count), apply(ops.NOT, inserts)
        is_long = less(_MOST_COUNTED, length)
        body = block(
            (
                sorter.set("rounds", 0),
                when(inserts, sorter.insert_each()),
                when(all_of((sorts_all, apply(ops.NOT, is_long))), sorter.count_lesser()),
                when(all_of((sorts_all, is_long)), sorter.deal_by_bytes()),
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
    """Sorts one row. Each of `keys` and `places` has two sides, which rounds go between."""

    def __init__(
        self, length: Expr, count: Expr, room: Expr, key_at: Callable[[Expr], Expr]
    ) -> None:
        self.length, self.count, self.key_at = length, count, key_at
        self.keys = Buffer("keys", (as_index(2), room), key_at(ZERO).dtype)
        self.places = Buffer("places", self.keys.dims, INT64)
        names = ("rounds", "left")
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

    def count_lesser(self) -> Stmt:
        """An element's place is the number that go before it, which vectors can count."""
        each, lane = Var("each", self.length), Var("lane", as_index(_LANES))
        group = Var("group", ceildiv(self.length, _LANES))
        own = Buffer("own", (lane.extent,), self.keys.dtype, "local")
        ranks = Buffer("ranks", own.dims, INT32, "local")
        first = mul(group, _LANES)
        position, key, rank = add(first, lane), Term(load(own, (lane,))), Term(load(ranks, (lane,)))
        exists = less(position, self.length)

        def count(start: Expr, stop: Expr, goes_first: Callable[[Term, Var], Term]) -> Stmt:
            other = Var("other", maximum(sub(stop, start), 0))
            rival = Term(load(self.keys, (ZERO, add(start, other))))
            counted = where(goes_first(rival, other), rank + 1, rank)
            return loop(other, loop(lane, Store(ranks, (lane,), counted.expr), "vectorized"))

        def by_lane(rival: Term, other: Var) -> Term:
            return (rival < key) | ((rival == key) & Term(less(other, lane)))

        fetched = where(Term(exists), Term(load(self.keys, (ZERO, position), exists)), key.like(0))
        start = Store(own, (lane,), fetched.expr), Store(ranks, (lane,), const(0, INT32))
        end, place = minimum(add(first, _LANES), self.length), Dim("sort.place")
        settle = when(exists, Store(self.places, (ZERO, place), cast(position, INT64)))
        steps = (
            *(loop(lane, store, "vectorized") for store in start),
            count(ZERO, first, lambda rival, _: rival <= key),
            count(first, end, by_lane),
            count(end, self.length, lambda rival, _: rival < key),
            loop(lane, block((Bind(place, rank.astype(INT64).expr), settle))),
        )
        fill = loop(each, Store(self.keys, (ZERO, each), self.key_at(each)))
        return block((fill, loop(group, Allocate(own, Allocate(ranks, block(steps))))))

    def deal_by_bytes(self) -> Stmt:
        """A radix sort, from the lowest byte up. A byte that all the keys share takes no round."""
        size, each, value = self.keys.dtype.bytes, Var("each", self.length), Var("value", _BYTE)
        counts = Buffer("counts", (as_index(size), _BYTE), INT64)

        def byte_of(key: Expr, number: Expr) -> Expr:
            wide = Term(key).astype(INT64)
            if key.dtype.kind == "int":
                wide ^= -1 << 8 * size - 1
            return (wide >> Term(cast(mul(number, 8), INT64)) & 255).expr

        def plus(at: tuple[Expr, Expr], more: Expr) -> Stmt:
            return Store(counts, at, apply(ops.ADD, load(counts, at), more))

        one, key, tally = const(1, INT64), self.key_at(each), []
        for number in map(as_index, range(size)):
            digit = Dim(f"sort.digit{number}")
            tally += [Bind(digit, byte_of(key, number)), plus((number, digit), one)]

        byte, digit = Var("byte", counts.dims[0]), Dim("sort.digit")
        dealt, slot, total = Dim("sort.dealt"), Dim("sort.slot"), self.cells["left"]
        side, held = mod(dealt, 2), Dim("sort.held")
        to_starts = (
            Bind(held, load(counts, (byte, value))),
            Store(counts, (byte, value), load(total, ())),
            Store(total, (), apply(ops.ADD, load(total, ()), cast(held, INT64))),
        )
        moved = load(self.keys, (side, each))
        deal = (
            Bind(digit, byte_of(moved, byte)),
            Bind(slot, load(counts, (byte, digit))),
            plus((byte, digit), one),
            self.put((sub(1, side), slot), moved, load(self.places, (side, each))),
        )
        one_round = (
            self.get("rounds", dealt),
            self.set("left", 0),
            loop(value, block(to_starts)),
            loop(each, block(deal)),
            self.set("rounds", add(dealt, 1)),
        )
        first = Dim("sort.first")
        differs = apply(ops.LT, load(counts, (byte, first)), cast(self.length, INT64))
        if_needed = Bind(first, byte_of(self.key_at(ZERO), byte)), when(differs, block(one_round))
        steps = (
            loop(byte, loop(value, Store(counts, (byte, value), const(0, INT64)))),
            loop(each, block((self.put((ZERO, each), key, each), *tally))),
            loop(byte, block(if_needed)),
        )
        return Allocate(counts, block(steps))
