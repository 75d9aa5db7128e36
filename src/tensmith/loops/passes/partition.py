"""Takes tests out of a loop: by splitting off its borders, or by stopping it early."""

from __future__ import annotations

from tensmith.loops.bounds import lower_bound
from tensmith.loops.build import all_of, conjuncts, slack_of
from tensmith.loops.expr import TRUE, ZERO, Expr, Var
from tensmith.loops.index import ceildiv, clamp, floordiv, maximum, minimum
from tensmith.loops.polynomial import add, constant_of, factor_out, mul, stride_of, sub
from tensmith.loops.stmt import (
    For,
    If,
    Stmt,
    block,
    expressions_in,
    loop,
    map_expressions,
    substitute_in,
    walk,
    when,
)
from tensmith.loops.walk import post_order, replacer


def partition(statement: For) -> Stmt:
    var, body = statement.var, statement.body
    inner = {part.var for part in walk(body) if isinstance(part, For)}
    extent = maximum(var.extent, 0)
    start, stop = ZERO, extent
    settled = set()
    for condition in dict.fromkeys(n for expr in expressions_in(body) for n in post_order(expr)):
        slack = slack_of(condition)
        if slack is None or not slack.is_pure:
            continue
        factor, rest = factor_out(lower_bound(slack, inner.__contains__), var)
        step = constant_of(factor)
        if not step or var in rest.variables:
            continue
        settled.add(condition)
        if step > 0:
            start = maximum(start, ceildiv(mul(rest, -1), step))
        else:
            stop = minimum(stop, add(floordiv(rest, -step), 1))
    if not settled:
        return loop(var, body, statement.kind)
    start = minimum(start, extent)
    stop = clamp(stop, start, extent)
    interior = map_expressions(body, replacer(dict.fromkeys(settled, TRUE)))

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
