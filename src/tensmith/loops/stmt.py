"""Statements and functions, and the walks over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from numpy.typing import NDArray

from tensmith.dtypes import DType
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Buffer, Dim, Expr, Symbol, Var
from tensmith.loops.walk import Node, Rewriter, redirector, substituter

GridAxis = Literal[
    "blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"
]
# The rows, columns and terms of one instruction of a GPU's tensor cores.
MatrixAxis = Literal["mma.m", "mma.n", "mma.k"]
MATRIX_SHAPE: Mapping[MatrixAxis, int] = {"mma.m": 16, "mma.n": 8, "mma.k": 16}
# A serial loop whose copies to shared memory a GPU starts early, in a ring of this many stages.
Pipelined = Literal["pipelined.2", "pipelined.3", "pipelined.4", "pipelined.5", "pipelined.6"]
# A partitioned loop is a serial one whose borders are yet to be split off.
LoopKind = Literal[
    "serial", "partitioned", "parallel", "vectorized", "unrolled", GridAxis, MatrixAxis, Pipelined
]


@dataclass(frozen=True, eq=False)
class Store:
    """Writes the lanes for which the predicate holds."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    predicate: Expr = TRUE


@dataclass(frozen=True, eq=False)
class For:
    """Runs `var` from 0 up to its extent, which may be zero or negative."""

    var: Var
    body: Stmt
    kind: LoopKind = "serial"


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    body: Stmt


@dataclass(frozen=True, eq=False)
class Block:
    statements: tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class Allocate:
    """`buffer` exists, with unspecified contents, while `body` runs."""

    buffer: Buffer
    body: Stmt


@dataclass(frozen=True, eq=False)
class Prefetch:
    """A hint to bring an element's line into a cache. The position may lie outside the buffer."""

    buffer: Buffer
    position: Expr
    level: Literal[1, 2] = 2


@dataclass(frozen=True)
class Site:
    """For reports: calls with one `number` make up one run of a kernel.

    `sources` are the operators that it stands for, each with its place in the user's program.
    """

    number: int
    sources: tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False)
class Call:
    """Passes the callee's inputs, then its outputs. Sizes pass by name."""

    callee: Function
    arguments: tuple[Buffer, ...]
    site: Site | None = None


@dataclass(frozen=True, eq=False)
class While:
    """Runs `var` from 0 up to its extent, but stops before a step at which `condition` fails."""

    var: Var
    condition: Expr
    body: Stmt


@dataclass(frozen=True, eq=False)
class Bind:
    """For the rest of its block, `size` is `value`: an index or an int64, and never negative."""

    size: Dim
    value: Expr


@dataclass(frozen=True, eq=False)
class Check:
    """Ends the call with the requirement's error unless it holds."""

    requirement: Requirement


class Growable(Buffer):
    """Memory that grows to hold each view of it, and keeps its contents as it does."""

    def __init__(self, name: str, dtype: DType) -> None:
        super().__init__(name, (), dtype)


@dataclass(frozen=True, eq=False)
class View:
    """For the rest of its block, `buffer` is the elements of `base` from `offset` on."""

    buffer: Buffer
    base: Buffer
    offset: Expr = ZERO


@dataclass(frozen=True, eq=False)
class Provide:
    """Allocates an output whose size depends on data. The caller comes to own it."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Sync:
    """Only in a GPU's kernel, where the threads of a block run side by side.

    barrier  waits for all of them, and shows each what the others have written
    commit   makes a group of the deferred copies that this thread has started
    wait     waits for all but this thread's `pending` newest groups
    """

    kind: Literal["barrier", "commit", "wait"]
    pending: int = 0


Stmt = (
    Store | For | If | Block | Allocate | Prefetch | Call | While | Bind | Check | View | Provide
    | Sync
)  # fmt: skip


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes. A function's own are checked once, at entry."""

    condition: Expr
    error: type[Exception]
    message: str


@dataclass(frozen=True)
class Notes:
    """For reports: a kernel's schedule, its arithmetic, and the bytes that it must move."""

    schedule: str
    operations: Expr
    traffic: Expr


@dataclass(frozen=True, eq=False)
class Function:
    """Only a view overlaps another buffer. `temporaries` have sizes that are known at entry."""

    name: str
    params: tuple[Buffer, ...]
    outputs: frozenset[Buffer]
    body: Stmt
    temporaries: tuple[Buffer, ...] = ()
    constants: Mapping[Buffer, NDArray[Any]] = field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    notes: Notes | None = None

    def __str__(self) -> str:
        from tensmith.loops.printer import format_function  # noqa: PLC0415 (it imports this file)

        return format_function(self)

    @property
    def provided(self) -> frozenset[Buffer]:
        """The outputs that it allocates itself."""
        return frozenset(x.buffer for x in parts_of(self.body) if isinstance(x, Provide))


NOTHING = Block(())


def block(statements: Iterable[Stmt]) -> Stmt:
    flat = tuple(part for statement in statements for part in parts_of(statement))
    return flat[0] if len(flat) == 1 else Block(flat) if flat else NOTHING


def parts_of(statement: Stmt) -> tuple[Stmt, ...]:
    return statement.statements if isinstance(statement, Block) else (statement,)


def when(condition: Expr, body: Stmt) -> Stmt:
    if condition is FALSE or body is NOTHING:
        return NOTHING
    return body if condition is TRUE else If(condition, body)


