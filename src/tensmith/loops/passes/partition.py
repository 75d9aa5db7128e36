"""Takes tests and clamps out of a loop: by splitting off its borders, or by stopping it early."""

from __future__ import annotations

from tensmith.dtypes import INDEX
from tensmith.loops.bounds import lower_bound
from tensmith.loops.build import all_of, conjuncts, load, slack_of
from tensmith.loops.expr import TRUE, ZERO, Apply, Expr, Load, Var
from tensmith.loops.index import ceildiv, clamp, floordiv, maximum, minimum
from tensmith.loops.operators import MAX, MIN
from tensmith.loops.polynomial import add, constant_of, factor_out, mul, stride_of, sub
from tensmith.loops.stmt import (
    For,
    If,
    Stmt,
    block,
    loop,
    map_children,
    map_expressions,
    substitute_in,
    walk,
    when,
)
from tensmith.loops.walk import rewriter


def partition_marked(statement: Stmt) -> Stmt:
    """Inner loops go first."""
    if isinstance(statement, For) and statement.kind == "partitioned":
        return partition(For(statement.var, partition_marked(statement.body)))
    return map_children(statement, partition_marked)


def partition(statement: For) -> Stmt:
    var, body = statement.var, statement.body
    inner = {part.var for part in walk(body) if isinstance(part, For)}
    extent = maximum(var.extent, 0)
    start, stop = ZERO, extent
    limits: list[tuple[int, Expr]] = []

    def settle(slack: Expr | None) -> bool:
        """Keeps the interior to the steps where `slack` is never negative, if they are a run."""
        if slack is None or not slack.is_pure:
            return False
        factor, rest = factor_out(lower_bound(slack, inner.__contains__), var)
        step = constant_of(factor)
        if not step or var in rest.variables:
            return False
        limits.append((step, rest))
        return True

    def unclamp(node: Expr) -> Expr:
        if isinstance(node, Apply) and node.op in (MIN, MAX) and node.dtype is INDEX:
            border, index = sorted(node.args, key=lambda side: var in side.variables)
            slack = sub(border, index) if node.op is MIN else sub(index, border)
            if var not in border.variables and settle(slack):
                return index
        return node

    def without_borders(node: Expr) -> Expr:
        if isinstance(node, Load):
            return load(node.buffer, list(map(in_indices, node.indices)), node.predicate)
        return TRUE if settle(slack_of(node)) else node

    in_indices = rewriter(unclamp, lambda node: var in node.variables)
    interior = map_expressions(body, rewriter(without_borders, lambda node: var in node.variables))
    if not limits:
        return loop(var, body, statement.kind)
    for step, rest in dict.fromkeys(limits):
        if step > 0:
            start = maximum(start, ceildiv(mul(rest, -1), step))
        else:
            stop = minimum(stop, add(floordiv(rest, -step), 1))
    start = minimum(start, extent)
    stop = clamp(stop, start, extent)

    def piece(begin: Expr, end: Expr, piece_body: Stmt) -> Stmt:
        step = Var(var.name, sub(end, begin))
        return loop(step, substitute_in(piece_body, {var: add(step, begin)}), statement.kind)

    return block(
        (piece(ZERO, start, body), piece(start, stop, interior), piece(stop, extent, body))
    )


def trim(statement: For) -> For:
    """Ends a loop where a test round its whole body starts to fail for good."""
    var, body = statement.var, statement.body
    if not isinstance(body, If):
        return statement
    extent, kept = var.extent, []
    for condition in conjuncts(body.condition):
        slack = slack_of(condition)
        step = constant_of(stride_of(slack, var) or ZERO) if slack and slack.is_pure else None
        if slack and step and step < 0:
            extent = minimum(extent, add(floordiv(factor_out(slack, var)[1], -step), 1))
        else:
            kept.append(condition)
    if all_of(kept) is body.condition:
        return statement
    shorter = Var(var.name, extent)
    return For(
        shorter, substitute_in(when(all_of(kept), body.body), {var: shorter}), statement.kind
    )
