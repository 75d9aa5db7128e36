"""Passes from the loops that a schedule makes to those that a back end emits."""

from __future__ import annotations

from tensmith.loops import math
from tensmith.loops.passes.parallel import collapse_parallel
from tensmith.loops.passes.predicates import drop_needless_predicates
from tensmith.loops.passes.unroll import unroll
from tensmith.loops.passes.vectorize import vectorize
from tensmith.loops.stmt import Stmt, map_expressions
from tensmith.loops.walk import rewriter


def prepare_for_emission(body: Stmt) -> Stmt:
    """Afterwards every loop is serial or parallel, and no math function is left."""
    body = collapse_parallel(body)
    body = vectorize(body)
    # After vectorising, which makes predicates; before unrolling, which would multiply the proofs.
    body = map_expressions(body, rewriter(drop_needless_predicates))
    body = unroll(body)
    return map_expressions(body, rewriter(math.expand))
