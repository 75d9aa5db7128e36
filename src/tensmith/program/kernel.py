"""Compiles one fused group to loops, by way of tensor expressions and an automatic schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith import ir
from tensmith.algorithms.reciprocal import multiply_by_reciprocals
from tensmith.autoschedule import auto_schedule
from tensmith.graph.dialect import Fusion, TensorOp, dtype_of, shape_of
from tensmith.graph.fusion import Group
from tensmith.loops.build import load
from tensmith.loops.stmt import Function, buffers_written, free_buffers, parts_of
from tensmith.schedule.lower import lower_with_layouts
from tensmith.target import Target
from tensmith.te.tensor import Placeholder, Tensor, Weight, define

Layout = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """How a kernel will find an input: its axes in the order that memory holds them."""

    layout: Layout
    is_constant: bool


@dataclass(frozen=True)
class Kernel:
    """`whole` takes the group's inputs and then its result. `steps` are its statements as
    functions, so that the host can own their temporaries and run the constant ones early.
    """

    whole: Function
    steps: tuple[Function, ...]
    result_layout: Layout


def structure_of(group: Group) -> object:
    """Equal for groups that compute the same thing from their inputs, whatever their names."""
    values = [*group.inputs, *(operation.result for operation in group.operations)]
    numbers = {value: number for number, value in enumerate(values)}
    operations = tuple(
        (type(op), tuple(op.attributes.items()), tuple(numbers[value] for value in op.operands))
        for op in group.operations
    )
    return tuple(value.type for value in group.inputs), operations


def compile_group(
    group: Group, operands: Sequence[Operand], target: Target, *, free_layout: bool
) -> Kernel:
    placeholders = []
    tensors: dict[ir.Value, Tensor] = {}
    for number, (value, operand) in enumerate(zip(group.inputs, operands, strict=True)):
        stored, tensors[value] = _input(f"input{number}", value, operand)
        placeholders.append(stored)
    for number, operation in enumerate(group.operations):
        sources = [tensors[operand] for operand in operation.operands]
        tensors[operation.result] = _tensor(f"{_label(operation)}{number}", operation, sources)
    (result,) = multiply_by_reciprocals([tensors[group.result]])

    schedule = auto_schedule([result], target, free_layouts=free_layout)
    working = [op for op in group.operations if op.fusion is not Fusion.VIEW] or group.operations
    name = "_".join(dict.fromkeys(map(_label, working)))
    whole = lower_with_layouts(schedule, [*placeholders, result], name)
    steps = tuple(
        Function(name, tuple(free_buffers(step)), frozenset(buffers_written(step)), step)
        for step in parts_of(whole.body)
    )
    return Kernel(whole, steps, schedule[result].layout.order)


def _input(name: str, value: ir.Value, operand: Operand) -> tuple[Tensor, Tensor]:
    """The input as it is stored, and as the graph sees it."""
    shape, layout = shape_of(value), operand.layout
    kind = Weight if operand.is_constant else Placeholder
    stored = kind(name, tuple(shape[axis] for axis in layout), dtype_of(value))
    if list(layout) == sorted(layout):
        return stored, stored
    return stored, define(
        f"{name}_view", shape, lambda i: load(stored, [i[axis] for axis in layout])
    )


def _tensor(name: str, operation: TensorOp, sources: Sequence[Tensor]) -> Tensor:
    return define(
        name, shape_of(operation.result), lambda index: operation.element(index, *sources)
    )


def _label(operation: TensorOp) -> str:
    return str(operation.attributes.get("operator", operation.name.rpartition(".")[2]))
