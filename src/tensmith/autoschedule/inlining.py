"""Decides which stages need no memory of their own."""

from __future__ import annotations

import math
from collections.abc import Set
from itertools import chain, islice

from tensmith.autoschedule.accesses import count_instructions
from tensmith.autoschedule.plan import is_short
from tensmith.autoschedule.windows import SMALL_WINDOW
from tensmith.loops import operators as ops
from tensmith.loops.estimates import estimate
from tensmith.loops.expr import ONE, TRUE, Apply, Cast, Const, Expr, Load, Select, Var
from tensmith.loops.polynomial import product
from tensmith.loops.walk import find, loads_of, post_order
from tensmith.schedule import Schedule, Stage
from tensmith.te.intrinsics import is_widened_byte
from tensmith.te.tensor import Constant, Tensor, Weight, through_views

# A longer chain is cut, which keeps compile time linear and costs little beside its arithmetic.
_MOST_NODES = 400
# Each view that is inlined puts its arithmetic into its reader's indices, which every proof reads.
_LONGEST_READ = 512
_MOST_OPERANDS = 256
_MANY_READS = 24
# What it costs to put a vector in the second cache, and bring it back.
_STORE_CYCLES = 8


def inline_stages(schedule: Schedule, constants: Set[Tensor] = frozenset()) -> None:
    """Consumers go first, so that two reads that end up in one place are seen to be one."""
    for tensor, stage in reversed(list(schedule.stages.items())):
        consumers = schedule.consumers(tensor)
        is_plain = not stage.definition.itself and len(stage.tensor.family) == 1
        if tensor in constants and _is_saved_work(stage, consumers, constants):
            continue
        is_needed = schedule.is_output(stage.tensor) or any(map(is_wide, consumers))
        if is_plain and not is_needed and _should_inline(stage, consumers):
            stage.inline()


def is_wide(stage: Stage) -> bool:
    """Whether it reads too many tensors for each of them to take a pass over its body."""
    return len(stage.body.buffers) > _MOST_OPERANDS


def _is_saved_work(stage: Stage, consumers: list[Stage], constants: Set[Tensor]) -> bool:
    """Whether a constant, by being stored, takes a reduction's worth of work out of each call."""
    is_widened = (
        isinstance(stage.body, Cast) and stage.body.value.dtype.bits < stage.body.dtype.bits
    )
    is_free = _is_view(stage.body) or (is_widened and isinstance(stage.body.args[0], Load))
    live = [user for user in consumers if user.tensor not in constants]
    return not is_free and any(stage.reduction or user.reduction for user in live)


def _should_inline(stage: Stage, consumers: list[Stage]) -> bool:
    sites = [(user, read) for user in consumers for read in loads_of(user.body, stage.tensor)]
    if any(map(_is_intricate, (read for _, read in sites))) and not _only_picks_axes(stage.body):
        return False
    if not sites or _is_view(stage.body):
        return True
    if stage.tensor.dims and _is_padded_view(stage.body) and _is_in_open_windows(stage, sites):
        return False
    if _is_padded_view(stage.body) or _is_cheap_outer_product(stage):
        # It costs no more than a load, except in the inner loop of a contraction.
        return not any(user.reduction and _skips_an_axis(user, read) for user, read in sites)
    if isinstance(stage.body, Cast) and stage.body.value.dtype.is_half:
        source = through_views(stage.body.value)
        if isinstance(source, Load):
            return not _is_worth_widening(stage, source, sites)
    (user, read), *others = sites
    if others and (stage.reduction or not (_are_distinct(sites) or _is_cheap_again(stage, sites))):
        return False
    if stage.reduction:
        return not (user.reduction or user.definition.itself) and _is_one_to_one(user, read)
    nodes = chain.from_iterable(map(post_order, (*[stage.body] * len(sites), user.body)))
    size = sum(1 for _ in islice(nodes, _MOST_NODES + 1))
    return size <= _MOST_NODES and not _is_reread(user, read)


def _is_worth_widening(stage: Stage, source: Load, sites: list[tuple[Stage, Load]]) -> bool:
    """Whether a contraction would convert each half many times. Weights stay small."""
    reuse = max(
        math.prod(estimate(axis.extent) for axis in user.tensor.axes if axis not in read.variables)
        for user, read in sites
    )
    is_copy = estimate(product(stage.tensor.dims)) <= estimate(product(source.buffer.dims))
    is_weight = isinstance(source.buffer, Weight | Constant)
    return reuse >= _MANY_READS and is_copy and not is_weight and any(x.reduction for x, _ in sites)


