"""Keeps every read in bounds: by proof, by a check at entry, or by a check where it happens."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from tensmith.errors import BoundsError, calling_frame
from tensmith.loops import operators as ops
from tensmith.loops.bounds import is_size, lower_bound, upper_bound
from tensmith.loops.build import all_of, apply, checked_index, conjuncts, less, load, slack_of
from tensmith.loops.expr import FALSE, TRUE, Buffer, Expr, Load, Var
from tensmith.loops.polynomial import atoms_of, stride_of
from tensmith.loops.prove import is_within
from tensmith.loops.stmt import Requirement
from tensmith.loops.walk import rewriter


def users_line() -> str:
    frame = calling_frame()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def describe_axis(buffer: Buffer, axis: int, line: str) -> str:
    return f"axis {axis} of {buffer.name}" + f" (at {line})" * bool(line)


def check_reads(name: str, body: Expr, loops: Sequence[Var]) -> tuple[Expr, list[Requirement]]:
    """The body with the checks that it needs, and what is left to check at entry."""
    requirements: list[Requirement] = []
    never_runs = reduce(lambda a, b: apply(ops.OR, a, b), (less(v.extent, 1) for v in loops), FALSE)

    def check_index(node: Load, axis: int) -> Expr:
        index, size = node.indices[axis], node.buffer.dims[axis]
        facts = [slack for slack in map(slack_of, conjuncts(node.predicate)) if slack is not None]
        if never_runs is TRUE or is_within(index, size, facts):
            return index
        lines = node.buffer.read_at
        subject = describe_axis(
            node.buffer, axis, lines.get(node.indices) or users_line() * bool(lines)
        )
        if node.predicate is not TRUE or not _reaches_its_bounds(index):
            return checked_index(index, size, node.predicate, subject=subject)
        low, high = lower_bound(index), upper_bound(index)
        inside = all_of((less(-1, low), less(high, size)))
        message = f"{name} reads {subject} from {low} to {high}, but its size is {size}"
        if inside is FALSE:
            raise BoundsError(message)
        requirements.append(Requirement(apply(ops.OR, never_runs, inside), BoundsError, message))
        return index

    def check(node: Expr) -> Expr:
        if not isinstance(node, Load):
            return node
        indices = [check_index(node, axis) for axis in range(len(node.indices))]
        return load(node.buffer, indices, node.predicate)

    return rewriter(check)(body), requirements


def _reaches_its_bounds(index: Expr) -> bool:
    """Bounds are exact for a sum of loop variables, each scaled by a size or a constant."""
    for atom in atoms_of(index):
        if isinstance(atom, Var):
            stride = stride_of(index, atom)
            if stride is None or not is_size(stride):
                return False
        elif not is_size(atom):
            return False
    return True
