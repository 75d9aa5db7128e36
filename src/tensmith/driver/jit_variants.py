"""Picks the program of an ONNX model that suits the sizes that `ts.jit` is tracing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import ir
from tensmith.driver.specializing import Specializing
from tensmith.errors import ArgumentError
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.dialect import Graph, Require
from tensmith.graph.folding import known_elements
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.build import all_of, equal
from tensmith.loops.expr import Cast, Const, Dim, Expr
from tensmith.loops.walk import find, substitute
from tensmith.runtime.module import Module

_UNKNOWN = np.empty((), object)


def program_for(t: Trace, model: Specializing, values: Mapping[str, ir.Value]) -> Module:
    """The trace comes to hold only for the sizes that would lead to the same one."""
    known = {name: x for name, value in values.items() if (x := _as_array(value)) is not None}
    programs = [x for x in model.programs() if x.may_take(dict.fromkeys(values, _UNKNOWN) | known)]
    for program in programs:
        graph = program.module.graph()
        if graph is None or _takes(t, graph, values):
            return program.module
    examples = {name: known[name] if name in known else _zeros(t, x) for name, x in values.items()}
    refusal = ArgumentError("the model refuses these sizes") if programs else None
    try:
        program = model.add_variant(examples, refusal)
    except ArgumentError as error:
        if programs:
            # Inlining it tells what is wrong, in the caller's terms.
            return programs[0].module
        raise t.invalid(str(error)) from None
    if open_names := sorted(program.constants.keys() - known.keys()):
        raise t.unsupported(
            f"the model is compiled for each value of its input {open_names[0]!r}; write that "
            "value out inside the function, or pin it with constants="
        )
    return program.module


def _takes(t: Trace, graph: Graph, values: Mapping[str, ir.Value]) -> bool:
    """What cannot be told before the call is left for the call to check."""
    sizes: dict[Expr, Expr] = {}
    conditions = []
    for name, argument in zip(graph.input_names, graph.body.arguments, strict=True):
        wanted, given = shape_of(argument), shape_of(values[name])
        if len(wanted) != len(given):
            return False
        for size, actual in zip(wanted, given, strict=True):
            expected = sizes.setdefault(size, actual) if isinstance(size, Dim) else size
            conditions.append(equal(expected, actual))
    required = (x.requirement.condition for x in graph.body if isinstance(x, Require))
    conditions += [substitute(x, sizes) for x in required if x.variables <= sizes.keys()]
    return t.decide(all_of(x for x in conditions if t.is_hosted(x) and not find(x, Cast)))


def _as_array(value: ir.Value) -> NDArray[Any] | None:
    elements = known_elements(value)
    numbers = [x.value for x in elements or () if isinstance(x, Const)]
    if elements is None or len(numbers) < len(elements):
        return None
    return np.array(numbers, dtype_of(value).numpy).reshape([x.high for x in shape_of(value)])


def _zeros(t: Trace, value: ir.Value) -> NDArray[Any]:
    shape = [t.fixed(size, "this call of the model") for size in shape_of(value)]
    return np.broadcast_to(np.zeros((), dtype_of(value).numpy), shape)
