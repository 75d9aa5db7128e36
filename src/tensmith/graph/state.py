"""Rewrites a graph some of whose outputs become inputs of its next call.

Where such an output is its input with more appended, the two become one buffer with room to spare.
The caller keeps it and passes it as that output, and the graph writes only what is new.
"""

from __future__ import annotations

from collections.abc import Mapping, Set

from tensmith import abi, ir
from tensmith.errors import ArgumentError
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Graph, Require
from tensmith.graph.types import TensorType, dtype_of, shape_of, type_of
from tensmith.ir import Value
from tensmith.loops.build import equal, less
from tensmith.loops.expr import ZERO, Dim, Expr
from tensmith.loops.operators import ADD
from tensmith.loops.polynomial import add
from tensmith.loops.sizes import portable_size


def keep_state(graph: Graph, pairs: Mapping[str, str]) -> tuple[Graph, tuple[abi.State, ...]]:
    """`pairs` maps inputs to the outputs that feed them. It takes `graph` apart.

    The new graph's last inputs and outputs are the state's, in the order of `pairs`. The input of
    one that grows has no elements: its shape is the state's, then the room that there is, then 0.
    """
    inputs = dict(zip(graph.input_names, graph.body.arguments, strict=True))
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    _check(pairs, inputs, outputs)
    fed = {name: value for name, value in inputs.items() if name not in pairs}
    given = {size for value in fed.values() for size in shape_of(value) if isinstance(size, Dim)}
    required = {op.requirement.condition for op in graph.body if isinstance(op, Require)}

    types, states, appends = {name: type_of(value) for name, value in fed.items()}, [], {}
    for name, output in pairs.items():
        past, present, axis, grown = type_of(inputs[name]), outputs[output], None, None
        types[name] = past
        if concat := _appending(inputs[name], present, graph, given):
            appends[name], axis = concat, concat.axis
            grown = portable_size(shape_of(present)[axis])
            types[name] = TensorType((*past.shape, Dim(f"the room of {name}"), ZERO), past.dtype)
        shape = tuple(
            portable_size(size if own == axis else _as_given(size, given, required))
            for own, size in enumerate(past.shape)
        )
        states.append(abi.State(abi.TensorSpec(name, shape, past.dtype.numpy), axis, grown))

    b = GraphBuilder(types)
    *operations, end = graph.body
    for operation in operations:
        b.block.insert(operation)
    for name in inputs.keys() - appends.keys():
        inputs[name].replace_all_uses_with(b.inputs[name])
    buffers = {name: _append_in_place(b, name, concat) for name, concat in appends.items()}
    outputs = dict(zip(graph.output_names, end.operands, strict=True))
    end.destroy()
    results = [(name, value) for name, value in outputs.items() if name not in pairs.values()]
    results += [(output, buffers.get(name, outputs[output])) for name, output in pairs.items()]
    b.move_to_end(b.block)
    result = b.finish(graph.symbol, results)
    ir.remove_dead_code(result)
    return result, tuple(states)


def _check(
    pairs: Mapping[str, str], inputs: Mapping[str, Value], outputs: Mapping[str, Value]
) -> None:
    for name, output in pairs.items():
        if name not in inputs:
            raise ArgumentError(f"state= names the input {name!r}; the inputs are {list(inputs)}")
        if output not in outputs:
            problem = f"state= names the output {output!r}; the outputs are {list(outputs)}"
            raise ArgumentError(problem)
        past, present = type_of(inputs[name]), type_of(outputs[output])
        if past.dtype is not present.dtype or len(past.shape) != len(present.shape):
            raise ArgumentError(f"state=: {output} is {present}, and cannot feed {name}, {past}")


def _appending(past: Value, present: Value, graph: Graph, given: Set[Expr]) -> ops.Concat | None:
    """What appends to `past`, if nothing else reads it and the call tells how much is added."""
    concat = present.producer(ops.Concat)
    if concat is None or list(past.uses) != [(concat, 0)] or concat.parent is not graph.body:
        return None
    length, grown = shape_of(past)[concat.axis], shape_of(present)[concat.axis]
    return concat if isinstance(length, Dim) and grown.variables <= {length, *given} else None


def _as_given(size: Expr, given: Set[Expr], required: Set[Expr]) -> Expr:
    """A size under the name that an ordinary input has for it, if one has."""
    others = sorted(given, key=lambda other: other.order) if isinstance(size, Dim) else ()
    return next((x for x in others if {equal(size, x), equal(x, size)} & required), size)


def _append_in_place(b: GraphBuilder, name: str, concat: ops.Concat) -> Value:
    """Returns the whole buffer. Those who read the concatenation now read the start of it."""
    b.move_before(concat)
    b.location = concat.location
    (past, *parts), axis, shape = concat.operands, concat.axis, concat.type.shape
    room = shape_of(b.inputs[name])[-2]
    b.require(less(shape[axis], add(room, 1)), f"the state {name} needs more room")
    whole = (*shape[:axis], room, *shape[axis + 1 :])
    buffer = b.create(ops.Existing, subject=name, shape=whole, dtype=dtype_of(past)).result
    start = shape_of(past)[axis]
    for part in parts:
        places = b.apply(ADD, b.iota(shape_of(part)[axis]), b.sizes([start]))
        buffer = b.scatter(buffer, [places], part, axis, None, name)
        start = add(start, shape_of(part)[axis])
    concat.result.replace_all_uses_with(
        b.slice(buffer, [ZERO] * len(shape), [1] * len(shape), shape)
    )
    concat.destroy()
    return buffer
