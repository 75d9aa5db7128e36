"""If, Loop and Scan.

They run in native code. Where that cannot be, because a rank or a sequence's length depends on
the path taken, the path is settled when compiling: for each kind of call, if need be.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import reduce

from tensmith import ir
from tensmith.dtypes import BOOL, INT64
from tensmith.errors import Error, UnsupportedError, VerifyError
from tensmith.frontends.onnx.fields import read_dtype
from tensmith.frontends.onnx.inputs import declared_shape
from tensmith.frontends.onnx.node import Node, axis_in, translates
from tensmith.frontends.onnx.scopes import Subgraph
from tensmith.graph import control
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.decompose.recurrent import position
from tensmith.graph.decompose.terms import Term, stack
from tensmith.graph.types import TensorType, shape_of, type_of
from tensmith.ir import Value
from tensmith.limits import MOST_UNROLLED_STEPS
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import constant_of

Step = tuple[Value | None, Sequence[Value], Sequence[Value]]


@translates("If")
def _if(b: GraphBuilder, node: Node) -> list[Value]:
    then, otherwise = (_graph(node, f"{side}_branch") for side in ("then", "else"))
    if len(then.proto.output) != len(otherwise.proto.output):
        raise VerifyError("its branches must have the same number of outputs")
    condition = b.reshape(node[0], ())
    with contextlib.suppress(Error), node.builder.attempt():
        return control.branch(b, condition, then, otherwise)
    return then() if node.integer(0) else otherwise()


@translates("Loop")
def _loop(b: GraphBuilder, node: Node) -> list[Value]:
    graph, carried = _graph(node, "body"), [node[n] for n in range(2, len(node.inputs))]
    if len(graph.proto.input) < 2 or len(graph.proto.output) <= len(carried):
        raise VerifyError("its body must take a step and a condition, and give a condition")
    # Exporters declare these two as scalars or as vectors of one element.
    step_shape, flag_shape = ([1] * bool(declared_shape(x)) for x in graph.proto.input[:2])

    def body(step: Value, *values: Value) -> Step:
        flag = b.reshape(b.scalar(True, BOOL), flag_shape)
        proceed, *results = graph(b.reshape(step, step_shape), flag, *values)
        return proceed, results[: len(values)], results[len(values) :]

    limit = b.read_size(node[0]) if node.optional(0) else None
    with contextlib.suppress(Error), node.builder.attempt():
        return control.loop(b, limit, node.optional(1), carried, body)

    count = MOST_UNROLLED_STEPS + 1 if limit is None else node.integer(0)
    proceed, rows = node.optional(1), list[Sequence[Value]]()
    while len(rows) < count and (proceed is None or node.builder.numbers(proceed)[0]):
        if len(rows) == MOST_UNROLLED_STEPS:
            raise UnsupportedError(f"over {len(rows)} steps that change a rank or a sequence")
        proceed, following, row = body(b.scalar(len(rows), INT64), *carried)
        carried = list(following)
        rows.append(row)
    stacks = [stack([Term(b, x) for x in column], 0).value for column in zip(*rows, strict=True)]
    return [*carried, *(stacks if rows else _empty_stacks(node, graph, body, carried))]


def _empty_stacks(
    node: Node, graph: Subgraph, body: Callable[..., Step], carried: Sequence[Value]
) -> list[Value]:
    """Their rows have the declared types, or else those that a first step would give."""
    b, declared = node.builder, graph.proto.output[1 + len(carried) :]
    types = [
        TensorType(shape, read_dtype(code))
        for x in declared
        if (code := x.type.tensor_type.elem_type) and (shape := declared_shape(x)) is not None
    ]
    if len(types) < len(declared):
        with b.inside(trial := ir.Block()):
            types = list(map(type_of, body(b.scalar(0, INT64), *carried)[2]))
        for operation in reversed(list(trial)):
            operation.destroy()
    shapes = ([0, *(constant_of(size) or 0 for size in x.shape)] for x in types)
    return [
        b.broadcast(b.scalar(0, x.dtype), shape) for x, shape in zip(types, shapes, strict=True)
    ]


@translates("Scan")
def _scan(b: GraphBuilder, node: Node) -> list[Value]:
    if node.opset >= 9:
        return _scan_once(b, node, node.operands, "scan_input_directions")
    if node.optional(0):
        raise UnsupportedError("Scan with sequence_lens")
    # In opset 8, everything has a batch as its first axis.
    batched = [Term(b, node[number]) for number in range(1, len(node.inputs))]

    def one_of_the_batch(step: Value) -> Step:
        row = b.as_size(b.read_size(step))
        return None, [], _scan_once(b, node, [x.at(0, row).value for x in batched], "directions")

    return control.loop(b, _common_length(b, batched), None, [], one_of_the_batch)


def _scan_once(b: GraphBuilder, node: Node, given: Sequence[Value], backwards: str) -> list[Value]:
    graph, count = _graph(node, "body"), len(given) - node.attributes.get("num_scan_inputs", 0)
    if not 0 <= count < len(given) or len(graph.proto.output) < count:
        raise VerifyError("num_scan_inputs does not fit its inputs and outputs")
    scanned = given[count:]
    axes, reverses = (_each(node, name, scanned) for name in ("scan_input_axes", backwards))
    sequences = [
        Term(b, b.move_axis(x, axis_in(axis, len(shape_of(x))), 0))
        for x, axis in zip(scanned, axes, strict=True)
    ]
    length = _common_length(b, sequences)

    def body(step: Value, *states: Value) -> Step:
        places = (position(b, step, length, bool(reverse)) for reverse in reverses)
        results = graph(
            *states, *(x.at(0, at).value for x, at in zip(sequences, places, strict=True))
        )
        return None, results[:count], results[count:]

    results = control.loop(b, length, None, given[:count], body)
    stacks = results[count:]
    axes, reverses = (_each(node, f"scan_output_{x}", stacks) for x in ("axes", "directions"))
    for number, (x, axis, reverse) in enumerate(zip(stacks, axes, reverses, strict=True), count):
        ordered = Term(b, x).flip(0).value if reverse else x
        results[number] = b.move_axis(ordered, 0, axis_in(axis, len(shape_of(x))))
    return results


def _graph(node: Node, name: str) -> Subgraph:
    graph = node.attributes.get(name)
    if not isinstance(graph, Subgraph):
        raise VerifyError(f"it needs a graph as its attribute {name}")
    return graph


def _each(node: Node, name: str, values: Sequence[Value]) -> Sequence[int]:
    given: Sequence[int] = node.attributes.get(name) or [0] * len(values)
    if len(given) != len(values):
        raise VerifyError(f"{name} must have {len(values)} entries, got {len(given)}")
    return given


def _common_length(b: GraphBuilder, terms: Sequence[Term]) -> Expr:
    return reduce(b.same_size, (x.shape[axis_in(0, len(x.shape))] for x in terms))
