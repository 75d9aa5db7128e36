"""Counterexamples to claims about indices.

Most of what the simplifier asks is false. A failing proof explores every case before it gives up,
where trying a few corners of the loops settles the question at once.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

from tensmith.dtypes import INDEX
from tensmith.loops import operators as ops
from tensmith.loops.expr import Apply, CheckedIndex, Dim, Expr, Lane, Select, Var, noted
from tensmith.loops.polynomial import Terms, terms_of

# An index at four points: with large sizes at the loops' last steps, and at their first; with sizes
# of 1; and part of the way through, with sizes that differ. It is NaN at a point where some loop
# does not run, or some divisor is not positive.
_Values = tuple[float, ...]
_LARGE = 1009


def can_be_negative(index: Terms) -> bool:
    """True means that no proof of the opposite exists. False means nothing."""
    last, first, small, midway = _of_terms(index)
    return last < 0 or first < 0 or small < 0 or midway < 0


def _of_terms(index: Terms) -> _Values:
    last = first = small = midway = 0
    for atoms, coefficient in index.items():
        a = b = c = d = coefficient
        for atom in atoms:
            values: Any = _of_atom(atom)
            a, b, c, d = a * values[0], b * values[1], c * values[2], d * values[3]
        last, first, small, midway = last + a, first + b, small + c, midway + d
    return last, first, small, midway


def _of_index(index: Expr) -> _Values:
    return _of_terms(terms_of(index))


@noted
def _of_atom(atom: Expr) -> _Values:
    match atom:
        case Var() | CheckedIndex():
            ends = [end - 1 if end >= 1 else math.nan for end in _of_index(atom.extent)]
            return ends[0], ends[1] * 0, ends[2], ends[3] * 5 // 8
        case Apply(op, args):
            return tuple(_applied(op, *pair) for pair in zip(*map(_of_index, args), strict=True))
        case Dim():
            return _LARGE, _LARGE, 1, 2 + zlib.crc32(atom.name.encode(errors="replace")) % _LARGE
        case Select((_, chosen, otherwise)):
            # Proofs do not look at conditions, so they must hold for both sides.
            (last, _, small, _), (_, first, _, midway) = _of_index(chosen), _of_index(otherwise)
            return last, first, small, midway
        case Lane():
            return atom.high, 0, atom.high, 0
    return (math.nan,) * 4


def _applied(op: ops.Operator, a: float, b: float) -> float:
    # Only NaN is a float here.
    if isinstance(a + b, float) or (b < 1 and op in (ops.FLOORDIV, ops.MOD)):
        return math.nan
    return op.evaluate(INDEX, a, b)
