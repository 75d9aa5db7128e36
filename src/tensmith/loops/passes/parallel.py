"""Makes each nest of parallel loops one parallel loop.

Of the loops bound to a grid, a CPU shares those over blocks, and runs a block's threads in turn.
"""

from __future__ import annotations

from tensmith.loops.bounds import upper_bound
from tensmith.loops.build import all_of, less
from tensmith.loops.expr import Var
from tensmith.loops.index import maximum, unravel
from tensmith.loops.polynomial import product
from tensmith.loops.stmt import For, Stmt, loop, map_children, substitute_in, when
from tensmith.loops.walk import substitute


def collapse_parallel(statement: Stmt) -> Stmt:
    variables: list[Var] = []
    while isinstance(statement, For) and _is_shared(statement):
        variables.append(statement.var)
        statement = statement.body
    if not variables:
        return map_children(statement, collapse_parallel)
    body = _serialize(statement)
    if len(variables) == 1:
        return For(variables[0], body, "parallel")
    # A loop whose extent varies runs to its largest, and skips the steps that it does not have.
    extents = [maximum(upper_bound(var.extent, variables.__contains__), 0) for var in variables]
    task = Var("task", product(extents))
    values = dict(zip(variables, unravel(task, extents), strict=True))
    real = all_of(less(values[var], substitute(var.extent, values)) for var in variables)
    return loop(task, when(real, substitute_in(body, values)), "parallel")


def _is_shared(statement: For) -> bool:
    return statement.kind == "parallel" or statement.kind.startswith("blockIdx")


def _serialize(statement: Stmt) -> Stmt:
    """The threads are already busy inside a parallel loop."""
    if isinstance(statement, For) and _is_shared(statement):
        statement = For(statement.var, statement.body)
    return map_children(statement, _serialize)
