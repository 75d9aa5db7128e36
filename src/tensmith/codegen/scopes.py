"""Decides where each value is computed, and remembers it for as long as it holds.

This does the work of a compiler's value numbering and loop-invariant motion, at a fraction of the
cost, because here it is known which buffers a loop writes and that buffers never overlap.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, Self, TypeVar

from tensmith.dtypes import INDEX
from tensmith.loops import walk
from tensmith.loops.expr import Buffer, Expr, Load, RareSelect, Symbol
from tensmith.ordering import post_order

_DEEP = 24


class Operand(Protocol):
    """Gives a node's value, as a vector of `lanes` if it is a scalar."""

    def __call__(self, node: Expr, lanes: int = 1) -> str: ...


def shared_with_rare_side(node: RareSelect) -> list[Expr]:
    """What that side takes from outside its branch."""
    condition, rare, usual = node.args
    shared = {*walk.post_order(condition), *walk.post_order(usual)}
    # In a piece of a long formula, what the sides share may come from memory.
    shared |= {part for part in walk.post_order(rare) if isinstance(part, Load | Symbol)}
    reached = post_order([rare], lambda part: () if part in shared else part.args)
    return [part for part in reached if part in shared]


def is_always_positive(divisor: Expr) -> bool:
    """Even when hoisted out of the loop that it is the extent of, or past its overflow check."""
    return 0 < divisor.low <= divisor.high < 2**63


class Scope:
    """A run of lines. Those added while an inner scope is open come before that scope."""

    def __init__(self, names: Iterator[int], depth: int) -> None:
        self.names = names
        self.depth = depth
        self.lines: list[str] = []
        self.symbols: dict[Symbol, str] = {}
        self.known: dict[Hashable, str] = {}
        self.read_from: dict[Buffer, list[Hashable]] = defaultdict(list)
        # For a loop's body: what it writes, and the scope that runs once before it.
        self.loop: tuple[set[Buffer], Self] | None = None

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.names)}"

    def do(self, line: str) -> None:
        self.lines.append(f"  {line}")

    def remember(self, key: Hashable, value: str, reads: Iterable[Buffer] = ()) -> str:
        self.known[key] = value
        for buffer in reads:
            self.read_from[buffer].append(key)
        return value

    def forget(self, written: Iterable[Buffer]) -> None:
        for buffer in written:
            for key in self.read_from.pop(buffer, ()):
                self.known.pop(key, None)


S = TypeVar("S", bound=Scope)


class Scopes(Generic[S]):
    """The scopes that are open in one function, outermost first."""

    def __init__(self, kind: type[S], names: Iterator[int] | None = None) -> None:
        self.kind = kind
        self.names = names or itertools.count()
        self.stack = [kind(self.names, 0)]
        self.homes: dict[Symbol, S] = {}

    @property
    def top(self) -> S:
        return self.stack[0]

    @property
    def current(self) -> S:
        return self.stack[-1]

    @contextmanager
    def nested(self) -> Iterator[S]:
        self.stack.append(self.kind(self.names, len(self.stack)))
        yield self.current
        for symbol in self.stack.pop().symbols:
            del self.homes[symbol]

    def define(self, symbol: Symbol, value: str) -> None:
        self.homes[symbol] = self.current
        self.current.symbols[symbol] = value

    def lookup(self, symbol: Symbol) -> str:
        """Its value, from whichever open scope defined it."""
        return self.homes[symbol].symbols[symbol]

    def pending(self, root: Expr, whole: tuple[type[Expr], ...]) -> list[Expr]:
        """What to evaluate in turn, ending with `root`, so that no recursion on it is deep.

        A shallow index is often not needed whole, so it is left until it is asked for. So
        are the operands of the `whole` kinds of node.
        """

        def operands(node: Expr) -> list[Expr]:
            args = node.args[::2] if isinstance(node, RareSelect) else node.args
            wanted = (x for x in args if x.height > _DEEP or x.dtype is not INDEX)
            found = [x for x in wanted if (x.args or x.buffers) and x not in self.home(x).known]
            return [] if isinstance(node, whole) else found

        return post_order([root], operands)

    def home(self, node: Expr) -> S:
        """The outermost scope in which `node` can safely be evaluated."""
        home = self.top
        for symbol in node.variables:
            scope = self.homes.get(symbol, home)
            home = scope if scope.depth > home.depth else home
        if node.is_pure:
            return home
        if self.current.loop:
            written, before = self.current.loop
            if home is not self.current and written.isdisjoint(node.buffers):
                return before
        return self.current
