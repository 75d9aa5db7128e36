"""The host's statements for branches, loops and sizes that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

from tensmith import ir
from tensmith.dtypes import INT64
from tensmith.errors import ArgumentError
from tensmith.graph import ops
from tensmith.graph.ops.control import LARGEST_SIZE, Control
from tensmith.graph.types import TensorType, shape_of, type_of
from tensmith.loops import operators
from tensmith.loops.build import all_of, apply, cast, const, less, load, select
from tensmith.loops.expr import FALSE, ONE, TRUE, ZERO, Buffer, Dim, Expr, Var
from tensmith.loops.index import maximum, mod, round_up
from tensmith.loops.math import terms
from tensmith.loops.polynomial import add, mul, product
from tensmith.loops.stmt import Growable, Requirement, Store, While, when
from tensmith.program.updates import carried_versions
from tensmith.target import CACHE_LINE

if TYPE_CHECKING:
    from tensmith.program.host import Host

_COUNTER = TensorType((), INT64)


def lower(host: Host, operation: Control) -> None:
    match operation:
        case ops.ReadSizes():
            given = terms.Term(load(host.buffers[operation.operands[0]], ()))
            above, below = operation.defines
            host.bind(above, terms.clamp(given, 0, LARGEST_SIZE).expr)
            host.bind(below, (-terms.clamp(given, -LARGEST_SIZE, 0)).expr)
        case ops.NameSize():
            host.bind(operation.defines[0], maximum(operation.value, 0))
        case ops.Branch():
            _branch(host, operation)
        case ops.Loop():
            _loop(host, operation)


class _Mailbox:
    """Hands a tensor to a later block. The sizes that only the writer knows go with it."""

    def __init__(self, host: Host, type: TensorType, defined: Sequence[Dim]) -> None:
        self.host = host
        open_axes = [axis for axis, size in enumerate(type.shape) if size in defined]
        self.cells = {axis: host.temporary(_COUNTER) for axis in open_axes}
        self.memory = Growable("passed", type.dtype) if open_axes else host.temporary(type)

    def sink(self, type: TensorType) -> Buffer:
        self.post(type.shape)
        return self.host.view(self.memory, ZERO, type)

    def post(self, shape: Sequence[Expr]) -> None:
        for axis, cell in self.cells.items():
            self.host.statements.append(Store(cell, (), cast(maximum(shape[axis], 0), INT64)))

    def deliver(self, value: ir.Value) -> None:
        for axis, cell in self.cells.items():
            size = shape_of(value)[axis]
            assert isinstance(size, Dim)
            self.host.bind(size, load(cell, ()))
        self.host.buffers[value] = self.host.view(self.memory, ZERO, type_of(value))


def _branch(host: Host, branch: ops.Branch) -> None:
    boxes = [
        _Updated(host, [x]) if x in host.buffers else _Mailbox(host, type_of(x), branch.defines)
        for x in branch.results
    ]
    condition = load(host.buffers[branch.operands[0]], ())
    for test, side in zip((condition, apply(operators.NOT, condition)), branch.blocks, strict=True):
        body = host.nested(partial(host.run, side, [box.sink for box in boxes]), is_branch=True)
        host.statements.append(when(test, body))
    for box, result in zip(boxes, branch.results, strict=True):
        box.deliver(result)


class _Alternating:
    """A carried value of fixed size. Each step reads one half of a pair and writes the other."""

    def __init__(self, host: Host, type: TensorType, step: Var) -> None:
        self.host, self.step = host, step
        self.stride = round_up(product(type.shape), CACHE_LINE // type.dtype.bytes)
        self.pair = host.temporary(TensorType((mul(self.stride, 2),), type.dtype))

    def offset(self, step: Expr) -> Expr:
        return mul(mod(step, 2), self.stride)

    def start(self, first: Buffer) -> None:
        self.host.copy(first, self.host.view(self.pair, ZERO, _type_of(first)))

    def deliver(self, value: ir.Value, step: Expr) -> None:
        self.host.buffers[value] = self.host.view(self.pair, self.offset(step), type_of(value))

    def sink(self, type: TensorType) -> Buffer:
        return self.host.view(self.pair, self.offset(add(self.step, 1)), type)

    def finish(self, written: Buffer) -> None:
        """It is in its place already."""


class _Updated:
    """A carried value that each step only updates, and so that needs no second copy."""

    def __init__(self, host: Host, versions: Sequence[ir.Value]) -> None:
        # An outer loop may have given all these its own buffer.
        self.host = host
        self.buffer = host.buffers.get(versions[0]) or host.temporary(type_of(versions[0]))
        host.buffers.update(dict.fromkeys(versions, self.buffer))

    def start(self, first: Buffer) -> None:
        self.host.copy(first, self.buffer)

    def deliver(self, value: ir.Value, step: Expr = ZERO) -> None:
        self.host.buffers[value] = self.buffer

    def sink(self, type: TensorType) -> Buffer:
        return self.buffer

    def finish(self, written: Buffer) -> None:
        """It is in its place already."""


class _Resizing:
    """A carried value whose size changes. The next one is kept aside until the step has ended."""

    def __init__(self, host: Host, box: _Mailbox) -> None:
        self.host, self.box, self.sink = host, box, host.temporary

    def start(self, first: Buffer) -> None:
        self.host.copy(first, self.box.sink(_type_of(first)))

    def deliver(self, value: ir.Value, step: Expr) -> None:
        self.box.deliver(value)

    finish = start


class _Stack:
    """Each step writes its own row."""

    def __init__(self, host: Host, loop: ops.Loop, result: ir.Value, step: Var) -> None:
        self.host, self.step, self.location = host, step, loop.location
        self.box = _Mailbox(host, type_of(result), loop.defines)
        self.box.post([ZERO] * len(shape_of(result)))

    def sink(self, type: TensorType) -> Buffer:
        shape = (add(self.step, 1), *type.shape)
        kept = all_of(
            apply(operators.EQ, load(cell, ()), cast(shape[axis], INT64))
            for axis, cell in self.box.cells.items()
            if axis
        )
        problem = f"{self.location}: a value that is stacked must keep its shape from step to step"
        holds = apply(operators.OR, less(self.step, 1), kept)
        self.host.require([Requirement(holds, ArgumentError, problem)])
        self.box.post(shape)
        return self.host.view(self.box.memory, mul(self.step, product(type.shape)), type)


def _loop(host: Host, loop: ops.Loop) -> None:
    (body,), count = loop.blocks, len(loop.operands)
    number, *arguments = body.arguments
    step, done = Var("step", _steps_to_take(loop)), host.temporary(_COUNTER)
    carried: list[_Alternating | _Updated | _Resizing] = []
    for n, (first, argument) in enumerate(zip(loop.operands, arguments, strict=True)):
        type = type_of(argument)
        if any(size in loop.defines for size in type.shape):
            carried.append(_Resizing(host, _Mailbox(host, type, loop.defines)))
        elif versions := carried_versions(host, loop, n):
            carried.append(_Updated(host, versions))
        else:
            carried.append(_Alternating(host, type, step))
        carried[-1].start(host.buffers[first])
    stacks = [_Stack(host, loop, result, step) for result in loop.results[count:]]
    host.buffers[number] = done
    host.statements.append(Store(done, (), const(0, INT64)))

    def one_step() -> None:
        for each, argument in zip(carried, arguments, strict=True):
            each.deliver(argument, step)
        written = host.run(body, [*(x.sink for x in carried), *(x.sink for x in stacks)])
        for each, buffer in zip(carried, written, strict=False):
            each.finish(buffer)
        host.statements.append(Store(done, (), cast(add(step, ONE), INT64)))

    proceeds = TRUE
    if loop.conditional:
        flag = carried[0]
        assert isinstance(flag, _Alternating)
        proceeds = load(flag.pair, (flag.offset(step),))
    statement = While(step, proceeds, host.nested(one_step))
    host.statements.append(statement)

    steps = loop.limit
    if loop.conditional:
        host.bind(steps := Dim(f"{done.name}.steps"), load(done, ()))
    for each, result in zip(carried, loop.results, strict=False):
        each.deliver(result, steps)
    for stack, result in zip(stacks, loop.results[count:], strict=True):
        stack.box.deliver(result)


def _steps_to_take(loop: ops.Loop) -> Expr:
    """None, if they would make nothing: an empty tensor can have any number of rows to scan."""
    if loop.conditional or loop.defines:
        return loop.limit
    is_made = (all_of(less(0, size) for size in shape_of(result)) for result in loop.results)
    return select(reduce(partial(apply, operators.OR), is_made, FALSE), loop.limit, ZERO)


def _type_of(buffer: Buffer) -> TensorType:
    return TensorType(buffer.dims, buffer.dtype)
