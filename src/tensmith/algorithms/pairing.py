"""Trades multiplications for additions, on processors whose adders would otherwise be idle.

Winograd's identity of 1968 is `a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1`, whose last
two terms are summed once for each row and each column. Two terms of every three are paired so and
the third is multiplied plainly, which keeps two adders and two multipliers equally busy.
"""

from __future__ import annotations

from tensmith.algorithms.products import Factor, Product, stored
from tensmith.dtypes import FLOAT32, INT32
from tensmith.loops.build import cast, const, less
from tensmith.loops.estimates import steps
from tensmith.loops.expr import Expr, Var
from tensmith.loops.index import ceildiv, mod
from tensmith.loops.math.terms import Term, clamp, muladd
from tensmith.loops.polynomial import add, as_index, mul
from tensmith.loops.walk import substitute, where
from tensmith.target import CACHE_LINE, Target
from tensmith.te.reduction import SUM, reduce

# Each multiplication saves about 1/120 of a cycle, and each element that is copied costs 0.3.
_MOST_COPIED_PER_TERM = 1 / 96
_LEAST_DEPTH = 96
_FEWEST_ROWS = 16
_EXPONENT = 0xFF << 23


def has_idle_adders(target: Target) -> bool:
    """Zen's two adders have pipes of their own. With 16 registers the tile would be too small."""
    is_zen = target.llvm_cpu.startswith("znver") and target.backend != "c"
    return is_zen and target.vector_registers >= 32


def pairing_pays(whole: Product, target: Target) -> bool:
    return (
        has_idle_adders(target)
        and len(whole.summed) == 1
        and steps(whole.summed) >= _LEAST_DEPTH
        and whole.reuse(whole.panel) >= _FEWEST_ROWS
        and whole.copied_per_term() <= _MOST_COPIED_PER_TERM
    )


def in_pairs(whole: Product) -> Expr:
    step = Var("step", ceildiv(whole.depth.extent, 3))
    (a, a_scale, a_pairs), (b, b_scale, b_pairs) = (
        _prepared(whole, factor, step) for factor in (whole.rows, whole.panel)
    )
    total = Term(reduce(SUM, (step,), muladd(a[0] + b[1], a[1] + b[0], a[2] * b[2]).expr))
    return ((total - a_pairs - b_pairs) * b_scale * a_scale).expr


def _prepared(whole: Product, factor: Factor, step: Var) -> tuple[list[Term], Term, Term]:
    """The factor's three thirds at `step`, the scale taken out of them, and its own pairs' sum.

    The sums lose the low bits of the smaller operand, so each row and column is brought to a mean
    size of about 1, by a power of two. Every other pair changes sign, so that the sums of rows
    that are never negative do not grow.
    """
    depth, name = whole.depth, whole.name
    share = 1 / Term(cast(depth.extent, FLOAT32))
    mean = Term(reduce(SUM, (depth,), (abs(Term(factor.value)) * share).expr))
    power = (clamp(mean, 2.0**-126, 2.0**126).view(INT32) & _EXPONENT).view(FLOAT32)
    scale = Term(stored(f"{name}_scale", power.expr, factor.kept))
    inverse = ((254 << 23) - scale.view(INT32)).view(FLOAT32)

    # An odd number of cache lines apart, the thirds of a tile's rows do not evict each other.
    line = CACHE_LINE // FLOAT32.bytes
    length = mul(add(mul(ceildiv(add(step.extent, -line), 2 * line), 2), 1), line)
    length = step.extent if factor is whole.panel else length
    third, place = Var("third", as_index(3)), Var("place", length)
    index = add(mul(third, step.extent), place)
    value = Term(substitute(factor.value, {depth: index})) * inverse
    flips = Term(cast(mul(mod(third, 2), mod(place, 2)), INT32)) << 31
    value = (value.view(INT32) ^ flips).view(FLOAT32)
    padded = where(less(index, depth.extent), value.expr, const(0, FLOAT32))
    copy = stored(f"{name}_thirds", padded, (*factor.kept, third, place))
    thirds = [Term(substitute(copy, {third: as_index(n), place: step})) for n in range(3)]
    pairs = stored(f"{name}_pairs", reduce(SUM, (step,), (thirds[0] * thirds[1]).expr), factor.kept)
    return thirds, scale, Term(pairs)
