"""Removes the parts of a load's predicate that it does not need in order to stay in bounds."""

from __future__ import annotations

from tensmith.loops.build import all_of, conjuncts, load, slack_of
from tensmith.loops.expr import TRUE, Expr, Load
from tensmith.loops.prove import is_within


def drop_needless_predicates(node: Expr) -> Expr:
    """A rewrite rule. It keeps the meaning, since a masked-off value is unspecified."""
    if not isinstance(node, Load) or node.predicate is TRUE:
        return node
    # A checked index is only in range where its own predicate held.
    if any(index.can_fail for index in node.indices):
        return node
    kept = conjuncts(node.predicate)
    for part in list(kept):
        others = [other for other in kept if other is not part]
        if stays_in_bounds(node, others):
            kept = others
    return load(node.buffer, node.indices, all_of(kept))


def stays_in_bounds(node: Load, conditions: list[Expr]) -> bool:
    facts = [slack for slack in map(slack_of, conditions) if slack is not None]
    pairs = zip(node.indices, node.buffer.dims, strict=True)
    return all(is_within(index, dim, facts) for index, dim in pairs)
