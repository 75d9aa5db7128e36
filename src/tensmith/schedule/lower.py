"""Turns a schedule into a function, placing each stage's nest where the schedule says."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from tensmith.errors import ArgumentError, ScheduleError
from tensmith.loops.bounds import lower_bound, upper_bound
from tensmith.loops.build import load
from tensmith.loops.expr import ZERO, Buffer, Expr, Load
from tensmith.loops.index import maximum, minimum
from tensmith.loops.polynomial import as_index, sub
from tensmith.loops.stmt import (
    Allocate,
    For,
    Function,
    Stmt,
    block,
    expressions_in,
    free_buffers,
    map_expressions,
    walk,
)
from tensmith.loops.walk import load_rewriter, loads_of
from tensmith.schedule.axes import Axis
from tensmith.schedule.nest import Nest, Region
from tensmith.schedule.stage import Schedule, Stage
from tensmith.te.tensor import Computed, Constant, Placeholder, Tensor

_LARGEST_FIXED_DIM = 256


def lower(schedule: Schedule, arguments: Sequence[Tensor], name: str = "kernel") -> Function:
    """The loops for a schedule. Placeholders are inputs, and computed tensors are outputs."""
    for tensor in arguments:
        if isinstance(tensor, Computed) and schedule[tensor].layout != tuple(range(tensor.ndim)):
            raise ScheduleError(f"stage {tensor.name}: an argument keeps the caller's layout")
    return lower_with_layouts(schedule, arguments, name)


def lower_with_layouts(schedule: Schedule, arguments: Sequence[Tensor], name: str) -> Function:
    """As `lower`, but each output parameter has the layout that its stage chose."""
    _check_arguments(schedule, arguments)
    lowering = _Lowering(schedule)
    statements = []
    buffers: list[Buffer] = []
    for tensor, buffer in lowering.buffers.items():
        region = Region(buffer, (ZERO,) * tensor.ndim, tensor.dims)
        copies, nest = lowering.nest(schedule[tensor], region)
        buffers += [*copies, buffer]
        statements.append(nest)
    body = block(statements)
    for stray in free_buffers(body):
        if isinstance(stray, Computed) and (attachment := schedule[stray].attachment):
            where = f"axis {attachment[1]} of {attachment[0].name}"
            raise ScheduleError(
                f"stage {stray.name}: it is computed at {where}, but read outside it"
            )
    params = tuple(lowering.buffers.get(tensor, tensor) for tensor in arguments)
    computed = [tensor for tensor in schedule.tensors if isinstance(tensor, Computed)]
    return Function(
        name,
        params,
        frozenset(lowering.buffers[t] for t in arguments if isinstance(t, Computed)),
        body,
        tuple(buffer for buffer in buffers if buffer not in params),
        {tensor: tensor.data for tensor in schedule.tensors if isinstance(tensor, Constant)},
        tuple(dict.fromkeys(need for tensor in computed for need in tensor.requirements)),
    )


def _check_arguments(schedule: Schedule, arguments: Sequence[Tensor]) -> None:
    for position, tensor in enumerate(arguments):
        if not isinstance(tensor, Placeholder | Computed):
            raise ArgumentError(
                f"an argument is a placeholder or a computed tensor, got {tensor!r}"
            )
        if tensor in arguments[:position]:
            raise ArgumentError(f"{tensor.name} is among the arguments twice")
        if isinstance(tensor, Computed) and schedule[tensor].attachment:
            raise ScheduleError(f"stage {tensor.name}: an argument is computed whole, at root")
    for tensor in schedule.tensors:
        if isinstance(tensor, Placeholder) and tensor not in arguments:
            raise ArgumentError(f"the placeholder {tensor.name} is read, but is not an argument")


class _Lowering:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.buffers: dict[Tensor, Buffer] = {}
        self.attached: dict[tuple[Tensor, Axis], list[Stage]] = defaultdict(list)
        for tensor, stage in schedule.stages.items():
            if stage.attachment:
                self.attached[stage.attachment].append(stage)
            else:
                self.buffers[tensor] = _buffer_for(stage, tensor.dims)
        self.resolve = load_rewriter(self.buffers, self._read_whole)

    def _read_whole(self, read: Load) -> Expr:
        assert isinstance(read.buffer, Tensor)
        indices = [read.indices[axis] for axis in self.schedule[read.buffer].layout]
        return load(self.buffers[read.buffer], indices, read.predicate)

    def nest(self, stage: Stage, region: Region) -> tuple[list[Buffer], Stmt]:
        def attach(axis: Axis, body: Stmt) -> Stmt:
            # Consumers go in first, because what they read decides what their producers compute.
            for producer in reversed(self.attached[stage.tensor, axis]):
                body = self._produce_for(producer, body)
            return body

        return Nest(stage, region, self.resolve, attach).build()

    def _produce_for(self, stage: Stage, consumers: Stmt) -> Stmt:
        tensor = stage.tensor
        exprs = dict.fromkeys(expressions_in(consumers))
        reads = list(dict.fromkeys(read for expr in exprs for read in loads_of(expr, tensor)))
        if not reads:
            return consumers
        varies = {part.var for part in walk(consumers) if isinstance(part, For)}.__contains__
        origin, extents, dims = [], [], []
        for axis, size in enumerate(tensor.dims):
            low = reduce(minimum, (lower_bound(read.indices[axis], varies) for read in reads))
            high = reduce(maximum, (upper_bound(read.indices[axis], varies) for read in reads))
            origin.append(maximum(low, 0))
            extents.append(sub(minimum(high, sub(size, 1)), origin[-1], 1))
            # A constant bound is kept even if the size may be smaller: it gives constant strides.
            most = upper_bound(extents[-1])
            dims.append(
                as_index(most.high) if most.high <= _LARGEST_FIXED_DIM else minimum(most, size)
            )
        buffer = _buffer_for(stage, dims)

        def read_part(read: Load) -> Expr:
            indices = [sub(read.indices[axis], origin[axis]) for axis in stage.layout]
            return load(buffer, indices, read.predicate)

        copies, nest = self.nest(stage, Region(buffer, tuple(origin), tuple(extents)))
        for copy in copies:
            nest = Allocate(copy, nest)
        consumers = map_expressions(consumers, load_rewriter({tensor}, read_part))
        return Allocate(buffer, block((nest, consumers)))


def _buffer_for(stage: Stage, dims: Sequence[Expr]) -> Buffer:
    stored = tuple(dims[axis] for axis in stage.layout)
    return Buffer(
        stage.tensor.name, stored, stage.tensor.dtype, "shared" if stage.attachment else "global"
    )