def loop(var: Var, body: Stmt, kind: LoopKind = "serial") -> Stmt:
    if var.extent.high <= 0 or body is NOTHING:
        return NOTHING
    return substitute_in(body, {var: ZERO}) if var.extent is ONE else For(var, body, kind)


def walk(statement: Stmt) -> Iterator[Stmt]:
    """Each statement, before those inside it. Callees are not entered."""
    stack = [statement]
    while stack:
        current = stack.pop()
        yield current
        if isinstance(current, Block):
            stack.extend(reversed(current.statements))
        elif isinstance(current, For | If | Allocate | While):
            stack.append(current.body)


def depth_of(statement: Stmt) -> int:
    """How many statements lie one inside another, at most."""
    match statement:
        case Block(statements):
            return 1 + max(map(depth_of, statements), default=0)
        case For(_, body) | If(_, body) | Allocate(_, body) | While(_, _, body):
            return 1 + depth_of(body)
    return 1


def expressions_in(statement: Stmt) -> Iterator[Expr]:
    for part in walk(statement):
        match part:
            case Store(_, indices, value, predicate):
                yield from (*indices, value, predicate)
            case For(var):
                yield var.extent
            case While(var, condition):
                yield from (var.extent, condition)
            case If(expr) | Prefetch(_, expr) | Bind(_, expr) | View(_, _, expr):
                yield expr
            case Check(requirement):
                yield requirement.condition


def buffers_written(statement: Stmt) -> set[Buffer]:
    written = set()
    for part in walk(statement):
        if isinstance(part, Store | Provide):
            written.add(part.buffer)
        elif isinstance(part, View):
            written |= {part.buffer, part.base}
        elif isinstance(part, Call):
            pairs = zip(part.callee.params, part.arguments, strict=True)
            written |= {argument for param, argument in pairs if param in part.callee.outputs}
    return written


def free_buffers(statement: Stmt) -> list[Buffer]:
    """The buffers that a statement uses and does not allocate, oldest first."""
    used = {buffer for expr in expressions_in(statement) for buffer in expr.buffers}
    for part in walk(statement):
        if isinstance(part, Store | Prefetch | Provide):
            used.add(part.buffer)
        elif isinstance(part, View):
            used |= {part.buffer, part.base}
        elif isinstance(part, Call):
            used.update(part.arguments)
    used -= {part.buffer for part in walk(statement) if isinstance(part, Allocate)}
    return sorted(used, key=lambda buffer: buffer.serial)


def free_symbols(statement: Stmt) -> list[Symbol]:
    """The sizes and outer loop variables that a statement needs, in a fixed order."""
    parts = list(walk(statement))
    buffers = free_buffers(statement) + [p.buffer for p in parts if isinstance(p, Allocate)]
    exprs = [*expressions_in(statement), *(dim for buffer in buffers for dim in buffer.dims)]
    used: set[Symbol] = {s for expr in exprs for s in expr.variables if isinstance(s, Dim | Var)}
    for callee in {part.callee for part in parts if isinstance(part, Call)}:
        used.update(free_symbols(callee.body))
    used -= {part.var for part in parts if isinstance(part, For | While)}
    used -= {part.size for part in parts if isinstance(part, Bind)}
    return sorted(used, key=lambda symbol: symbol.order)


def map_children(statement: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    match statement:
        case Block(statements):
            # Outside `block`, whose frames would count towards Python's limit on recursion.
            return block(list(map(change, statements)))
        case For(var, body, kind):
            return loop(var, change(body), kind)
        case If(condition, body):
            return when(condition, change(body))
        case Allocate(buffer, body):
            return Allocate(buffer, change(body))
        case While(var, condition, body):
            return While(var, condition, change(body))
    return statement


def map_expressions(statement: Stmt, change: Rewriter) -> Stmt:
    match statement:
        case Store(buffer, indices, value, predicate):
            if (predicate := change(predicate)) is FALSE:
                return NOTHING
            return Store(buffer, tuple(map(change, indices)), change(value), predicate)
        case Prefetch(_, position):
            return replace(statement, position=change(position))
        case Bind(size, value):
            return Bind(size, change(value))
        case View(buffer, base, offset):
            return View(buffer, base, change(offset))
        case Check(requirement):
            return Check(replace(requirement, condition=change(requirement.condition)))
        case While(var, condition, body):
            if (extent := change(var.extent)) is not var.extent:
                fresh = Var(var.name, extent)
                rename = substituter({var: fresh})
                var, condition, body = fresh, rename(condition), map_expressions(body, rename)
            return While(var, change(condition), map_expressions(body, change))
        case If(condition, body):
            return when(change(condition), map_expressions(body, change))
        case For(var, body, kind) if (extent := change(var.extent)) is not var.extent:
            # A variable carries its range, so a new extent needs a new variable.
            fresh = Var(var.name, extent)
            return loop(fresh, map_expressions(substitute_in(body, {var: fresh}), change), kind)
    return map_children(statement, partial(map_expressions, change=change))


def substitute_in(statement: Stmt, values: Mapping[Node, Expr]) -> Stmt:
    return map_expressions(statement, substituter(values))


def replace_buffers(statement: Stmt, buffers: Mapping[Buffer, Buffer]) -> Stmt:
    """For a kernel's statements, which make no calls and take no views."""

    def move(part: Stmt) -> Stmt:
        if isinstance(part, Store | Prefetch | Allocate):
            part = replace(part, buffer=buffers.get(part.buffer, part.buffer))
        return map_children(part, move)

    return map_expressions(move(statement), redirector(buffers))
