"""What a graph's builder knows of sizes: their names, and what has been required of them."""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tensmith import ir
from tensmith.errors import ArgumentError, Error, SizeError
from tensmith.graph import ops
from tensmith.graph.dialect import Require
from tensmith.graph.scoping import sizes_in
from tensmith.graph.types import (
    Shape,
    SizeLike,
    as_shape,
)
from tensmith.limits import MOST_ELEMENTS
from tensmith.loops.build import all_of, equal, less, slack_of
from tensmith.loops.expr import FALSE, ONE, TRUE, Dim, Expr, Symbol
from tensmith.loops.polynomial import sub
from tensmith.loops.prove import at_most
from tensmith.loops.stmt import Requirement

# The names from `new_size` mean nothing to a user. One that may be negative is a difference of two.
_OWN_SIZE = re.compile(r"\(\?\d+ - \?\d+\)|\?\d+")


class SizeTracker(ir.Builder):
    def __init__(self, block: ir.Block, taken: Iterable[Symbol]) -> None:
        super().__init__(block)
        self._taken = {*taken, *sizes_in(self.block.arguments)}
        self._fresh = (x for n in itertools.count() if (x := Dim(f"?{n}")) not in self._taken)
        # The sizes that the open blocks read, name or require not to be negative; and the negative
        # part of each that was read.
        self._late: ChainMap[Hashable, Expr] = ChainMap()
        self._below: dict[Expr, Expr] = {}
        self._from_data: set[Symbol] = set()

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        outer, self._late = self._late, self._late.new_child()
        try:
            with super().inside(block):
                yield
        finally:
            self._late = outer

    def move_before(self, operation: ir.Operation) -> None:
        """The sizes that were read elsewhere may not be known there."""
        super().move_before(operation)
        self._late = ChainMap()

    def new_size(self) -> Dim:
        """A name for an operation to define."""
        self._from_data.add(size := next(self._fresh))
        return size

    def is_read(self, index: Expr) -> bool:
        """Whether it comes from `read_sizes` at run time, and has not been named as a size."""
        return not self._below.keys().isdisjoint(index.variables)

    def as_size(self, size: Expr) -> Expr:
        """Requires it not to be negative. One that was read at run time gets a plain name."""
        negative = [part for part in size.variables if part in self._below]
        shown = "a size" if negative else f"the size {size}"
        self.require(less(-1, size), f"{shown} must not be negative")
        if not negative:
            return size
        self.require_unclamped(size)
        if size is sub(self._below[negative[0]], negative[0]):
            return self._below[negative[0]]
        return self.name_size(size)

    def require_unclamped(self, index: Expr) -> None:
        """An integer from data is clamped as it is read, which only the end of a range can bear."""
        if self.is_read(index):
            fits = all_of((less(index, MOST_ELEMENTS + 1), less(-MOST_ELEMENTS - 1, index)))
            self.require(fits, "a size from the data is too large for any memory", SizeError)

    def name_size(self, size: Expr) -> Expr:
        """A plain name for it, from here on."""
        if size not in self._late:
            self._late[size] = name = self.new_size()
            self.create(ops.NameSize, defines=(name,), value=size)
        return self._late[size]

    def _named(self, sizes: Sequence[SizeLike]) -> Shape:
        return tuple(self.as_size(size) if self.is_read(size) else size for size in as_shape(sizes))

    def require(self, condition: Expr, problem: str, error: type[Error] = ArgumentError) -> None:
        """Refuses the graph if the condition cannot hold, and otherwise any call that breaks it."""
        if self._from_data and condition is not TRUE:
            problem = _OWN_SIZE.sub("<from data>", problem)
        if condition is FALSE:
            raise self.error(problem)
        if condition is not TRUE:
            message = f"{self.where()}: {problem}"
            self.create(Require, requirement=Requirement(condition, error, message))
            if (slack := slack_of(condition)) is not None:
                self._late[Require, slack] = slack

    def is_nonnegative(self, index: Expr) -> bool:
        """Whether that follows from what has been required so far, in the open blocks."""
        facts = (x for key, x in self._late.items() if key == (Require, x))
        return at_most(0, index) or any(
            at_most(fact, index) for fact in facts if fact.variables == index.variables
        )

    def same_size(self, a: Expr, b: Expr) -> Expr:
        """Requires two sizes to be equal, and returns the simpler."""
        if (agree := equal(a, b)) is not TRUE:
            self.require(agree, f"the sizes {a} and {b} must be equal")
        return min(a, b, key=lambda size: size.order)

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        """A size stretches only if it is known to be 1 when compiling."""
        result: list[Expr] = [ONE] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size is not ONE:
                    result[axis] = (
                        size if result[axis] is ONE else self.same_size(result[axis], size)
                    )
        return tuple(result)
