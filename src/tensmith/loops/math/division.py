"""`//` and `%` on floats, from the exact remainder that `fmod` gives."""

from __future__ import annotations

from tensmith.loops.build import apply
from tensmith.loops.math.rounding import copysign, floor
from tensmith.loops.math.terms import Term, where
from tensmith.loops.operators import FMOD


def _truncated(a: Term, b: Term) -> tuple[Term, Term]:
    """The remainder with the sign of `a`, and whether flooring takes one more `b`."""
    rest = Term(apply(FMOD, a.expr, b.expr))
    return rest, (rest != 0) & ((rest < 0) ^ (b < 0))


def mod(a: Term, b: Term) -> Term:
    rest, floors = _truncated(a, b)
    return where(rest == 0, copysign(rest, b), where(floors, rest + b, rest))


def floor_divide(a: Term, b: Term) -> Term:
    rest, floors = _truncated(a, b)
    truncated = (a - rest) / b
    nearly = where(floors, truncated - 1, truncated)
    # A multiple of b was divided, but the result may have rounded to just under a whole number.
    below = floor(nearly)
    whole = where(nearly - below > 0.5, below + 1, below)
    return where(b == 0, a / b, where(nearly == 0, copysign(nearly, a / b), whole))
