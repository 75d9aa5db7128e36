"""Where in memory a tensor's elements go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.loops import operators as ops
from tensmith.loops.bounds import lower_bound, upper_bound
from tensmith.loops.expr import ONE, Apply, Expr, Var
from tensmith.loops.index import floordiv, round_up
from tensmith.loops.polynomial import add, atoms_of, factor_out, from_terms, mul, sub, terms_of
from tensmith.loops.prove import is_within
from tensmith.loops.walk import substituter


@dataclass(frozen=True)
class Layout:
    """Element `axes` is stored at `indices`. If there is a `pad_value`, it fills the gaps.

    The last stored axis is lengthened to a `multiple` of so many elements.
    """

    axes: tuple[Var, ...]
    indices: tuple[Expr, ...]
    pad_value: Expr | None = None
    multiple: int = 1

    @classmethod
    def row_major(cls, dims: Sequence[Expr]) -> Layout:
        axes = tuple(Var(f"i{number}", dim) for number, dim in enumerate(dims))
        return cls(axes, axes)

    @property
    def is_row_major(self) -> bool:
        return self.indices == self.axes and self.multiple == 1

    @property
    def order(self) -> tuple[int, ...]:
        """For a layout that only permutes: the axes, in the order that memory holds them."""
        return tuple(self.axes.index(index) for index in self.indices)

    def place(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(map(substituter(dict(zip(self.axes, indices, strict=True))), self.indices))

    def stored_dims(self, dims: Sequence[Expr]) -> tuple[Expr, ...]:
        """The buffer's shape, to hold the elements below `dims`."""
        indices = self.place([Var("i", dim) for dim in dims])
        sizes = [x.extent if isinstance(x, Var) else add(upper_bound(x), 1) for x in indices]
        return (*sizes[:-1], *(round_up(size, self.multiple) for size in sizes[-1:]))

    def is_one_to_one(self) -> bool:
        """Whether the axes can be worked out again from the indices, piece by piece."""
        known = {*self.indices, *(axis for axis in self.axes if axis.extent is ONE)}
        while not known.issuperset(self.axes):
            found = {piece for index in known for piece in _pieces(index, known)} - known
            if not found:
                return False
            known |= found
        return True


def _pieces(index: Expr, known: set[Expr]) -> list[Expr]:
    """What follows from the value of `index`, given those in `known`."""

    def is_known(atom: Expr) -> bool:
        return atom in known or all(x in known or not isinstance(x, Var) for x in atom.variables)

    rest = from_terms({m: c for m, c in terms_of(index).items() if not all(map(is_known, m))})
    pieces = []
    for atom in (atom for atom in atoms_of(rest) if not is_known(atom)):
        # The atom is a digit above the others if they vary by less than its weight.
        weight, below = factor_out(rest, atom)
        size = weight if weight.low >= 0 else mul(weight, -1)
        if all(map(is_known, atoms_of(weight))) and is_within(sub(below, lower_bound(below)), size):
            pieces.append(atom)
    match index:
        case Apply(ops.MOD, (whole, divisor)) if (
            is_known(divisor) and floordiv(whole, divisor) in known
        ):
            pieces.append(whole)
    return pieces
