"""Removes the parts of a load's predicate that it does not need in order to stay in bounds."""

from __future__ import annotations

from collections.abc import Iterable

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
    kept = {part: slack_of(part) for part in conjuncts(node.predicate)}
    for part in list(kept):
        if _is_within(node, (slack for other, slack in kept.items() if other is not part)):
            del kept[part]
    return load(node.buffer, node.indices, all_of(kept))


def stays_in_bounds(node: Load, conditions: list[Expr]) -> bool:
    return _is_within(node, map(slack_of, conditions))


def _is_within(node: Load, slacks: Iterable[Expr | None]) -> bool:
    facts = [slack for slack in slacks if slack is not None]
    pairs = zip(node.indices, node.buffer.dims, strict=True)
    return all(is_within(index, dim, facts) for index, dim in pairs)
