"""Which part of a producer some loop needs, and which part of that is new at each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

from tensmith.loops.bounds import Varies, lower_bound, upper_bound
from tensmith.loops.build import all_of, conjuncts, less, slack_of
from tensmith.loops.expr import TRUE, ZERO, Const, Expr, Var
from tensmith.loops.index import maximum, minimum
from tensmith.loops.polynomial import add, constant_of, mul, stride_of, sub
from tensmith.loops.prove import at_most
from tensmith.loops.stmt import Allocate, Block, For, If, Stmt, expressions_in, walk
from tensmith.loops.walk import loads_of, substitute, substituter
from tensmith.schedule.stage import Stage
from tensmith.schedule.storage import Box
from tensmith.te.scan import Scanned


def box_read_by(consumers: Stmt, stage: Stage, threads: Sequence[Var] = ()) -> Box | None:
    """The least box that holds all that `consumers` read of the stage, in any of `threads`."""
    family, definition = stage.tensor.family, stage.definition
    reads = dict.fromkeys(
        (read, all_of((test, read.predicate)))
        for expr, test in _with_tests(consumers, TRUE)
        for member in family
        for read in loads_of(expr, member)
    )
    if not reads:
        return None
    is_scan = isinstance(definition, Scanned)
    if definition.itself and not is_scan:
        return Box.whole(stage.tensor.dims)
    varies = {*threads, *(x.var for x in walk(consumers) if isinstance(x, For))}.__contains__
    origin, extents = [], []
    for axis, size in enumerate(stage.tensor.dims):
        low = reduce(minimum, (lower_bound(read.indices[axis], varies) for read, _ in reads))
        high = reduce(maximum, (_highest(x.indices[axis], test, varies) for x, test in reads))
        if isinstance(definition, Scanned) and (axis == definition.along or definition.mixes):
            low, high = ZERO, high if axis == definition.along else sub(size, 1)
        origin.append(maximum(low, 0))
        extents.append(sub(minimum(high, sub(size, 1)), origin[-1], 1))
    return Box(tuple(origin), tuple(extents))


def _with_tests(statement: Stmt, test: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each expression, and what holds wherever it is evaluated."""
    match statement:
        case Block(statements):
            for part in statements:
                yield from _with_tests(part, test)
        case If(condition, body):
            yield condition, test
            yield from _with_tests(body, all_of((test, condition)))
        case For(_, body) | Allocate(_, body):
            yield from _with_tests(body, test)
        case _:
            yield from ((expr, test) for expr in expressions_in(statement))


def _highest(index: Expr, test: Expr, varies: Varies) -> Expr:
    """The test of a loop's tail keeps the box from growing to a whole number of vectors."""
    high = upper_bound(index, varies)
    moving = sorted(filter(varies, index.variables), key=lambda var: var.order)
    for slack in filter(None, map(slack_of, conjuncts(test))):
        for var in moving if slack.is_pure else ():
            rises, falls = (constant_of(stride_of(x, var) or ZERO) for x in (index, slack))
            if rises and falls and rises > 0 > falls and rises % falls == 0:
                high = minimum(high, upper_bound(add(index, mul(slack, rises // -falls)), varies))
                break
    return high


@dataclass(frozen=True)
class Window:
    """Over some loops, `fresh` is computed when `runs` holds, and `stored` is kept."""

    fresh: Box
    runs: Expr
    stored: Box
    folded: dict[int, int]


def slide(
    box: Box, dims: Sequence[Expr], loops: Sequence[Var], guards: Sequence[Expr]
) -> Window | None:
    """None unless each of these serial loops moves the box forwards along at most one axis.

    Every earlier step must have run for its work to be reused, so each of `guards`, the tests that
    skip steps, may only cut one loop short.
    """
    if any(not var.extent.variables.isdisjoint(loops) for var in loops):
        return None
    for outer, inner in pairwise(loops):
        # The two halves of a split loop slide as the whole did.
        whole = Var(inner.name, mul(outer.extent, inner.extent))
        join = substituter({outer: ZERO, inner: whole})
        part = substituter({whole: add(mul(outer, inner.extent), inner)})
        exprs = (*box.origin, *box.extents, *guards)
        if isinstance(inner.extent, Const) and all(part(join(x)) is x for x in exprs):
            joined = [whole if var is inner else var for var in loops if var is not outer]
            window = slide(box.map(join), dims, joined, list(map(join, guards)))
            return window and replace(window, fresh=window.fresh.map(part), runs=part(window.runs))
    return _slide_each(box, dims, loops, guards)


def _slide_each(
    box: Box, dims: Sequence[Expr], loops: Sequence[Var], guards: Sequence[Expr]
) -> Window | None:
    for test in guards:
        slack, moving = slack_of(test), [var for var in loops if var in test.variables]
        stride = stride_of(slack, moving[0]) if slack and len(moving) == 1 else None
        if moving and not (stride and stride.high <= 0):
            return None

    origin, extents = list(box.origin), list(box.extents)
    kept_origin, kept_extents = list(box.origin), list(box.extents)
    idle, folded = list(loops), {}
    for axis, (low, extent) in enumerate(zip(box.origin, box.extents, strict=True)):
        end = add(low, extent)
        moving = [var for var in loops if var in low.variables or var in end.variables]
        if not moving:
            continue
        var = moving[0]
        step = Var("step", sub(var.extent, 1))
        now, later = (substitute(low, {var: add(step, ahead)}) for ahead in (0, 1))
        if len(moving) > 1 or var not in idle or not at_most(now, later):
            return None
        idle.remove(var)
        # At the first step the second operand is 0, and after that it is too large to matter.
        done = minimum(substitute(end, {var: sub(var, 1)}), mul(var, dims[axis]))
        origin[axis] = maximum(low, done)
        extents[axis] = sub(end, origin[axis])
        kept_origin[axis] = maximum(lower_bound(low, loops.__contains__), 0)
        kept_extents[axis] = sub(upper_bound(end, loops.__contains__), kept_origin[axis])
        # Rows that the outermost loop has passed are dead. The last axis stays whole for vectors.
        height = upper_bound(extent).high
        if var is loops[0] and axis < len(dims) - 1 and 0 < height <= min(64, dims[axis].high // 2):
            folded[axis] = 1 << (height - 1).bit_length()
    runs = all_of(less(var, 1) for var in idle)
    fresh, stored = Box(tuple(origin), tuple(extents)), Box(tuple(kept_origin), tuple(kept_extents))
    return Window(fresh, runs, stored, folded)
