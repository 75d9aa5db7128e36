"""Splits a loop into borders and an interior that is free of their tests."""

from __future__ import annotations

from tensmith.loops.bounds import lower_bound
from tensmith.loops.build import slack_of
from tensmith.loops.expr import TRUE, ZERO, Expr, Var
from tensmith.loops.index import ceildiv, clamp, floordiv, maximum, minimum
from tensmith.loops.polynomial import add, constant_of, factor_out, mul, sub
from tensmith.loops.stmt import (
    For,
    Stmt,
    block,
    expressions_in,
    loop,
    map_expressions,
    substitute_in,
    walk,
)
from tensmith.loops.walk import post_order, rewriter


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
        return statement
    start = minimum(start, extent)
    stop = clamp(stop, start, extent)
    interior = map_expressions(body, rewriter(lambda node: TRUE if node in settled else node))

    def piece(begin: Expr, end: Expr, piece_body: Stmt) -> Stmt:
        step = Var(var.name, sub(end, begin))
        return loop(step, substitute_in(piece_body, {var: add(step, begin)}), statement.kind)

    return block(
        (piece(ZERO, start, body), piece(start, stop, interior), piece(stop, extent, body))
    )
