"""A stage's loop axes, and the relations by which its tensor's own axes follow from them.

Relations pass extents down to the loops, then pass the loops' variables back up as indices.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from tensmith.loops.build import less
from tensmith.loops.expr import ONE, ZERO, Expr
from tensmith.loops.index import ceildiv, maximum, minimum, unravel
from tensmith.loops.polynomial import add, as_index, mul, sub

Tail = Literal["guard", "clamp", "shorten"]


@dataclass(frozen=True, eq=False)
class Axis:
    """A loop to name in primitives. `extent` is the most that it runs when computed at root.

    The steps of an `ordered` axis must run one after another, in their own order.
    """

    name: str
    extent: Expr
    reduces: bool
    ordered: bool

    def part(self, suffix: str, extent: Expr) -> Axis:
        return replace(self, name=f"{self.name}_{suffix}", extent=extent)

    def __repr__(self) -> str:
        return self.name


@dataclass
class Binding:
    """Extents and values of axes, and for some the condition under which the value is real."""

    extents: dict[Axis, Expr]
    values: dict[Axis, Expr] = field(default_factory=dict)
    guards: list[tuple[Axis, Expr]] = field(default_factory=list)


@dataclass(frozen=True)
class Span:
    """The values that an axis takes within one step of some loop: one, a run, or all."""

    start: Expr
    extent: Expr
    kind: Literal["one", "run", "all"]


@dataclass(frozen=True)
class Split:
    """`parent = outer * factor + inner`. The tail says what happens past the parent's extent:

    guard    those steps are skipped
    clamp    they repeat the last real step, so the loop body has no test in it
    shorten  the last inner loop is shorter, so it must stay inside the outer one
    """

    parent: Axis
    outer: Axis
    inner: Axis
    factor: int
    tail: Tail

    @property
    def sources(self) -> tuple[Axis, ...]:
        return (self.parent,)

    @property
    def results(self) -> tuple[Axis, ...]:
        return (self.outer, self.inner)

    def pass_down(self, binding: Binding, axis: Axis) -> Expr:
        extent = binding.extents[self.parent]
        if axis is self.outer:
            return (
                ONE
                if 0 < extent.low <= extent.high <= self.factor
                else ceildiv(extent, self.factor)
            )
        if self.tail == "shorten":
            return minimum(self.factor, sub(extent, mul(binding.values[self.outer], self.factor)))
        return as_index(self.factor)

    def pass_up(self, binding: Binding) -> None:
        extent = binding.extents[self.parent]
        value = add(mul(binding.values[self.outer], self.factor), binding.values[self.inner])
        if self.tail == "clamp":
            value = minimum(value, sub(extent, 1))
        elif self.tail == "guard":
            binding.guards.append((self.parent, less(value, extent)))
        binding.values[self.parent] = value

    def span_up(self, binding: Binding, outer: Span, inner: Span) -> list[Span] | None:
        """None if the parent's values have gaps."""
        extent = binding.extents[self.parent]
        if outer.kind == inner.kind == "one":
            return [Span(binding.values[self.parent], ONE, "one")]
        if outer.kind == inner.kind == "all":
            return [Span(ZERO, extent, "all")]
        if outer.kind != "one" and inner.kind != "all":
            return None
        start = add(mul(outer.start, self.factor), inner.start)
        length = inner.extent if outer.kind == "one" else mul(outer.extent, self.factor)
        return [Span(start, minimum(length, sub(extent, start)), "run")]


@dataclass(frozen=True)
class Fuse:
    """One loop that runs through `outer` and `inner` in order."""

    outer: Axis
    inner: Axis
    fused: Axis

    @property
    def sources(self) -> tuple[Axis, ...]:
        return (self.outer, self.inner)

    @property
    def results(self) -> tuple[Axis, ...]:
        return (self.fused,)

    def pass_down(self, binding: Binding, axis: Axis) -> Expr:
        return mul(*self._extents(binding))

    def pass_up(self, binding: Binding) -> None:
        values = unravel(binding.values[self.fused], self._extents(binding))
        binding.values.update(zip(self.sources, values, strict=True))

    def span_up(self, binding: Binding, fused: Span) -> list[Span] | None:
        if fused.kind == "one":
            return [Span(binding.values[axis], ONE, "one") for axis in self.sources]
        if fused.kind == "all":
            return [Span(ZERO, binding.extents[axis], "all") for axis in self.sources]
        return None

    def _extents(self, binding: Binding) -> list[Expr]:
        return [maximum(binding.extents[axis], 0) for axis in self.sources]


Relation = Split | Fuse
