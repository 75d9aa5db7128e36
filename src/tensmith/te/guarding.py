"""Guards what `ts.where` must not do on the side that it does not pick, and nothing else.

Were every read guarded, each level of a piecewise function would have its own copy of all below it.
"""

from __future__ import annotations

from collections.abc import Set

from tensmith.loops import operators as ops
from tensmith.loops.build import apply, conjuncts, select
from tensmith.loops.expr import CheckedIndex, Expr, ExternalCall, Load
from tensmith.loops.passes.predicates import stays_in_bounds
from tensmith.loops.walk import guard, post_order
from tensmith.te.reduction import apart_from


def safe_select(test: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    chosen, otherwise = apart_from(chosen, test), apart_from(otherwise, test)
    # What the test does, or both sides do, is done in any case. Inside a reduction, it may not be.
    is_plain = not (test.reduces or chosen.reduces or otherwise.reduces)
    sure = _hazards(test) | (_hazards(chosen) & _hazards(otherwise)) if is_plain else frozenset()
    return select(
        test, _guarded(chosen, test, sure), _guarded(otherwise, apply(ops.NOT, test), sure)
    )


def _guarded(side: Expr, condition: Expr, sure: Set[Expr]) -> Expr:
    return guard(side, condition, lambda node: not _hazards(node) <= sure)


def _hazards(root: Expr) -> frozenset[Expr]:
    """The nodes in it that can fail, or read outside their tensor. Each node keeps its answer."""
    for node in post_order(root, lambda node: not (node.is_pure or _hazards in node.notes)):
        found = frozenset([node] if _is_hazard(node) else ())
        for below in (arg.notes.get(_hazards, found) for arg in node.args):
            found = below if found <= below else found | below
        node.notes[_hazards] = found
    return frozenset(root.notes.get(_hazards, ()))


def _is_hazard(node: Expr) -> bool:
    if isinstance(node, Load):
        return node.can_fail or not stays_in_bounds(node, conjuncts(node.predicate))
    return isinstance(node, CheckedIndex | ExternalCall)
