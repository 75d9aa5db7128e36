"""Refuses the sizes for which a function's indices, or its memory in bytes, could pass 64 bits.

This is what lets every other pass take it that an index never wraps. The checks are in floats, and
come as early as they can: at entry, at the start of a branch, or just after data gives a size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce

from tensmith.abi import MAX_THREADS, too_large
from tensmith.dtypes import FLOAT64, INDEX
from tensmith.errors import SizeError
from tensmith.limits import MOST_ELEMENTS
from tensmith.loops import operators as ops
from tensmith.loops.bounds import is_size
from tensmith.loops.build import apply, cast, const
from tensmith.loops.expr import UNBOUNDED, ZERO, Buffer, Expr, Load, Monomial, Poly, Symbol, Var
from tensmith.loops.magnitudes import SMALL, Magnitude, product_of, reach_of, sum_of_terms
from tensmith.loops.polynomial import atoms_of
from tensmith.loops.stmt import (
    Allocate,
    Bind,
    Block,
    Call,
    Check,
    For,
    Function,
    If,
    Prefetch,
    Provide,
    Requirement,
    Stmt,
    Store,
    View,
    While,
    block,
    expressions_in,
    parts_of,
    walk,
)

# It leaves room for the rounding of the floats.
_LARGEST_INDEX = 2**63 - 2**32
# For each half of the arena: what the threads share, and what they have to themselves.
_MOST_BYTES = _LARGEST_INDEX // 2


class _Limits(dict[Monomial, tuple[float, str]]):
    """For each product of sizes, the most that it may be, and what to say if it is more."""

    def merge(self, limits: Iterable[tuple[Monomial, tuple[float, str]]]) -> None:
        for factors, limit in limits:
            if factors not in self or limit[0] < self[factors][0]:
                self[factors] = limit

    def keep_within(self, total: Magnitude, most: int, problem: str = "") -> None:
        """Each term gets an equal share."""
        for factors, coefficient in total.items():
            room, is_new = most / (coefficient * len(total)), factors not in self
            if not factors and room < 1:
                raise SizeError(problem or _overflows(factors))
            self.merge([(factors, (room, problem))] if factors else [])
            for factor in factors if is_new else ():
                self.keep_exact(factor)

    def keep_exact(self, *exprs: Expr, indices: Iterable[Expr] = ()) -> None:
        """An index into a buffer is in bounds wherever it is used, so only its atoms matter."""
        stack, seen = [*exprs, *(atom for index in indices for atom in atoms_of(index))], set()
        while stack:
            if (node := stack.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, Load):
                stack += [node.predicate, *(atom for x in node.indices for atom in atoms_of(x))]
                continue
            stack += node.args
            if isinstance(node, Poly) and reach_of(node) >= 2**63:
                self.keep_within(sum_of_terms(node), _LARGEST_INDEX)

    def keep_storable(self, buffer: Buffer, most_bytes: int = _MOST_BYTES) -> None:
        most = min(MOST_ELEMENTS, most_bytes // buffer.dtype.bytes)
        self.keep_within(product_of(buffer.dims), most, too_large(buffer.name, buffer.dims))

    def take(self, wanted: Callable[[Monomial], bool] = bool) -> list[Requirement]:
        """Removes some. Those on a size's operands come first, so that it can be worked out."""
        taken = {x: self.pop(x) for x in sorted(filter(wanted, self), key=_height)}
        implied = {
            fewer
            for factors, (most, _) in taken.items()
            for fewer in itertools.combinations(factors, len(factors) - 1)
            if fewer in taken and most <= taken[fewer][0] and _height(fewer) == _height(factors)
        }
        return [_requirement(x, *limit) for x, limit in taken.items() if x not in implied]


def _height(factors: Monomial) -> int:
    return max(factor.height for factor in factors)


def _overflows(factors: Monomial) -> str:
    names = ", ".join(sorted({size.name for factor in factors for size in factor.variables}))
    return f"the sizes {names}".strip() + " are so large that an index would overflow 64 bits"


def _requirement(factors: Monomial, most: float, problem: str) -> Requirement:
    one = const(1, FLOAT64)
    sizes = (apply(ops.MAX, one, apply(ops.ABS, cast(factor, FLOAT64))) for factor in factors)
    product = reduce(partial(apply, ops.MUL), sizes)
    fits = apply(ops.LE, product, const(most, FLOAT64))
    return Requirement(fits, SizeError, problem or _overflows(factors))


def _uses(symbols: Iterable[Symbol], factors: Monomial) -> bool:
    return any(not factor.variables.isdisjoint(symbols) for factor in factors)


