"""Rewrites a graph some of whose outputs become inputs of its next call.

Where such an output is its input with more appended, the two become one buffer with room to spare.
The caller keeps it and passes it as that output, and the graph writes only what is new.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from tensmith import abi, ir
from tensmith.errors import ArgumentError
from tensmith.graph import ops
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Graph, Require
from tensmith.graph.types import dtype_of, shape_of, type_of
from tensmith.ir import Value
from tensmith.loops.build import equal, less
from tensmith.loops.expr import ZERO, Dim, Expr
from tensmith.loops.operators import ADD
from tensmith.loops.polynomial import add
from tensmith.loops.sizes import portable_size


def keep_state(
    graph: Graph, pairs: Mapping[str, str], starts: Mapping[str, NDArray[Any]]
) -> tuple[Graph, tuple[abi.State, ...]]:
    """`pairs` maps inputs to the outputs that feed them, and `starts` some to their first values.

    It takes `graph` apart. The new graph ends with an input for each state, and an output for each
    of their names. The input of one that grows has no elements: its shape is the state's, then the
    room, then 0.
    """
    inputs = dict(zip(graph.input_names, graph.body.arguments, strict=True))
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    _check(pairs, inputs, outputs)
    types = {name: type_of(value) for name, value in inputs.items() if name not in pairs}
    given = {size for type in types.values() for size in type.shape if isinstance(size, Dim)}
    required = {op.requirement.condition for op in graph.body if isinstance(op, Require)}
    appends = {x: _appending(inputs[x], outputs[pairs[x]], graph, given) for x in pairs}
    # Those that grow alike share the size of their room, and so their kernels too.
    alike = defaultdict(list)
    for name, concat in appends.items():
        kind = concat and name not in starts and (inputs[name].type, concat.type, concat.axis)
        alike[kind or name].append(name)

    states = []
    for first, *others in alike.values():
        past, axis, grown = type_of(inputs[first]), None, None
        types[first] = past
        if concat := appends[first]:
            axis, grown = concat.axis, portable_size(concat.type.shape[concat.axis])
            types[first] = replace(past, shape=(*past.shape, Dim(f"room for {first}"), ZERO))
        shape = [
            x if n == axis else _as_given(x, given, required) for n, x in enumerate(past.shape)
        ]
        spec = abi.TensorSpec(first, tuple(map(portable_size, shape)), past.dtype.numpy)
        states.append(abi.State((first, *others), spec, axis, grown, starts.get(first)))

    b = GraphBuilder(types)
    *operations, end = graph.body
    for operation in operations:
        b.block.insert(operation)
    for name in types:
        if not appends.get(name):
            inputs[name].replace_all_uses_with(b.inputs[name])
    rooms = {name: b.inputs[state.spec.name] for state in states for name in state.names}
    buffers = {x: _append_in_place(b, x, op, rooms[x]) for x, op in appends.items() if op}
    outputs = dict(zip(graph.output_names, end.operands, strict=True))
    end.destroy()
    results = [(name, value) for name, value in outputs.items() if name not in pairs.values()]
    results += [(pairs[name], buffers.get(name, outputs[pairs[name]])) for name in rooms]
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


def _append_in_place(b: GraphBuilder, name: str, concat: ops.Concat, sizes: Value) -> Value:
    """Returns the whole buffer. Those who read the concatenation now read the start of it."""
    b.move_before(concat)
    b.location = concat.location
    (past, *parts), axis, shape = concat.operands, concat.axis, concat.type.shape
    room = shape_of(sizes)[-2]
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