def _are_distinct(sites: list[tuple[Stage, Load]]) -> bool:
    """Whether one stage reads it at different constant places along some axis."""
    columns = zip(*(read.indices for _, read in sites), strict=True)
    places = ({index for index in column if isinstance(index, Const)} for column in columns)
    return len({user for user, _ in sites}) == 1 and any(len(x) == len(sites) for x in places)


def _is_cheap_again(stage: Stage, sites: list[tuple[Stage, Load]]) -> bool:
    """Whether a stencil would rather work it out at each of its taps than have it stored."""
    (user, *others), taps = {user for user, _ in sites}, len(sites)
    loads = find(stage.body, Load)
    # A gather costs many loads, and a border's masks would be combined anew for each tap.
    is_gathered = stage.body.can_fail or any(read.can_fail for _, read in sites)
    if is_gathered or sum(read.predicate is not TRUE for read in loads) > 1:
        return False
    cycles = count_instructions(stage.body) / 2 + len(loads)
    return not (others or user.reduction) and taps * cycles <= cycles + _STORE_CYCLES + taps


def _is_intricate(read: Load) -> bool:
    return any(index.length > _LONGEST_READ for index in read.args)


def _only_picks_axes(body: Expr) -> bool:
    """As a transpose or a broadcast does, which adds nothing to an index."""
    return isinstance(body, Const | Load) and not any(index.args for index in body.args)


def _is_view(body: Expr) -> bool:
    if isinstance(body, Cast) and is_widened_byte(body.value.dtype, body.dtype):
        body = body.value
    return not body.can_fail and (isinstance(body, Load) or not (body.buffers or body.reduces))


def _is_padded_view(body: Expr) -> bool:
    match body:
        case Select((condition, Load(), fill)) if not body.reduces:
            return condition.is_pure and fill.is_pure
    return False


def _is_in_open_windows(stage: Stage, sites: list[tuple[Stage, Load]]) -> bool:
    """With rows of unknown length, each tap would work out its own mask for each vector."""
    return not isinstance(stage.tensor.dims[-1], Const) and any(
        len(read.indices[-1].variables) > 1 and _is_reread(user, read)
        for user, read in sites
        if user.reduction and product(x.extent for x in user.reduction.axes).high > SMALL_WINDOW
    )


def _is_cheap_outer_product(stage: Stage) -> bool:
    """One addition or the like, on operands that are each far smaller than its result."""
    match stage.body:
        case Apply(ops.ADD | ops.SUB | ops.MUL, args) if not stage.body.can_fail:
            reads = map(through_views, args)
            return all(isinstance(x, Load) and _skips_an_axis(stage, x) for x in reads)
    return False


def _skips_an_axis(user: Stage, read: Load) -> bool:
    return any(
        not is_short(axis.extent) and axis not in read.variables for axis in user.tensor.axes
    )


def _is_one_to_one(user: Stage, read: Load) -> bool:
    """Whether each of the user's elements reads one element of its own, by plain indices."""
    indices = [
        index for index, size in zip(read.indices, read.buffer.dims, strict=True) if size is not ONE
    ]
    axes = [axis for axis in user.tensor.axes if axis.extent is not ONE]
    return read.predicate is TRUE and len(indices) == len(axes) and set(indices) == set(axes)


def _is_reread(user: Stage, read: Load) -> bool:
    loops: list[Var] = list(user.tensor.axes)
    if user.reduction and read in find(user.reduction, Load):
        loops += user.reduction.axes
    # The steps of a short axis are written out side by side, and share what they have in common.
    short = [x for x in user.tensor.axes if x.extent is not ONE and is_short(x.extent)]
    loops = [x for x in loops if x not in short[-1:] or x in read.variables or len(short) > 1]
    if any(loop.extent is not ONE and loop not in read.variables for loop in loops):
        return True
    reads = math.prod(estimate(loop.extent) for loop in loops)
    # The margin lets a padded copy count as reading each element once.
    return reads > 2 * math.prod(map(estimate, read.buffer.dims))
