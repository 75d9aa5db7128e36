"""Compiled modules and functions, called from inside a function that `ts.jit` is tracing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tensmith import ir
from tensmith.abi import ENTRY, TensorSpec, names_in, with_sources
from tensmith.driver.artifact import Artifact
from tensmith.driver.jit_variants import program_for
from tensmith.driver.specializing import Specializing
from tensmith.driver.weights import resident_arrays
from tensmith.errors import ArgumentError
from tensmith.frontends.numpy.array import fresh
from tensmith.frontends.numpy.dispatch import writable
from tensmith.frontends.numpy.mirrors import wrapper
from tensmith.frontends.numpy.operands import as_type, common_dtype, dtype_for
from tensmith.frontends.numpy.operators import is_python_number
from tensmith.frontends.numpy.outside import Outside
from tensmith.frontends.numpy.trace import Trace
from tensmith.graph.inlining import inline, invoke
from tensmith.graph.stages import add_stages, are_plain
from tensmith.graph.types import Shape, dtype_of, shape_of
from tensmith.loops.build import all_of, equal
from tensmith.loops.expr import Buffer, Const, Dim, Expr
from tensmith.loops.index import floordiv
from tensmith.loops.polynomial import sub
from tensmith.loops.sizes import solvable_sizes
from tensmith.loops.stmt import Call, walk
from tensmith.loops.walk import substitute
from tensmith.recipe import has_type
from tensmith.runtime.arguments import match_names
from tensmith.runtime.function import Function
from tensmith.runtime.module import Module
from tensmith.te.language import Scalar
from tensmith.te.tensor import Computed


def lift_jitted(outside: Outside, place: int, name: str, is_argument: bool) -> Any:
    """Inside another trace, a jitted function is just its Python."""
    host, jitted = outside.host, outside.host.values[place]
    if is_argument:
        host.check(has_type, place, type(jitted))
        inner = host.attribute(place, "function")
    else:
        host.check(operator.is_, place, jitted)
        inner = host.constant(jitted.function)
    return wrapper(outside, place, name, outside.lift(inner, name, is_argument=is_argument))


def lift_module(outside: Outside, place: int, name: str, is_argument: bool) -> Any:
    module = outside.host.values[place]
    outside.host.check(operator.is_, place, module)
    return _Inlined(outside.trace, module, ENTRY)


class _Inlined:
    """A graph or tensor expressions join the caller's. A schedule is kept, as a step of its own."""

    def __init__(self, trace: Trace, module: Module, entry: str) -> None:
        self._trace, self._module, self._entry = trace, module, entry

    def __getitem__(self, name: str) -> _Inlined:
        return _Inlined(self._trace, self._module, name)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._callee.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._callee.outputs

    @property
    def _callee(self) -> Module | Function:
        return self._module if self._entry == ENTRY else self._module[self._entry]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        t = self._trace
        if isinstance(self._module, Specializing) and self._entry == ENTRY:
            return self._call_a_program(self._module, args, named)
        try:
            function = self._module[self._entry]
            args, out = match_names(function.name, function.inputs, args, named)
        except ArgumentError as error:
            raise t.invalid(str(error)) from None
        values = [_operand(t, x, spec) for x, spec in zip(args, function.inputs, strict=True)]
        if graph := self._module.graph():
            wanted = list(map(shape_of, graph.body.arguments))
            outputs = inline(t.b, graph, *_matched(t, values, wanted, function.inputs))
        elif self._module.tensors and are_plain(_computed(self._module.tensors)):
            outputs = self._add_stages(values, function.inputs)
        else:
            outputs = self._invoke(function.name, values, function.inputs)
        results = [fresh(t, value) for value in outputs]
        if out is not None:
            targets = [writable(t, x) for x in (out if isinstance(out, tuple | list) else [out])]
            if [(x.dtype, x.ndim) for x in targets] != [(x.dtype, x.ndim) for x in results]:
                raise t.invalid(f"out= must have the types and shapes of {function.outputs}")
            for target, result in zip(targets, results, strict=True):
                target.write(_with_shape(t, result.read(), target.dims))
            results = targets
        return results[0] if len(results) == 1 else tuple(results)

    def _call_a_program(
        self, model: Specializing, args: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        t, specs = self._trace, model.specs_for(named)
        try:
            given, out = match_names("model", specs, args, named)
        except ArgumentError as error:
            raise t.invalid(str(error)) from None
        by_name = {spec.name: x for spec, x in zip(specs, given, strict=True)}
        module = program_for(t, model, {x.name: _operand(t, by_name[x.name], x) for x in specs})
        inputs, extra = (
            [by_name[x.name] for x in module.inputs],
            {} if out is None else {"out": out},
        )
        return _Inlined(t, module, ENTRY)(*inputs, **extra)

    def _add_stages(
        self, values: Sequence[ir.Value], specs: Sequence[TensorSpec]
    ) -> list[ir.Value]:
        t, given = self._trace, self._module.tensors
        inputs = [
            x.tensor if isinstance(x, Scalar) else x for x in given if not isinstance(x, Computed)
        ]
        operands, sizes = _matched(t, values, [x.dims for x in inputs], specs)
        return add_stages(t.b, _computed(given), dict(zip(inputs, operands, strict=True)), sizes)

    def _invoke(
        self, name: str, values: Sequence[ir.Value], specs: Sequence[TensorSpec]
    ) -> list[ir.Value]:
        t, artifact = self._trace, self._module.origin
        assert isinstance(artifact, Artifact)
        number = [x.name for x in artifact.executable.signatures].index(name)
        staged, executable = artifact.stages()[number], artifact.executable
        main = staged.main
        if any(isinstance(part, Call) for part in walk(main.body)):
            raise t.unsupported(
                "this model was saved without its graph, since it has operators of its own; "
                "call it outside the compiled function"
            )
        inputs = [param for param in main.params if param not in main.outputs]
        operands, sizes = _matched(t, values, [x.dims for x in inputs], specs)
        weights = executable.weights[executable.weight_offsets[number] :]
        arrays = resident_arrays(staged, weights) if executable.code else main.constants
        constants = {buffer: t.constant(array) for buffer, array in arrays.items()}
        return invoke(t.b, main, dict(zip(inputs, operands, strict=True)) | constants, sizes)


def _computed(tensors: Sequence[Any]) -> list[Computed]:
    return [tensor for tensor in tensors if isinstance(tensor, Computed)]


def _operand(t: Trace, value: Any, spec: TensorSpec) -> ir.Value:
    dtype = dtype_for(t, value)
    if is_python_number(value):
        dtype = common_dtype(t, value, spec.dtype.type(0))
    if dtype != spec.dtype:
        raise t.invalid(f"{spec.name}: expected dtype {spec.dtype}, got {dtype}")
    return as_type(t, value, dtype)


def _matched(
    t: Trace, values: Sequence[ir.Value], wanted: Sequence[Shape], specs: Sequence[TensorSpec]
) -> tuple[list[ir.Value], dict[Dim, Expr]]:
    """The values under the shapes that the module wants, and what its sizes stand for."""
    sizes: dict[Dim, Expr] = {}
    for value, shape, spec in zip(values, wanted, specs, strict=True):
        given = shape_of(value)
        fixed = [(a, b) for a, b in zip(given, shape, strict=False) if isinstance(b, Const)]
        if len(given) != len(shape) or any(isinstance(a, Const) and a is not b for a, b in fixed):
            raise t.invalid(f"{spec.name}: expected shape {spec.shape}, got {given}")
        for size, source in solvable_sizes(0, Buffer(spec.name, shape, dtype_of(value))):
            sizes.setdefault(size, floordiv(sub(given[source.axis], source.offset), source.scale))
    shapes = [tuple(substitute(size, sizes) for size in shape) for shape in wanted]
    for value, shape, spec in zip(values, shapes, specs, strict=True):
        problem = f"{spec.name}: expected shape {shape}, got {shape_of(value)}"
        fits = all_of(map(equal, shape_of(value), shape))
        t.b.require(fits, with_sources(problem, names_in(spec.shape), specs))
    return [t.b.reshape(x, shape) for x, shape in zip(values, shapes, strict=True)], sizes


def _with_shape(t: Trace, value: ir.Value, shape: Shape) -> ir.Value:
    for given, size in zip(shape_of(value), shape, strict=True):
        t.b.same_size(given, size)
    return t.b.reshape(value, shape)
