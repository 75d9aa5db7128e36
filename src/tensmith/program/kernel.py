"""Compiles one fused group to loops, by way of tensor expressions and an automatic schedule."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from tensmith import ir
from tensmith.algorithms.precision import Precision, at_precision
from tensmith.algorithms.reciprocal import multiply_by_reciprocals
from tensmith.algorithms.softmax import normalize_products
from tensmith.autoschedule.variants import lower_automatically
from tensmith.errors import Error
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.fusion import Group
from tensmith.graph.ops import Transform
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.build import checked_index, load
from tensmith.loops.expr import Buffer, CheckedIndex, Expr
from tensmith.loops.stmt import Function, Requirement, buffers_written, free_buffers, parts_of
from tensmith.loops.walk import rewriter
from tensmith.target import Target
from tensmith.te.tensor import Computed, Placeholder, Tensor, Weight, define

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
    requirements: tuple[Requirement, ...]
    # False if it checks indices from data, because its errors then name this group's nodes.
    is_shareable: bool


def structure_of(group: Group) -> object:
    """Equal for groups that compute the same thing from their inputs, whatever their names."""
    values = [*group.inputs, *(operation.result for operation in group.operations)]
    numbers = {value: number for number, value in enumerate(values)}
    operations = tuple(
        (type(op), op.attribute_key, tuple(numbers[value] for value in op.operands))
        for op in group.operations
    )
    return tuple(value.type for value in group.inputs), operations


def sources_of(group: Group, known: Set[ir.Value]) -> tuple[tuple[str, str], ...]:
    """Its operators and their places. A constant is left out, since many places may share it."""
    constant: set[ir.Value] = set()
    for operation in group.operations[:-1]:
        viewed = operation.operands[:1] if operation.fusion is Fusion.VIEW else ()
        if operation.result in known or not constant.isdisjoint(viewed) or known & {*viewed}:
            constant.add(operation.result)
    return tuple((x.label, str(x.location)) for x in group.operations if x.result not in constant)


def compile_group(
    group: Group,
    operands: Sequence[Operand],
    target: Target,
    precision: Precision,
    *,
    free_layout: bool,
) -> Kernel:
    root = group.operations[-1]
    if root.fusion is Fusion.OPAQUE:
        inputs = {x: Buffer("input", shape_of(x), dtype_of(x)) for x in group.inputs}
        output = Buffer(root.label, root.type.shape, root.type.dtype)
        body = root.statement(output, *(inputs[operand] for operand in root.operands))
        whole = Function(root.label, (*inputs.values(), output), frozenset([output]), body)
        return Kernel(whole, (whole,), tuple(range(len(output.dims))), (), is_shareable=True)

    placeholders = []
    tensors: dict[ir.Value, Tensor] = {}
    for number, (value, operand) in enumerate(zip(group.inputs, operands, strict=True)):
        stored, tensors[value] = _input(f"input{number}", value, operand)
        placeholders.append(stored)
    requirements: list[Requirement] = []
    is_shareable = True
    for number, operation in enumerate(group.operations):
        sources = [tensors[operand] for operand in operation.operands]
        tensor, checks_data = _tensor(f"{operation.label}{number}", operation, sources)
        tensors[operation.result] = tensor
        is_shareable &= not checks_data
        place = operation.location
        requirements += [replace(x, message=f"{place}: {x.message}") for x in tensor.requirements]
    result = tensors[group.result]
    is_model = not any(operation.is_as_written for operation in group.operations)
    if is_model:
        (result,) = multiply_by_reciprocals([result])
    (result,) = normalize_products([result], may_flush=is_model)
    is_exact = any(isinstance(operation, Transform) for operation in group.operations)
    (result,) = at_precision([result], "float32" if is_exact else precision, target)

    working = [op for op in group.operations if op.fusion is not Fusion.VIEW] or group.operations
    name = "_".join(dict.fromkeys(op.label for op in working))
    whole, schedule = lower_automatically(
        [*placeholders, result], target, name, free_layouts=free_layout
    )
    requirements += whole.requirements
    layout = schedule[result].layout.order
    return Kernel(whole, _steps(whole), layout, tuple(requirements), is_shareable)


def compile_copy(like: Buffer, target: Target) -> Kernel:
    source = Placeholder("source", like.dims, like.dtype)
    copy = define("copy", like.dims, lambda index: load(source, index))
    whole, _ = lower_automatically([source, copy], target, "copy")
    return Kernel(whole, _steps(whole), tuple(range(len(like.dims))), (), is_shareable=True)


def _steps(whole: Function) -> tuple[Function, ...]:
    blank = Function(whole.name, (), frozenset(), whole.body, notes=whole.notes)
    return tuple(
        replace(blank, params=(*free_buffers(x),), outputs=frozenset(buffers_written(x)), body=x)
        for x in parts_of(whole.body)
    )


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


def _tensor(name: str, operation: TensorOp, sources: Sequence[Tensor]) -> tuple[Computed, bool]:
    """The operator's result, and whether it checks indices that come from data."""
    checks: list[Expr] = []

    def locate(node: Expr) -> Expr:
        if not isinstance(node, CheckedIndex):
            return node
        checks.append(node)
        subject = f"{node.subject} (in {operation.location})"
        return checked_index(*node.args, wraps=node.wraps, subject=subject)

    try:
        tensor = operation.define(name, *sources)
    except Error as error:
        raise ir.located(error, operation.location) from error
    tensor.body = rewriter(locate, lambda node: node.can_fail)(tensor.body)
    return tensor, bool(checks)
