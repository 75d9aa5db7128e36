"""From an ONNX model to a graph: its inputs, its outputs, and all that cannot be compiled."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from tensmith.abi import UNKNOWN_RANK, TensorSpec
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.frontends.onnx import inputs
from tensmith.frontends.onnx.deciding import ModelBuilder, Undecided
from tensmith.frontends.onnx.external import DataFiles
from tensmith.frontends.onnx.fields import numpy_type, read_dtype
from tensmith.frontends.onnx.functions import FunctionKey, qualified_name, versions_of
from tensmith.frontends.onnx.node import TRANSLATORS, Translator
from tensmith.frontends.onnx.reading import read_initializer
from tensmith.frontends.onnx.scopes import PastLimit, Scope, Translation
from tensmith.frontends.onnx.sequences import nothing
from tensmith.frontends.onnx.structure import checked_node_count
from tensmith.frontends.onnx.wiring import initializers_of
from tensmith.graph.dialect import Graph
from tensmith.graph.types import Shape, TensorType
from tensmith.ir import Location
from tensmith.limits import MOST_EXTRA_NODES, MOST_FOLDED_ELEMENTS, MOST_TRANSLATIONS
from tensmith.loops.expr import Expr
from tensmith.loops.sizes import portable_size

Arrays = Mapping[str, NDArray[Any]]
Ones = Literal["declared", "pinned", "any"]


class NeedsCall(UnsupportedError):
    """The model has no one graph: something that only a call tells decides it."""


def import_model(
    model: onnx.ModelProto,
    shapes: inputs.Shapes | None = None,
    outputs: Sequence[str] | None = None,
    translators: Mapping[str, Translator] | None = None,
    constants: Mapping[str, object] | None = None,
) -> Graph:
    """The graph that `ts.compile` would compile with these arguments."""
    return Importer(model, None, shapes, outputs, translators, constants).graph()


@dataclass
class _Pins:
    """What a call has to decide: the values of inputs, and sizes."""

    inputs: set[str] = field(default_factory=set)
    sizes: set[Expr] = field(default_factory=set)


class Importer:
    """`path` is where the model was read from. The other arguments are those of `ts.compile`."""

    def __init__(
        self,
        model: onnx.ModelProto,
        path: Path | None = None,
        shapes: inputs.Shapes | None = None,
        outputs: Sequence[str] | None = None,
        translators: Mapping[str, Translator] | None = None,
        constants: Mapping[str, object] | None = None,
        state: Collection[str] = (),
    ) -> None:
        self._model, self._files = model, DataFiles(path)
        self._initializers = initializers_of(model.graph)
        self._declared_outputs = {each.name: each for each in reversed(model.graph.output)}
        self._declared = {each.name: inputs.without_optional(each) for each in model.graph.input}
        self._omissible = {x.name for x in model.graph.input if x.type.HasField("optional_type")}
        self._translators = {**TRANSLATORS, **_checked_translators(translators)}
        own = (x for x in model.functions if qualified_name(x) not in self._translators)
        self._functions = {FunctionKey.of(function): function for function in own}
        nodes = checked_node_count(model, self._functions)
        self._allowance = MOST_TRANSLATIONS * nodes + MOST_EXTRA_NODES
        self._constants = self._by_input("constants", constants)
        pins = self._by_input("shapes", shapes)
        self._shapes = inputs.pinned_shapes(
            {name: inputs.declared_shape(each) for name, each in self._declared.items()}, pins
        )
        # An initialiser that is listed as an input is that input's default.
        fed = [name for name in self._declared if name not in self._constants]
        omissible = {*self._initializers, *self._omissible} - {*state}
        self.required = [name for name in fed if name in pins or name not in omissible]
        self.optional = [name for name in fed if name not in self.required]
        declared = [output.name for output in model.graph.output]
        self.output_names = declared if outputs is None else list(outputs)
        if not self.output_names or not set(self.output_names) <= set(declared):
            raise ArgumentError(
                f"outputs= takes a list of names out of {declared}, got {outputs!r}"
            )

    def input_spec(self, name: str) -> TensorSpec:
        return _spec(self._declared[name], self._shapes[name])

    def output_spec(self, name: str) -> TensorSpec:
        """As the model declares it."""
        output = self._declared_outputs[name]
        return _spec(output, inputs.declared_shape(output))

    def default(self, name: str) -> NDArray[Any] | None:
        """An input's initialiser."""
        tensor = self._initializers.get(name)
        return None if tensor is None else read_initializer(tensor, self._files).copy()

    def graph(self, call: Arrays | None = None, ones: Ones = "declared") -> Graph:
        """The graph for every call; or, given a call's arrays, for those that are like it.

        An input whose value decides the graph is left out of the graph's. `ones` says which
        sizes may be a 1 that stretches: those that the inputs' shapes give; those too that are read
        from small inputs, which are then pinned; or any.
        """
        pins = _Pins()
        while True:
            scope = self._top_scope(call, pins, ones)
            try:
                scope.run(self._model.graph.node, self.output_names)
            except PastLimit as error:
                raise UnsupportedError(str(error)) from None
            except ArgumentError:
                # Operators have rules of their own for sizes of 0 and 1, if they know them.
                small = scope.shared.builder.sizes_up_to(1)
                if small <= pins.sizes:
                    raise
                pins.sizes |= small
                continue
            shared = scope.shared
            open_questions = [
                *shared.undecided.values(),
                *(shared.builder.sizes_from_data() if ones == "pinned" else ()),
            ]
            if (
                call is not None
                and not shared.unsupported
                and _pin_more(pins, open_questions, call)
            ):
                continue
            if shared.unsupported or shared.undecided:
                raise _refusal(shared, call is not None)
            shared.builder.location = Location("the model's outputs")
            return shared.builder.finish("model", _results(scope, self.output_names))

    def _by_input(self, option: str, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
        if not isinstance(given, Mapping | None):
            raise ArgumentError(f"{option}= takes a dict with the names of inputs, got {given!r}")
        if unknown := [name for name in given or () if name not in self._declared]:
            names = [name for name in self._declared if name not in self._initializers]
            raise ArgumentError(f"{option}= names {unknown[0]!r}; the inputs are {names}")
        return given or {}

    def _top_scope(self, call: Arrays | None, pins: _Pins, ones: Ones) -> Scope:
        types, sizes, arrays = {}, dict[Expr, Expr](), {}
        unsupported, undecided = dict[str, str](), {}
        names = [*self._constants, *(self.required if call is None else call)]
        for name in names:
            shape, place = self._shapes[name], f"input {name!r}"
            if not self._declared[name].type.HasField("tensor_type"):
                unsupported.setdefault("inputs that are not tensors", place)
                continue
            try:
                dtype = read_dtype(self._declared[name].type.tensor_type.elem_type)
            except UnsupportedError as error:
                unsupported.setdefault(str(error), place)
                continue
            if name in self._constants:
                arrays[name] = inputs.as_constant(name, self._constants[name], shape, dtype)
            elif call is not None:
                shape = inputs.fit_shape(name, shape, call[name].shape, sizes)
                if name in pins.inputs:
                    arrays[name] = call[name].copy()
                else:
                    shape = tuple(sizes[size] if size in pins.sizes else size for size in shape)
                    types[name] = TensorType(shape, dtype)
            elif shape is None:
                undecided[f"the rank of {place}"] = Undecided((), ())
            else:
                types[name] = TensorType(shape, dtype)
        builder = ModelBuilder(types, sizes, stretches_late=ones == "any")
        known = (self._translators, self._functions, self._files)
        shared = Translation(builder, *known, self._allowance, unsupported, undecided)
        values = {**builder.inputs, **{name: builder.constant(x) for name, x in arrays.items()}}
        omitted = self._omissible - {*names}
        values |= {x: nothing(builder) for x in self._declared if x in omitted}
        versions = {"": 0, **versions_of(self._model.opset_import)}
        return Scope(shared, versions, {**values}, set(names) - set(values), self._initializers)


def _checked_translators(given: Mapping[str, Translator] | None) -> Mapping[str, Translator]:
    if given is not None and not (
        isinstance(given, Mapping)
        and all(isinstance(name, str) and callable(function) for name, function in given.items())
    ):
        raise ArgumentError(f"translators= maps 'domain.Type' to a function, got {given!r}")
    return given or {}


def _results(scope: Scope, names: Sequence[str]) -> list[tuple[str, Any]]:
    results = [(name, scope[name]) for name in names]
    for name, value in results:
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"outputs that are not tensors (first at output {name!r})")
    return results


