"""Guesses at sizes that only a call knows, for choosing between schedules."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Protocol

from tensmith.loops import operators as ops
from tensmith.loops.bounds import upper_bound
from tensmith.loops.expr import ONE, Apply, Const, Dim, Expr
from tensmith.loops.polynomial import as_index, atoms_of, constant_of
from tensmith.loops.walk import substitute

# What cost estimates assume of a size that is known only at the call.
TYPICAL_SIZE = 128
# A size that is divided by more, as the samples of a sound are, is typical only afterwards.
_LONGEST_STRIDE = 64


def estimate(index: Expr) -> int:
    """A typical value, which must never decide a result."""
    largest = upper_bound(index)
    typical = dict.fromkeys(largest.variables, as_index(TYPICAL_SIZE))
    for atom in atoms_of(largest):
        if (stride := _stride_in(atom)) > _LONGEST_STRIDE:
            typical.update(dict.fromkeys(atom.variables, as_index(TYPICAL_SIZE * stride)))
    return constant_of(substitute(largest, typical)) or 0


def _stride_in(atom: Expr) -> int:
    """What a lone size is divided by, unless that rounds up, as a count of blocks does."""
    match atom:
        case Apply(ops.FLOORDIV, (size, Const() as divisor)) if len(size.variables) == 1:
            return 1 if size.low == divisor.high - 1 else divisor.high
    return 1


class _Loop(Protocol):
    @property
    def extent(self) -> Expr: ...


def steps(loops: Iterable[_Loop]) -> int:
    """A typical number of steps through these loops together."""
    return math.prod(max(estimate(loop.extent), 1) for loop in loops)


def modest_estimate(count: Expr) -> int:
    """Of several sizes that multiply, as a batch and a sequence do, all but one are often 1.

    That does not hold of a size that is first divided, as an image's height is by a stride.
    """
    factors = {atom for atom in atoms_of(count) if isinstance(atom, Dim)}
    alone = (substitute(count, dict.fromkeys(factors - {x}, ONE)) for x in count.variables)
    return max(max(map(estimate, alone), default=estimate(count)), 1)
