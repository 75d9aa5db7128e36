"""Assembles the host function, which owns every intermediate and calls the kernels in order."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.algorithms.precision import Precision
from tensmith.errors import UnsupportedError
from tensmith.graph.dialect import Graph, TensorOp
from tensmith.graph.fusion import Group, constant_values, fuse, must_be_row_major
from tensmith.graph.interfaces import Constrains, InMemory, InPlace
from tensmith.graph.ops.control import Control
from tensmith.graph.ops.sources import Elements, Existing
from tensmith.graph.types import TensorType, dtype_of, shape_of, type_of
from tensmith.loops.expr import TRUE, ZERO, Buffer, Dim, Expr
from tensmith.loops.stmt import (
    Bind,
    Call,
    Check,
    Function,
    Growable,
    Provide,
    Requirement,
    Site,
    Stmt,
    View,
    block,
)
from tensmith.program import control
from tensmith.program.kernel import (
    Kernel,
    Layout,
    Operand,
    compile_copy,
    compile_group,
    sources_of,
    structure_of,
)
from tensmith.program.rounding import round_activations
from tensmith.program.scales import numbers_in, with_scales_as_inputs
from tensmith.target import Target
from tensmith.te.intrinsics import dot_bf16

# Makes the buffer that a value of this type is to be written to, in row-major order.
Sink = Callable[[TensorType], Buffer]


def lower_graph(graph: Graph, target: Target, precision: Precision = "float32") -> Function:
    _refuse_other_operations(graph)
    if precision == "bfloat16" and dot_bf16.is_fast_on(target):
        graph = round_activations(graph)
    host = Host(graph, target, precision)
    named = zip(graph.output_names, graph.outputs, strict=True)
    outputs = [Buffer(name, shape_of(value), dtype_of(value)) for name, value in named]
    host.run(graph.body, [partial(host.output, buffer) for buffer in outputs])
    return Function(
        graph.symbol,
        (*(host.buffers[value] for value in graph.body.arguments), *outputs),
        frozenset(outputs),
        block(host.statements),
        tuple(host.temporaries),
        host.constants,
        tuple(host.at_entry),
    )


def _refuse_other_operations(graph: Graph) -> None:
    first: dict[str, ir.Location] = {}
    for operation in list(graph.walk())[1:]:
        known = (TensorOp, InMemory, Constrains, ir.Terminator, Control, Existing)
        if not isinstance(operation, known):
            first.setdefault(operation.name, operation.location)
    if first:
        lines = "".join(f"\n  {name} (first at {place})" for name, place in first.items())
        raise UnsupportedError(f"these have no tensor expression, and no rewrite took them:{lines}")


class Host:
    def __init__(self, graph: Graph, target: Target, precision: Precision) -> None:
        self.target = target
        self.precision = precision
        self.statements: list[Stmt] = []
        self.temporaries: list[Buffer] = []
        self.constants: dict[Buffer, NDArray[Any]] = {}
        self.at_entry: list[Requirement] = []
        inputs = zip(graph.input_names, graph.body.arguments, strict=True)
        self.buffers = {x: Buffer(name, shape_of(x), dtype_of(x)) for name, x in inputs}
        groups = with_scales_as_inputs(fuse(graph))
        self._groups: dict[object, Group] = {x.result.owner: x for x in groups}
        self._known = constant_values(graph)
        self._sinks: dict[ir.Value, Sink] = {}
        self._layouts: dict[ir.Value, Layout] = {}
        self._kernels: dict[object, Kernel] = {}
        self._last_readers: dict[ir.Block, dict[ir.Value, ir.Operation]] = {}
        # The sizes that come from data, and the conditions that are known to hold by now.
        self._late: set[Dim] = set()
        self._checked: ChainMap[Expr, None] = ChainMap({TRUE: None})
        self._open_branches = 0
        self._sites = itertools.count()

    def run(self, body: ir.Block, sinks: Sequence[Sink]) -> list[Buffer]:
        """Adds a block's work, and writes each value that it ends with to its sink."""
        assert body.last is not None
        ends = list(zip(body.last.operands, sinks, strict=True))
        direct = [self._direct(value, sink, body) for value, sink in ends]
        for operation in body:
            if isinstance(operation, InPlace) and len(operation.operands[0].uses) == 1:
                self._direct(operation.operands[0], partial(self._result, operation.result), body)
        for operation in body:
            self._lower(operation)
        return [
            self.buffers[value]
            if is_there
            else self.copy(self.buffers[value], sink(type_of(value)))
            for (value, sink), is_there in zip(ends, direct, strict=True)
        ]

    def nested(self, build: Callable[[], object], *, is_branch: bool = False) -> Stmt:
        """The statements that `build` adds, which may not run."""
        outer, self.statements, self._checked = self.statements, [], self._checked.new_child()
        self._open_branches += is_branch
        build()
        self._open_branches -= is_branch
        inner, self.statements, self._checked = self.statements, outer, self._checked.parents
        return block(inner)

    def kernel_of(self, operation: ir.Operation) -> Sequence[ir.Operation]:
        """The operations that run at this one's place in its block."""
        if not isinstance(operation, TensorOp):
            return [operation]
        return self._groups[operation].operations if operation in self._groups else []

    def last_readers(self, body: ir.Block) -> Mapping[ir.Value, ir.Operation]:
        """For each value that a block reads, the last of its operations in which that happens."""
        if body not in self._last_readers:
            self._last_readers[body] = {
                value: outer
                for outer in body
                for inner in outer.walk()
                for each in self.kernel_of(inner)
                for value in each.operands
            }
        return self._last_readers[body]

    def bind(self, size: Dim, value: Expr) -> None:
        self._late.add(size)
        self.statements.append(Bind(size, value))

    def require(self, requirements: Iterable[Requirement]) -> None:
        """Of those with one condition the first is kept: the graph's, in the user's terms."""
        for each in requirements:
            if each.condition not in self._checked:
                self._checked[each.condition] = None
                if len(self._checked.maps) == 1 and not self._is_late([each.condition]):
                    self.at_entry.append(each)
                else:
                    self.statements.append(Check(each))

    def output(self, buffer: Buffer, _: TensorType) -> Buffer:
        if self._is_late(buffer.dims):
            self.statements.append(Provide(buffer))
        return buffer

    def temporary(self, type: TensorType) -> Buffer:
        # A branch may be there to keep large inputs from a method that needs too much memory.
        may_be_large = self._open_branches and any(size.variables for size in type.shape)
        if may_be_large or self._is_late(type.shape):
            return self.view(Growable("late", type.dtype), ZERO, type)
        self.temporaries.append(Buffer(f"t{len(self.temporaries)}", type.shape, type.dtype))
        return self.temporaries[-1]

    def view(self, base: Buffer, offset: Expr, type: TensorType) -> Buffer:
        buffer = Buffer(f"{base.name}_view", type.shape, type.dtype)
        self.statements.append(View(buffer, base, offset))
        return buffer

    def copy(self, source: Buffer, target: Buffer) -> Buffer:
        if source is target:
            return target
        key = (source.dims, source.dtype)
        if key not in self._kernels:
            self._kernels[key] = compile_copy(source, self.target)
        self._call(self._kernels[key], [source, target])
        return target

    def _is_late(self, sizes: Iterable[Expr]) -> bool:
        return any(not self._late.isdisjoint(size.variables) for size in sizes)

    def _direct(self, value: ir.Value, sink: Sink, body: ir.Block) -> bool:
        """Has the kernel that makes `value` write to `sink`, if one in this block is free to."""
        group = self._groups.get(value.owner)
        if group is None or group.operations[-1].parent is not body or value in self._sinks:
            return False
        self._sinks[value] = sink
        return True

    def _result(self, value: ir.Value, stored: TensorType) -> Buffer:
        if value not in self.buffers:
            self.buffers[value] = self._sinks.get(value, self.temporary)(stored)
        return self.buffers[value]

    def _lower(self, operation: ir.Operation) -> None:
        match operation:
            case TensorOp() if operation in self._groups:
                self._compute(self._groups[operation])
            case InMemory():
                (value,) = operation.results
                self.buffers[value] = self._constant(value, operation.array)
            case Existing():
                (user,) = operation.result.users
                self.buffers[operation.result] = self._result(user.result, type_of(user.result))
            case Constrains():
                self.require(operation.requirements())
            case Control():
                control.lower(self, operation)

    def _constant(self, value: ir.Value, array: NDArray[Any]) -> Buffer:
        buffer = Buffer("constant", shape_of(value), dtype_of(value))
        self.constants[buffer] = array
        return buffer

    def _input(self, value: ir.Value) -> Buffer:
        is_outside = value.producer(Elements) and value.owner not in self._groups
        return self._constant(value, numbers_in(value)) if is_outside else self.buffers[value]

    def _compute(self, group: Group) -> None:
        result, root = group.result, group.operations[-1]
        operands = tuple(
            Operand(self._layouts.get(x, tuple(range(len(shape_of(x))))), x in self._known)
            for x in group.inputs
        )
        free_layout = result not in self._sinks and not must_be_row_major(result)
        key = (structure_of(group), operands, free_layout)
        kernel = self._kernels.get(key)
        if kernel is None:
            kernel = compile_group(
                group, operands, self.target, self.precision, free_layout=free_layout
            )
            if kernel.is_shareable:
                self._kernels[key] = kernel
        self.require(kernel.requirements)
        stored = kernel.whole.params[-1]
        target = self._result(result, TensorType(stored.dims, stored.dtype))
        self._layouts[result] = kernel.result_layout
        if isinstance(root, InPlace):
            self.copy(self.buffers[root.operands[0]], target)
        self._call(kernel, [*map(self._input, group.inputs), target], group)

    def _call(self, kernel: Kernel, given: Sequence[Buffer], group: Group | None = None) -> None:
        whole = kernel.whole
        actual = dict(zip(whole.params, given, strict=True))
        actual.update({x: self.temporary(TensorType(x.dims, x.dtype)) for x in whole.temporaries})
        actual.update({buffer: buffer for buffer in whole.constants})
        self.constants.update(whole.constants)
        site = Site(next(self._sites), sources_of(group, self._known) if group else ())
        self.statements += [Call(x, tuple(actual[p] for p in x.params), site) for x in kernel.steps]