def _pin_more(pins: _Pins, questions: Sequence[Undecided], call: Arrays) -> bool:
    """Whether another try would know more. Only small inputs fold, so only they are pinned."""
    before = len(pins.inputs) + len(pins.sizes)
    for each in questions:
        if all(call[name].size <= MOST_FOLDED_ELEMENTS for name in each.inputs):
            pins.inputs |= each.inputs
            pins.sizes |= each.sizes
    return len(pins.inputs) + len(pins.sizes) > before


def _refusal(shared: Translation, has_call: bool) -> UnsupportedError:
    if not (shared.unsupported or has_call):
        lines = []
        for place, each in shared.undecided.items():
            values = [f"the value of {name!r}" for name in sorted(each.inputs)]
            needs = ", ".join(values + sorted(f"the size {size}" for size in each.sizes))
            lines.append(f"\n  {place} needs {needs}" if needs else f"\n  {place}")
        advice = "pin values with constants=, and sizes and ranks with shapes="
        return NeedsCall(f"the model is compiled for each kind of call; {advice}:{''.join(lines)}")
    problems = shared.unsupported or {
        "a rank, an axis or a setting that is computed from data": next(iter(shared.undecided))
    }
    found = "".join(f"\n  {what} (first at {place})" for what, place in problems.items())
    return UnsupportedError(f"the model uses what Tensmith cannot compile:{found}")


def _spec(value: onnx.ValueInfoProto, shape: Shape | None) -> TensorSpec:
    code = value.type.tensor_type.elem_type
    dtype = numpy_type(code) if code else np.dtype(np.void)
    sizes = UNKNOWN_RANK if shape is None else tuple(map(portable_size, shape))
    return TensorSpec(value.name, sizes, dtype)
