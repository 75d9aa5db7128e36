"""Cuts a function into kernels, and the host's statements that launch them."""

from __future__ import annotations

from dataclasses import replace

from tensmith.errors import UnsupportedError
from tensmith.gpus import Gpu
from tensmith.loops.expr import Buffer, ExternalCall, Var
from tensmith.loops.gpu.kernel import is_over_blocks, make_kernel
from tensmith.loops.gpu.teams import is_threads, moved
from tensmith.loops.stmt import (
    NOTHING,
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Function,
    Growable,
    If,
    Prefetch,
    Provide,
    Stmt,
    Store,
    View,
    block,
    buffers_written,
    expressions_in,
    free_buffers,
    loop,
    map_children,
    walk,
)
from tensmith.loops.walk import find


def is_kernel(function: Function) -> bool:
    """A kernel's body is its loop over blocks, round its loop over threads."""
    return isinstance(function.body, For) and function.body.kind == "blockIdx.x"


def grid_of(kernel: Function) -> tuple[Var, Var, Stmt]:
    """Its block and its thread, and what that thread does."""
    blocks = kernel.body
    assert isinstance(blocks, For)
    assert isinstance(blocks.body, For)
    return blocks.var, blocks.body.var, blocks.body.body


def with_launches(function: Function, gpu: Gpu) -> Function:
    """The host's part of the function. All that it calls are kernels, or other such parts."""
    done: dict[Function, Function] = {}

    def lower(callee: Function) -> Function:
        if callee not in done:
            done[callee] = replace(callee, body=on_host(callee.body, callee.name))
        return done[callee]

    def on_host(statement: Stmt, name: str) -> Stmt:
        match statement:
            case Call(callee, arguments):
                return Call(lower(callee), arguments)
            case Bind() | Check() | View() | Provide():
                return statement
            case Prefetch():
                return NOTHING
            case Store() if _calls_c(statement):
                return statement
            case _ if not (isinstance(statement, Block) or _needs_host(statement)):
                return _launch(_in_parallel(statement), name, gpu)
            case Allocate(buffer, body):
                return block((_scratch(buffer), on_host(body, name)))
            case For(var, body):
                return loop(var, on_host(body, name))
        return map_children(statement, lambda child: on_host(child, name))

    return lower(function)


def _needs_host(statement: Stmt) -> bool:
    if is_over_blocks(statement, statement) or is_threads(statement):
        return False
    if isinstance(statement, If) and statement.condition.is_pure:
        return True
    return any(
        isinstance(part, Call | Check | View | Provide)
        or is_over_blocks(part, statement)
        or (isinstance(part, Store) and _calls_c(part) and not part.indices)
        for part in walk(statement)
    )


def _calls_c(statement: Stmt) -> list[ExternalCall]:
    return [
        x for expr in expressions_in(statement) if expr.can_fail for x in find(expr, ExternalCall)
    ]


def _in_parallel(nest: Stmt) -> Stmt:
    """Plain loops that only set each element to one value are shared out, though nobody asked."""
    variables, body = [], nest
    while isinstance(body, For) and body.kind == "serial":
        variables.append(body.var)
        body = body.body
    is_fill = isinstance(body, Store) and body.value.is_pure and not body.value.variables
    if not (is_fill and isinstance(body, Store) and set(variables) <= set(body.indices)):
        return nest
    for var in reversed(variables):
        body = For(var, body, "parallel")
    return body


def _scratch(buffer: Buffer) -> Stmt:
    return View(buffer, Growable(buffer.name, buffer.dtype))


def _launch(nest: Stmt, name: str, gpu: Gpu) -> Stmt:
    if calls := _calls_c(nest):
        raise UnsupportedError(f"a GPU cannot call the C function {calls[0].function.name!r}")
    # Whatever scope a schedule gave it, what outlives the kernel is in global memory.
    given: dict[Buffer, Buffer] = {}
    for buffer in free_buffers(nest):
        if buffer.scope != "global":
            given[param := Buffer(buffer.name, buffer.dims, buffer.dtype)] = buffer
            nest = moved(nest, buffer, param, lambda indices: indices)
    kernel = make_kernel(nest, gpu)
    body = For(kernel.block, For(kernel.thread, kernel.body, "threadIdx.x"), "blockIdx.x")
    params = tuple(free_buffers(body))
    function = Function(name, params, frozenset(buffers_written(body).intersection(params)), body)
    call = Call(function, tuple(given.get(param, param) for param in params))
    return block((*map(_scratch, kernel.workspace), call))
