"""The passes that make a kernel of one loop nest, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensmith.errors import ScheduleError
from tensmith.gpus import MOST_BLOCKS, MOST_THREADS, WARP, Gpu
from tensmith.loops import operators as ops
from tensmith.loops.build import less, slack_of
from tensmith.loops.expr import Apply, Buffer, Expr, Lane, Var
from tensmith.loops.gpu.barriers import place_barriers
from tensmith.loops.gpu.cooperation import as_one_loop, at_step, lift_shared_fills, spread
from tensmith.loops.gpu.matrices import use_tensor_cores
from tensmith.loops.gpu.memory import place_buffers, take_large
from tensmith.loops.gpu.pipelining import defer_copies, pipeline
from tensmith.loops.gpu.teams import AXES, Team, is_threads, shape_of, size_of
from tensmith.loops.gpu.threads import as_one_thread
from tensmith.loops.index import ceildiv, floordiv
from tensmith.loops.passes.vectorize import vectorize
from tensmith.loops.polynomial import add, as_index, mul
from tensmith.loops.stmt import (
    NOTHING,
    For,
    If,
    Prefetch,
    Stmt,
    While,
    map_children,
    map_expressions,
    walk,
)
from tensmith.loops.walk import rewriter

# For the parallel loops of a schedule that names no threads.
_DEFAULT_THREADS = 128


@dataclass(frozen=True)
class Kernel:
    """`body` is what `thread` of `block` does. The host provides `workspace`."""

    block: Var
    thread: Var
    body: Stmt
    workspace: tuple[Buffer, ...]


def make_kernel(nest: Stmt, gpu: Gpu) -> Kernel:
    workspace: list[Buffer] = []
    block, body = _one_block(nest, workspace)
    body = lift_shared_fills(body)
    body = _possible_loops(use_tensor_cores(body), frozenset())
    team, count = _team(body)
    body = pipeline(spread(body, count))
    body = place_buffers(body, team, block, gpu, workspace)
    thread = Var("thread", as_index(count))
    body = as_one_thread(place_barriers(body) if count > 1 else body, team, thread)
    body = map_expressions(vectorize(body), rewriter(_whole_vectors))
    return Kernel(block, thread, defer_copies(body), tuple(workspace))


def is_over_blocks(statement: Stmt, whole: Stmt) -> bool:
    """A parallel loop is one too, unless the threads of a block are there to share it."""
    if not isinstance(statement, For):
        return False
    if statement.kind == "parallel":
        return any(map(is_threads, walk(statement))) or not any(map(_is_bound, walk(whole)))
    return statement.kind.startswith("blockIdx")


def _is_bound(statement: Stmt) -> bool:
    return is_threads(statement) or (isinstance(statement, For) and "Idx" in statement.kind)


def _one_block(nest: Stmt, workspace: list[Buffer]) -> tuple[Var, Stmt]:
    """The loops over blocks that open the nest become one, along which x varies fastest."""
    blocks: list[For] = []
    others: list[For | If] = []
    body = nest
    while is_over_blocks(body, nest) or is_threads(body) or isinstance(body, If):
        assert isinstance(body, For | If)
        if isinstance(body, For) and not is_threads(body):
            if not _can_lead(body.var, others):
                break
            blocks.append(body)
        else:
            others.append(body)
        body = body.body
    for part in reversed(others):
        body = replace(part, body=body)
    variables = [x.var for x in sorted(blocks, key=lambda x: x.kind, reverse=True)]
    count, _ = as_one_loop(variables)
    if blocks and not any(map(_is_bound, walk(nest))):
        step = Var("step", count)
        body = take_large(at_step(variables, step, body), [(step, count)], workspace)
        thread = Var("thread", as_index(max(min(count.high, _DEFAULT_THREADS), 1)))
        block = Var("block", ceildiv(count, thread.extent))
        own = at_step([step], add(mul(block, thread.extent), thread), body)
        return block, For(thread, own, "threadIdx.x")
    if count.low > MOST_BLOCKS:
        raise ScheduleError(f"{_names(blocks)} make {count} blocks; a grid has {MOST_BLOCKS}")
    block = Var("block", count)
    return block, at_step(variables, block, body)


def _can_lead(var: Var, others: Sequence[For | If]) -> bool:
    inner = {part.var for part in others if isinstance(part, For)}
    return var.extent.is_pure and inner.isdisjoint(var.extent.variables)


def _possible_loops(statement: Stmt, taken: frozenset[str]) -> Stmt:
    """A loop that asks for blocks or threads that are in use round it runs in turn instead."""
    match statement:
        case Prefetch():
            return NOTHING
        case While():
            taken |= {*AXES, "pipelined"}
        case For(var, For(_, _, "vectorized") as inner, "vectorized"):
            statement = For(var, inner, "unrolled")
        case For(var, body, kind):
            is_taken = kind.partition(".")[0] in taken or kind in taken or "blockIdx" in kind
            if is_taken or (kind == "parallel" and taken.intersection(AXES)):
                statement = For(var, body)
            elif kind == "parallel":
                if isinstance(body, For) and body.kind == "parallel":
                    return replace(statement, body=_possible_loops(body, taken))
                taken |= {*AXES, "pipelined"}
            elif kind in AXES:
                taken |= {kind}
    return map_children(statement, lambda child: _possible_loops(child, taken))


def _team(body: Stmt) -> tuple[Team, int]:
    """The shape that the nests share if they can, and the number of threads in a block."""
    sizes = [1]
    for nest in filter(is_threads, walk(body)):
        sizes.append(size := size_of(shape_of(nest)))
        if size > MOST_THREADS:
            need = f"{size} threads" if size < 2**40 else "a count of threads that depends on sizes"
            loops = _names(list(filter(is_threads, walk(nest))))
            raise ScheduleError(f"{loops} need {need}; a block has {MOST_THREADS}")
    shape = shape_of(body)
    team = Team(shape if size_of(shape) == max(sizes) else dict.fromkeys(AXES, 1))
    if max(sizes) > 1:
        return team, -(-max(sizes) // WARP) * WARP
    has_parallel = any(isinstance(x, For) and x.kind == "parallel" for x in walk(body))
    return team, _DEFAULT_THREADS if has_parallel else 1


def _names(loops: Sequence[For]) -> str:
    return "the loops " + ", ".join(dict.fromkeys(f"{x.var.name} ({x.kind})" for x in loops))


def _whole_vectors(node: Expr) -> Expr:
    """A rewrite rule for a test that all lanes pass or fail together."""
    if isinstance(node, Apply) and node.op is ops.LT and node.lanes > 1:
        slack = slack_of(node)
        if slack and slack.is_pure and Lane(node.lanes) in slack.variables:
            vectors = floordiv(slack, node.lanes)
            return less(-1, vectors) if vectors.lanes == 1 else node
    return node
