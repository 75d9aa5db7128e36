"""Passes from the loops that a schedule makes to those that a back end emits."""

from __future__ import annotations

from functools import partial

from tensmith.loops import dots, halves, instructions, math
from tensmith.loops.passes.interleave import interleave
from tensmith.loops.passes.parallel import collapse_parallel
from tensmith.loops.passes.predicates import drop_needless_predicates
from tensmith.loops.passes.unroll import unroll
from tensmith.loops.passes.vectorize import vectorize
from tensmith.loops.stmt import Stmt, map_expressions
from tensmith.loops.walk import rewriter
from tensmith.target import Target


def prepare_for_emission(body: Stmt, target: Target) -> Stmt:
    """Leaves only scalar loops, and only the operators that the target has instructions for."""
    body = collapse_parallel(body)
    body = vectorize(interleave(body))
    # After vectorising, which makes predicates; before unrolling, which would multiply the proofs.
    body = map_expressions(body, rewriter(drop_needless_predicates))
    body = unroll(body)
    # Each of these may make nodes that a later one expands.
    for rule in (
        halves.compute_in_float32,
        partial(instructions.expand_by_scaling, target=target),
        math.expand,
        partial(halves.expand_conversion, target=target),
        partial(dots.expand_missing, target=target),
        partial(instructions.expand_slow, target=target),
    ):
        body = map_expressions(body, rewriter(rule))
    return body
