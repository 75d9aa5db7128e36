"""Assembles the host function, which owns every intermediate and calls the kernels in order."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from tensmith import ir
from tensmith.errors import UnsupportedError
from tensmith.graph import ops
from tensmith.graph.dialect import Graph, TensorOp
from tensmith.graph.fusion import Group, constant_values, fuse, must_be_row_major
from tensmith.graph.interfaces import Constrains, InMemory
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.expr import Buffer
from tensmith.loops.stmt import Call, Function, Requirement, Stmt, block
from tensmith.program.kernel import Kernel, Layout, Operand, compile_group, structure_of
from tensmith.target import Target


def lower_graph(graph: Graph, target: Target) -> Function:
    """Adds to the graph the copies that its outputs need."""
    _refuse_other_operations(graph)
    _give_each_output_a_producer(graph)
    host = _Host(graph, target)
    for group in fuse(graph):
        host.call(group)
    outputs = [host.buffers[value] for value in graph.outputs]
    return Function(
        graph.symbol,
        (*(host.buffers[value] for value in graph.body.arguments), *outputs),
        frozenset(outputs),
        block(host.calls),
        tuple(host.temporaries),
        host.constants,
        host.requirements(),
    )


def _refuse_other_operations(graph: Graph) -> None:
    first: dict[str, ir.Location] = {}
    for operation in graph.body:
        if not isinstance(operation, TensorOp | InMemory | Constrains | ir.Terminator):
            first.setdefault(operation.name, operation.location)
    if first:
        lines = "".join(f"\n  {name} (first at {place})" for name, place in first.items())
        raise UnsupportedError(f"these have no tensor expression, and no rewrite took them:{lines}")


def _give_each_output_a_producer(graph: Graph) -> None:
    """An input, a constant or a repeated output has to be copied into the caller's array."""
    terminator = graph.body.last
    assert terminator is not None
    builder = ir.Builder(graph.body, before=terminator)
    taken: set[ir.Value] = set()
    for number, value in enumerate(list(graph.outputs)):
        if not isinstance(value.owner, TensorOp) or value in taken:
            copy = builder.create(ops.Reshape, value, shape=shape_of(value))
            terminator.set_operand(number, copy.result)
        taken.add(value)


class _Host:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.target = target
        self.calls: list[Stmt] = []
        self.temporaries: list[Buffer] = []
        self.constants: dict[Buffer, NDArray[Any]] = {}
        self.buffers: dict[ir.Value, Buffer] = {}
        self._layouts: dict[ir.Value, Layout] = {}
        self._kernels: dict[object, Kernel] = {}
        self._known = constant_values(graph)
        self._required = [
            need for op in graph.body if isinstance(op, Constrains) for need in op.requirements()
        ]
        names = (*graph.input_names, *graph.output_names)
        for name, value in zip(names, (*graph.body.arguments, *graph.outputs), strict=True):
            self.buffers[value] = Buffer(name, shape_of(value), dtype_of(value))
        for operation in graph.body:
            if isinstance(operation, InMemory):
                (value,) = operation.results
                self.buffers[value] = Buffer("constant", shape_of(value), dtype_of(value))
                self.constants[self.buffers[value]] = operation.array

    def call(self, group: Group) -> None:
        result = group.result
        operands = tuple(
            Operand(self._layouts.get(x, tuple(range(len(shape_of(x))))), x in self._known)
            for x in group.inputs
        )
        is_output = result in self.buffers
        free_layout = not is_output and not must_be_row_major(result)
        key = (structure_of(group), operands, free_layout)
        kernel = self._kernels.get(key)
        if kernel is None:
            kernel = compile_group(group, operands, self.target, free_layout=free_layout)
            self._required += kernel.requirements
            if kernel.is_shareable:
                self._kernels[key] = kernel

        if not is_output:
            self.buffers[result] = self._temporary(kernel.whole.params[-1])
            self._layouts[result] = kernel.result_layout
        given = [self.buffers[value] for value in (*group.inputs, result)]
        actual = dict(zip(kernel.whole.params, given, strict=True))
        actual.update({buffer: self._temporary(buffer) for buffer in kernel.whole.temporaries})
        actual.update({buffer: buffer for buffer in kernel.whole.constants})
        self.constants.update(kernel.whole.constants)
        self.calls += [Call(step, tuple(actual[p] for p in step.params)) for step in kernel.steps]

    def requirements(self) -> tuple[Requirement, ...]:
        """The graph's own come first, because they are in the user's terms."""
        first: dict[object, Requirement] = {}
        for requirement in self._required:
            first.setdefault(requirement.condition, requirement)
        return tuple(first.values())

    def _temporary(self, like: Buffer) -> Buffer:
        self.temporaries.append(Buffer(f"t{len(self.temporaries)}", like.dims, like.dtype))
        return self.temporaries[-1]