def refuse_overflow(function: Function) -> Function:
    """Raises SizeError itself where the sizes are fixed."""
    host, limits = _Host(), _Limits()
    for param in function.params:
        if ZERO in param.dims and param not in function.outputs:
            # It may be there only to pass its sizes, which are never multiplied.
            for size in param.dims:
                problem = too_large(param.name, param.dims)
                limits.keep_within(product_of([size]), UNBOUNDED, problem)
        elif param not in function.provided:
            limits.keep_storable(param)
    for buffer in function.temporaries:
        limits.keep_storable(buffer, _MOST_BYTES // len(function.temporaries))
    limits.keep_exact(*(requirement.condition for requirement in function.requirements))
    body = host.checked(function.body, limits)
    # Scratch memory is found at entry even for a branch, unless its size comes from data.
    late = {part.size for part in walk(body) if isinstance(part, Bind)}
    limits.merge(item for item in host.scratch.items() if not _uses(late, item[0]))
    return replace(function, body=body, requirements=(*limits.take(), *function.requirements))


class _Host:
    def __init__(self) -> None:
        self.scratch = _Limits()
        self._callees: dict[Function, _Limits] = {}

    def checked(self, body: Stmt, pending: _Limits) -> Stmt:
        """Checks the limits on the sizes that `body` binds, and adds the others to `pending`."""
        backwards: list[Stmt] = []
        for part in reversed(parts_of(body)):
            if isinstance(part, Bind):
                backwards += map(Check, reversed(pending.take(partial(_uses, [part.size]))))
            backwards.append(self._checked_part(part, pending))
        return block(reversed(backwards))

    def _checked_part(self, part: Stmt, pending: _Limits) -> Stmt:
        match part:
            case Call(callee):
                if callee not in self._callees:
                    self._callees[callee] = self._of_kernel(callee.body)
                pending.merge(self._callees[callee].items())
            case View(buffer) | Provide(buffer):
                # An offset is in memory that is there already.
                pending.keep_storable(buffer)
            case Bind(_, value) if value.dtype is INDEX:
                pending.keep_within(product_of([value]), UNBOUNDED)
            case If(condition, body) if _is_hosts(body):
                # A branch may be there to keep large sizes from a method that cannot take them.
                inner = _Limits()
                body = self.checked(body, inner)
                pending.keep_exact(condition)
                return If(condition, block([*map(Check, inner.take()), body]))
            case While(var, condition, body) if _is_hosts(body):
                body = self.checked(body, pending)
                pending.keep_exact(var.extent, condition)
                return While(var, condition, body)
            case _:
                pending.merge(self._of_kernel(part).items())
        return part

    def _of_kernel(self, body: Stmt) -> _Limits:
        """The sizes that a kernel binds for itself are positions in its own buffers."""
        limits, scratch, parts = _Limits(), _Limits(), list(walk(body))
        buffers = dict.fromkeys(part.buffer for part in parts if isinstance(part, Allocate))
        for buffer in buffers:
            scratch.keep_storable(buffer, _MOST_BYTES // (MAX_THREADS * len(buffers)))
        self.scratch.merge(scratch.items())
        limits.merge(scratch.items())
        _count_steps(body, (), limits)
        stores = [part for part in parts if isinstance(part, Store)]
        indices = dict.fromkeys(index for store in stores for index in store.indices)
        hints = {part.position for part in parts if isinstance(part, Prefetch)}
        others = (x for x in expressions_in(body) if x not in indices and x not in hints)
        limits.keep_exact(*others, indices=indices)
        limits.take(partial(_uses, [part.size for part in parts if isinstance(part, Bind)]))
        return limits


def _is_hosts(body: Stmt) -> bool:
    return any(isinstance(part, Call | Check | View) for part in walk(body))


def _count_steps(statement: Stmt, loops: tuple[Var, ...], limits: _Limits) -> None:
    """A broadcast that is summed is never stored, but has its steps counted, and never ends."""
    match statement:
        case For(var, body):
            # The bound on a guest's part of a block can be as loose as the whole axis.
            counts = is_size(var.extent) or var.high < SMALL
            _count_steps(body, (*loops, var) if counts else loops, limits)
        case Block(statements):
            for part in statements:
                _count_steps(part, loops, limits)
        case If(_, body) | Allocate(_, body):
            _count_steps(body, loops, limits)
        case Store():
            # The lesser terms come of taking a last, short block for a whole one.
            steps = product_of(loops)
            degree = max(map(len, steps))
            limits.keep_within({x: n for x, n in steps.items() if len(x) == degree}, _LARGEST_INDEX)
