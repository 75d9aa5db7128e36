"""Finds the values of a loop that can all live in one buffer, since each only updates the last."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from tensmith import ir
from tensmith.graph import ops
from tensmith.graph.interfaces import InPlace
from tensmith.graph.types import type_of

if TYPE_CHECKING:
    from tensmith.program.host import Host


def carried_versions(host: Host, loop: ops.Loop, n: int) -> list[ir.Value]:
    """From the body's argument to the `n`th value that it ends with; or none."""
    versions = _versions(host, loop, 0, n)
    return versions if len(versions) > 1 and versions[0] is loop.blocks[0].arguments[1 + n] else []


def _versions(host: Host, control: ops.Loop | ops.Branch, side: int, n: int) -> list[ir.Value]:
    """Back from the `n`th value that a block ends with, while nothing needs what is overwritten."""
    ends, body = control.yielded(side), control.blocks[side]
    versions = deque([ends[n]])
    while isinstance(update := versions[0].owner, ir.Operation) and update.parent is body:
        earlier = _earlier(host, update, versions[0])
        if not earlier or host.last_readers(body).get(earlier[0]) is not update:
            break
        versions.extendleft(reversed(earlier))
    return list(versions) if ends.count(ends[n]) == 1 else []


def _earlier(host: Host, update: ir.Operation, result: ir.Value) -> list[ir.Value]:
    """The value that `result` is an update of, and then its versions inside the operation."""
    n, versions = update.results.index(result), []
    match update:
        case InPlace():
            old = update.operands[0]
            versions = [old] * (sum(user in host.kernel_of(update) for user, _ in old.uses) <= 1)
        case ops.Loop() if n < len(update.operands):
            old, inside = update.operands[n], carried_versions(host, update, n)
            is_shared = update.operands.count(old) > 1 or old in host.last_readers(update.blocks[0])
            versions = [old, *inside] if inside and not is_shared else []
        case ops.Branch():
            one, other = (_versions(host, update, side, n) for side in (0, 1))
            versions = [*one, *other[1:]] if one and one[:1] == other[:1] else []
    return versions if all(type_of(x) is type_of(result) for x in versions) else []
