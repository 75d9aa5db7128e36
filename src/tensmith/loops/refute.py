"""Counterexamples to claims about indices.

Most of what the simplifier asks is false. A failing proof explores every case before it gives up,
where trying a few corners of the loops settles the question at once.
"""

from __future__ import annotations

import math

from tensmith.loops import operators as ops
from tensmith.loops.expr import Apply, CheckedIndex, Const, Dim, Expr, Lane, Poly, Select, Var

# A value for the sizes, and whether the loops are at their last steps or their first.
_CORNERS = ((1009, True), (1009, False), (1, True))


class _Unreachable(Exception):
    """At this corner some loop does not run, or some divisor is not positive."""


def can_be_negative(index: Expr) -> bool:
    """True means that no proof of the opposite exists. False means nothing."""
    for size, at_end in _CORNERS:
        try:
            if _value(index, size, at_end, {}) < 0:
                return True
        except _Unreachable:
            continue
    return False


def _value(node: Expr, size: int, at_end: bool, known: dict[Expr, int]) -> int:
    if node in known:
        return known[node]
    match node:
        case Poly():
            at = {atom: _value(atom, size, at_end, known) for atom in node.args}
            value = sum([math.prod(map(at.__getitem__, atoms), start=c) for atoms, c in node.terms])
        case Var() | CheckedIndex():
            if (extent := _value(node.extent, size, at_end, known)) < 1:
                raise _Unreachable
            value = (extent - 1) * at_end
        case Apply(op, args):
            a, b = (_value(arg, size, at_end, known) for arg in args)
            if b < 1 and op in (ops.FLOORDIV, ops.MOD):
                raise _Unreachable
            value = int(op.evaluate(node.dtype, a, b))
        case Dim():
            value = size
        case Select((_, chosen, otherwise)):
            # Proofs do not look at conditions, so they must hold for both sides.
            value = _value(chosen if at_end else otherwise, size, at_end, known)
        case Const() | Lane():
            value = node.high if at_end else node.low
        case _:
            raise _Unreachable
    known[node] = value
    return value
