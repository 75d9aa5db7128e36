"""Estimates how long a statement takes, so that small work is not handed to other threads."""

from __future__ import annotations

from tensmith.loops.bounds import upper_bound
from tensmith.loops.estimates import TYPICAL_SIZE
from tensmith.loops.expr import ZERO, Apply, Expr
from tensmith.loops.index import maximum
from tensmith.loops.operators import DIV
from tensmith.loops.polynomial import add, as_index, mul
from tensmith.loops.stmt import Allocate, Bind, Block, Call, For, If, Stmt, Store, While, walk
from tensmith.loops.walk import post_order, substitute

_TYPICAL_STEPS = 8
_REGISTER_BYTES = 64
_DIVISION = 16

# A loop of fewer instructions than this is over before another thread could help with it.
LEAST_SHARED = 30_000
# After about a millisecond's instructions, it is no burden to look whether the call should stop.
LEAST_WATCHED = 4_000_000


def instruction_count(statement: Stmt) -> Expr:
    """Roughly how many instructions run, in terms of sizes alone."""
    match statement:
        case Block(statements):
            typical = {x.size: as_index(TYPICAL_SIZE) for x in statements if isinstance(x, Bind)}
            return substitute(add(*map(instruction_count, statements)), typical)
        case While(_, _, body):
            return mul(_TYPICAL_STEPS, instruction_count(body))
        case For(var, body):
            return mul(maximum(upper_bound(var.extent), 0), instruction_count(body))
        case If(_, body) | Allocate(_, body):
            return instruction_count(body)
        case Call(callee):
            return instruction_count(callee.body)
        case Store(_, _, value):
            nodes = [value, *post_order(value, lambda node: not node.is_pure)]
            return as_index(sum(map(_instructions, nodes)))
    return ZERO


def step_cost(loop: While) -> Expr:
    """What a step adds towards `LEAST_WATCHED`. One with sizes from data may take any time."""
    if any(isinstance(part, Bind) for part in walk(loop.body)):
        return as_index(LEAST_WATCHED)
    return add(instruction_count(loop.body), 1)


def _instructions(node: Expr) -> int:
    """A wide vector takes several registers, and a division as long as several instructions."""
    registers = -(-node.lanes * node.dtype.bytes // _REGISTER_BYTES)
    return registers * (_DIVISION if isinstance(node, Apply) and node.op is DIV else 1)
