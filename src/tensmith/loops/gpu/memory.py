"""Gives each buffer that a kernel allocates its home: registers, shared memory or global memory.

Afterwards a buffer's scope is the truth. What asks for shared memory gets it. Anything else goes
to the first of the three that can hold it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.errors import ScheduleError
from tensmith.gpus import Gpu
from tensmith.loops.expr import Buffer, Expr, Scope, Var
from tensmith.loops.gpu.ownership import in_registers
from tensmith.loops.gpu.teams import Team, is_leaf, map_parts, moved, with_copies
from tensmith.loops.passes.memory import size_in_bytes
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Allocate, Stmt, map_children

_MOST_PRIVATE_BYTES = 4096

Axes = Sequence[tuple[Expr, Expr]]


def place_buffers(body: Stmt, team: Team, block: Var, gpu: Gpu, workspace: list[Buffer]) -> Stmt:
    """Adds to `workspace` the buffers in global memory, which the host must provide."""
    used: dict[Buffer, int] = {}

    def threads_round(inner: Team) -> Axes:
        return [(var, as_index(inner.shape[axis])) for axis, var in inner.bound.items()]

    def share(buffer: Buffer, inside: Stmt) -> Stmt:
        placed = _with_fixed_size(buffer, inside, "shared")
        used[placed.buffer] = size_in_bytes(placed.buffer).high
        return placed

    def asked(statement: Stmt, inner: Team) -> Stmt:
        if is_leaf(statement):
            return statement
        statement = map_parts(statement, inner, asked)
        if isinstance(statement, Allocate) and statement.buffer.scope == "shared":
            return share(*with_copies(statement.body, statement.buffer, threads_round(inner)))
        return statement

    def others(statement: Stmt, inner: Team) -> Stmt:
        if is_leaf(statement):
            axes = [(block, block.extent), *threads_round(inner)]
            return _private(take_large(statement, axes, workspace))
        statement = map_parts(statement, inner, others)
        if not isinstance(statement, Allocate) or statement.buffer in used:
            return statement
        buffer, inside = with_copies(statement.body, statement.buffer, threads_round(inner))
        if private := in_registers(buffer, inside, inner, _MOST_PRIVATE_BYTES):
            return private
        if sum(used.values()) + size_in_bytes(buffer).high <= gpu.shared_bytes:
            return share(buffer, inside)
        return _in_workspace(buffer, inside, [(block, block.extent)], workspace)

    body = asked(body, team)
    if (total := sum(used.values())) > gpu.shared_bytes:
        names = ", ".join(dict.fromkeys(buffer.name for buffer in used))
        need = f"{total} bytes" if total < 2**40 else "an amount that depends on sizes"
        raise ScheduleError(
            f"the shared memory for {names} comes to {need}; a block on {gpu.name} has "
            f"{gpu.shared_bytes} bytes"
        )
    return others(body, team)


def take_large(statement: Stmt, axes: Axes, workspace: list[Buffer]) -> Stmt:
    """Moves what one thread cannot keep to itself to the workspace, with a copy along `axes`."""
    statement = map_children(statement, lambda child: take_large(child, axes, workspace))
    match statement:
        case Allocate(buffer, body) if size_in_bytes(buffer).high > _MOST_PRIVATE_BYTES:
            return _in_workspace(buffer, body, axes, workspace)
    return statement


def _in_workspace(buffer: Buffer, body: Stmt, axes: Axes, workspace: list[Buffer]) -> Stmt:
    wider, body = with_copies(body, buffer, axes)
    wider.scope = "global"
    workspace.append(wider)
    return body


def _private(statement: Stmt) -> Stmt:
    statement = map_children(statement, _private)
    if isinstance(statement, Allocate) and statement.buffer.scope != "local":
        return _with_fixed_size(statement.buffer, statement.body, "local")
    return statement


def _with_fixed_size(buffer: Buffer, body: Stmt, scope: Scope) -> Allocate:
    dims = tuple(as_index(max(dim.high, 0)) for dim in buffer.dims)
    placed = type(buffer)(buffer.name, dims, buffer.dtype, scope)
    return Allocate(placed, moved(body, buffer, placed, lambda indices: indices))
