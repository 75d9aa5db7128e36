"""Finds the buffers whose every element belongs to one thread, and so can live in its registers.

Another thread of the same warp can still read such an element, by a shuffle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tensmith.gpus import WARP
from tensmith.loops.build import load
from tensmith.loops.expr import ZERO, Buffer, Const, Expr, Load, Var
from tensmith.loops.gpu.nodes import FromLane
from tensmith.loops.gpu.teams import Indices, Team, is_leaf, leaves, map_leaves, moved
from tensmith.loops.index import floordiv, mod
from tensmith.loops.polynomial import add, as_index, constant_of, mul, stride_of
from tensmith.loops.prove import is_within
from tensmith.loops.stmt import (
    Allocate,
    For,
    If,
    Stmt,
    Store,
    While,
    block,
    expressions_in,
    map_expressions,
    walk,
)
from tensmith.loops.walk import loads_of, replacer


@dataclass(frozen=True)
class _Digit:
    """`index // stride % count`, along `axis`, counts `weight` threads."""

    axis: int
    stride: int
    count: int
    weight: int


def in_registers(buffer: Buffer, body: Stmt, team: Team, most_bytes: int) -> Stmt | None:
    """`body` with a buffer for each thread, which holds just its own elements."""
    found = list(leaves(body, team))
    stores = [(x, inner) for leaf, inner in found for x in _stores(leaf, buffer)]
    digits = _digits(*stores[0]) if stores else []
    if digits is None or _steers(buffer, body):
        return None
    dims = [dim.high for dim in buffer.dims]
    for digit in digits:
        dims[digit.axis] = -(-dims[digit.axis] // (digit.stride * digit.count)) * digit.stride
    own = Buffer(buffer.name, tuple(map(as_index, dims)), buffer.dtype, "local")
    size = buffer.dtype.bytes * math.prod(max(dim, 0) for dim in dims)
    if size > most_bytes or any(_owner(x.indices, digits) is not t.thread for x, t in stores):
        return None

    def foreign(leaf: Stmt, inner: Team) -> list[Load]:
        reads = (read for expr in expressions_in(leaf) for read in loads_of(expr, buffer))
        return [x for x in dict.fromkeys(reads) if _owner(x.indices, digits) is not inner.thread]

    for leaf, inner in found:
        for read in foreign(leaf, inner):
            is_near = _share_a_warp(_owner(read.indices, digits), inner.thread)
            if not (
                is_near and _can_go_first(read, _place(read.indices, digits), own, leaf, inner)
            ):
                return None

    def shuffle(leaf: Stmt, inner: Team) -> Stmt:
        for read in foreign(leaf, inner):
            held = Buffer(f"{buffer.name}_shuffled", (), buffer.dtype, "local")
            lane = mod(_owner(read.indices, digits), WARP)
            taken = Store(held, (), FromLane(load(own, _place(read.indices, digits)), lane))
            leaf = map_expressions(leaf, replacer({read: load(held, ())}))
            leaf = Allocate(held, block((taken, leaf)))
        return leaf

    body = map_leaves(body, team, shuffle)
    return Allocate(own, moved(body, buffer, own, lambda indices: _place(indices, digits)))


def _stores(statement: Stmt, buffer: Buffer) -> Iterator[Store]:
    return (part for part in walk(statement) if isinstance(part, Store) and part.buffer is buffer)


def _steers(buffer: Buffer, body: Stmt) -> bool:
    """Whether it decides a branch or a loop that several threads go through."""
    return any(
        buffer in (part.condition if isinstance(part, If) else part.var.extent).buffers
        and not is_leaf(part)
        for part in walk(body)
        if isinstance(part, If | For)
    )


def _digits(store: Store, team: Team) -> list[_Digit] | None:
    """Where the number of the thread that makes this store can be read off its indices."""
    digits = []
    for name, var in team.bound.items():
        count = team.shape[name]
        for axis, index in enumerate(store.indices):
            stride = constant_of(stride_of(index, var) or ZERO) or 0
            if stride > 0 and mod(floordiv(index, stride), count) is var:
                digits.append(_Digit(axis, stride, count, team.weight(name)))
                break
        else:
            return None
    digits.sort(key=lambda digit: (digit.axis, -digit.stride))
    overlap = (a.axis == b.axis and a.stride % (b.stride * b.count) for a, b in pairwise(digits))
    return None if any(overlap) else digits


def _owner(indices: Indices, digits: Sequence[_Digit]) -> Expr:
    return add(*(mul(mod(floordiv(indices[x.axis], x.stride), x.count), x.weight) for x in digits))


def _place(indices: Indices, digits: Sequence[_Digit]) -> Indices:
    """The indices, with the digits taken out."""
    place = list(indices)
    for x in digits:
        above = floordiv(place[x.axis], x.stride * x.count)
        place[x.axis] = add(mul(above, x.stride), mod(place[x.axis], x.stride))
    return tuple(place)


def _share_a_warp(a: Expr, b: Expr) -> bool:
    groups = (WARP >> n for n in range(WARP.bit_length()))
    return a.is_pure and any(floordiv(a, size) is floordiv(b, size) for size in groups)


def _can_go_first(read: Load, place: Indices, own: Buffer, leaf: Stmt, team: Team) -> bool:
    """Whether all threads can do this read, of one register, before the leaf and its tests."""
    loops = {part.var for part in walk(leaf) if isinstance(part, For | While)}
    if any(not loops.isdisjoint(index.variables) for index in read.indices):
        return False
    for index, dim in zip(place, own.dims, strict=True):
        is_fixed = all(isinstance(x, Var) and isinstance(x.extent, Const) for x in index.variables)
        is_uniform = index.is_pure and index.variables.isdisjoint(team.bound.values())
        if not (is_fixed and is_uniform and is_within(index, dim)):
            return False
    stores = [part for part in walk(leaf) if isinstance(part, Store)]
    first = next((n for n, store in enumerate(stores) if store.buffer is read.buffer), None)
    if first is None:
        return True
    later = expressions_in(block(stores[first + 1 :]))
    return not loops and all(read not in loads_of(expr, read.buffer) for expr in later)
