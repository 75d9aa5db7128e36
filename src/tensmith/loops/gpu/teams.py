"""Which of a block's threads run each part of a kernel.

A block is a row of threads. Each outermost loop over threads lays that row out in a shape that
holds all such loops inside it. A leaf, which has no such loop in it, is run by the threads that
stand first along each axis that no loop round it is bound to.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeGuard

from tensmith.loops.build import all_of, less, load
from tensmith.loops.expr import ONE, Buffer, Expr, Var
from tensmith.loops.index import floordiv, mod
from tensmith.loops.polynomial import add, mul
from tensmith.loops.stmt import (
    Allocate,
    Block,
    For,
    If,
    Stmt,
    Store,
    Sync,
    block,
    map_children,
    map_expressions,
    walk,
)
from tensmith.loops.walk import load_rewriter

# From the one along which neighbours lie. The first two are a warp's lanes in a matrix product.
AXES = ("mma.n", "mma.m", "threadIdx.x", "threadIdx.y", "threadIdx.z")

Shape = Mapping[str, int]
Indices = tuple[Expr, ...]


def is_threads(statement: Stmt) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.kind in AXES


def is_leaf(statement: Stmt) -> bool:
    return not any(is_threads(part) or isinstance(part, Sync) for part in walk(statement))


def shape_of(statement: Stmt) -> Shape:
    shape = dict.fromkeys(AXES, 1)
    for part in filter(is_threads, walk(statement)):
        shape[part.kind] = max(shape[part.kind], part.var.extent.high)
    return shape


def size_of(shape: Shape) -> int:
    return math.prod(shape.values())


@dataclass(frozen=True)
class Team:
    """`bound` are the loops over threads round some statement. Outside them all, `shape` is the
    one that a nest takes if it fits, so that the nests agree on which thread has which step.
    """

    shape: Shape
    bound: Mapping[str, Var] = field(default_factory=dict)

    def inside(self, statement: Stmt) -> Team:
        if not is_threads(statement):
            return self
        shape = self.shape
        if not self.bound and any(n > shape[x] for x, n in shape_of(statement).items()):
            shape = shape_of(statement)
        return Team(shape, {**self.bound, statement.kind: statement.var})

    def weight(self, axis: str) -> int:
        return math.prod(self.shape[other] for other in AXES[: AXES.index(axis)])

    @property
    def thread(self) -> Expr:
        """The number of the thread that runs a leaf here."""
        return add(*(mul(var, self.weight(axis)) for axis, var in self.bound.items()))

    def place(self, thread: Expr, axis: str) -> Expr:
        """Where a thread stands along an axis. One with no room in the shape is past the last."""
        steps = floordiv(thread, self.weight(axis))
        is_last = self.weight(axis) * self.shape[axis] == size_of(self.shape)
        return steps if is_last and self.shape[axis] > 1 else mod(steps, self.shape[axis])

    def runs_leaves(self, thread: Expr) -> Expr:
        if not self.bound or size_of(self.shape) == 1:
            return less(thread, ONE)
        return all_of(less(self.place(thread, x), ONE) for x in AXES if x not in self.bound)


def pieces_of(statement: Block) -> list[Stmt]:
    """The parts, with each run of leaves as one."""
    runs = groupby(statement.statements, is_leaf)
    return [x for are_leaves, run in runs for x in ([block(run)] if are_leaves else run)]


def map_parts(statement: Stmt, team: Team, change: Callable[[Stmt, Team], Stmt]) -> Stmt:
    """Changes the statements just inside one that is no leaf."""
    if isinstance(statement, Block):
        return block(change(piece, team) for piece in pieces_of(statement))
    inner = team.inside(statement)
    if isinstance(statement, For):
        return replace(statement, body=change(statement.body, inner))
    return map_children(statement, lambda child: change(child, inner))


def map_leaves(statement: Stmt, team: Team, change: Callable[[Stmt, Team], Stmt]) -> Stmt:
    if is_leaf(statement):
        return change(statement, team)
    return map_parts(statement, team, lambda part, inner: map_leaves(part, inner, change))


def leaves(statement: Stmt, team: Team) -> Iterator[tuple[Stmt, Team]]:
    if is_leaf(statement):
        yield statement, team
    elif isinstance(statement, Block):
        for piece in pieces_of(statement):
            yield from leaves(piece, team)
    elif isinstance(statement, For | If | Allocate):
        yield from leaves(statement.body, team.inside(statement))


def moved(body: Stmt, old: Buffer, new: Buffer, place: Callable[[Indices], Indices]) -> Stmt:
    """`body`, with what it kept in `old` at other places in `new`."""

    def restore(part: Stmt) -> Stmt:
        if isinstance(part, Store) and part.buffer is old:
            return replace(part, buffer=new, indices=place(part.indices))
        return map_children(part, restore)

    reread = load_rewriter({old}, lambda read: load(new, place(read.indices), read.predicate))
    return map_expressions(restore(body), reread)


def with_copies(
    body: Stmt, buffer: Buffer, axes: Iterable[tuple[Expr, Expr]]
) -> tuple[Buffer, Stmt]:
    """The buffer with more axes in front, given as an index and a size, and `body` using that."""
    axes = list(axes)
    dims = (*(size for _, size in axes), *buffer.dims)
    wider = type(buffer)(buffer.name, dims, buffer.dtype, buffer.scope)
    return wider, moved(body, buffer, wider, lambda own: (*(index for index, _ in axes), *own))
