"""Walks the nodes of a graph, a subgraph or a function, and hands each to its translator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from tensmith.errors import ArgumentError, Error, FormatError, UnsupportedError, VerifyError
from tensmith.frontends.onnx import functions
from tensmith.frontends.onnx.deciding import ModelBuilder, Undecided, list_length
from tensmith.frontends.onnx.external import DataFiles, with_its_data
from tensmith.frontends.onnx.functions import FunctionKey, qualified_name
from tensmith.frontends.onnx.node import Attributes, Node, Translator
from tensmith.frontends.onnx.reading import holds_nibbles, read_initializer, read_nibbles
from tensmith.frontends.onnx.rules import check_node
from tensmith.frontends.onnx.wiring import free_names, initializers_of, needed, subgraphs
from tensmith.graph.types import TensorType
from tensmith.ir import Location, Value, located
from tensmith.limits import DEEPEST_NESTING

# Before this, operators did not broadcast as NumPy does.
_OLDEST_OPSET = 7
# Their results do not depend on how wide their integers are, so bytes can stand for int4 and uint4.
_DEQUANTIZING = ("DequantizeLinear", "GatherBlockQuantized")


class Lost(Exception):
    """A value cannot be made, for a reason that has been recorded."""


class PastLimit(Exception):
    """It ends the whole translation."""


@dataclass
class Translation:
    """What all the scopes of one model share. Problems come with the first place of each.

    `allowance` is how many more nodes may be translated. The body of a loop or a branch may be
    translated many times over, and so exponentially often where they nest.
    """

    builder: ModelBuilder
    translators: Mapping[str, Translator]
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    files: DataFiles
    allowance: int
    unsupported: dict[str, str] = field(default_factory=dict)
    undecided: dict[str, Undecided] = field(default_factory=dict)


@dataclass(frozen=True)
class Scope:
    """`values` has None for an input that is left out. `within` says where the scope is."""

    shared: Translation
    versions: Mapping[str, int]
    values: dict[str, Value | None]
    lost: set[str]
    initializers: Mapping[str, onnx.TensorProto | onnx.SparseTensorProto]
    within: tuple[str, ...] = ()
    depth: int = 0

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> None:
        """Translates what `outputs` need, and goes on past whatever it cannot compile."""
        self._spend(len(nodes))
        builder = self.shared.builder
        outer = builder.location
        for number in needed(nodes, outputs):
            node = nodes[number]
            own = f"{node.op_type} node {repr(node.name) if node.name else number}"
            place = " in ".join((own, *self.within))
            location = builder.location = Location(place)
            try:
                self.values.update(zip(node.output, self._translate(node, place), strict=False))
                continue
            except Lost:
                self._survey(node, place)
            except Undecided as undecided:
                self.shared.undecided.setdefault(place, undecided)
                self._survey(node, place)
            except UnsupportedError as error:
                self.shared.unsupported.setdefault(str(error), place)
            except Error as error:
                raise _blamed(error, location) from error
            finally:
                builder.location = outer
            self.lost.update(filter(None, node.output))

    def optional(self, name: str) -> Value | None:
        if name in self.lost:
            raise Lost
        if name and name not in self.values:
            if name not in self.initializers:
                raise FormatError(f"nothing defines {name!r} before it is used")
            array = read_initializer(self.initializers[name], self.shared.files)
            self.values[name] = self.shared.builder.constant(array)
        return self.values[name] if name else None

    def __getitem__(self, name: str) -> Value:
        value = self.optional(name)
        if value is None:
            raise FormatError(f"the output {name!r} is left out")
        return value

    def _spend(self, nodes: int) -> None:
        self.shared.allowance -= nodes
        if self.depth > DEEPEST_NESTING:
            problem = f"calls and subgraphs that nest more than {DEEPEST_NESTING} deep"
        elif self.shared.allowance < 0:
            problem = "loops, branches or calls that unfold into too many nodes"
        else:
            return
        # A ts.Error would only make a loop or a branch try its other way.
        raise PastLimit(f"the model has {problem}")

    def _widened(self, name: str) -> Value | None:
        if name not in self.values and holds_nibbles(tensor := self.initializers.get(name)):
            return self.shared.builder.constant(read_nibbles(tensor, self.shared.files))
        return self.optional(name)

    def _translate(self, node: onnx.NodeProto, place: str) -> Sequence[Value]:
        definition = self._definition(node)
        list_length(len(node.input), "inputs")
        read = self._widened if node.op_type in _DEQUANTIZING else self.optional
        inputs = [read(name) for name in node.input]
        opset = self._opset(node)
        if not isinstance(definition, onnx.FunctionProto):
            check_node(node, opset, inputs)
        if isinstance(definition, onnx.defs.OpSchema):
            definition = functions.standard_body(definition, opset, node, inputs)
            self.shared.allowance += len(definition.node)
        if isinstance(definition, onnx.FunctionProto):
            return self._expand(definition, node, inputs, place)
        attributes = Attributes({x.name: self._attribute(x, place) for x in node.attribute})
        count = max(number + 1 for number, name in enumerate(node.output) if name)
        builder = self.shared.builder
        made = definition(
            builder, Node(opset, inputs, list(node.input), attributes, count, builder)
        )
        results = list(made) if isinstance(made, Sequence) else [made]
        if not all(isinstance(result, Value) for result in results):
            name = qualified_name(node)
            raise ArgumentError(f"the translator of {name} must return values, got {made!r}")
        if len(results) < count:
            raise UnsupportedError(f"output {len(results)} of {node.op_type}")
        return [builder.with_short_sizes(x) if type(x.type) is TensorType else x for x in results]

    def _opset(self, node: onnx.NodeProto) -> int:
        return self.versions.get(functions.domain_of(node), 1)

    def _definition(
        self, node: onnx.NodeProto
    ) -> Translator | onnx.FunctionProto | onnx.defs.OpSchema:
        if local := self.shared.functions.get(FunctionKey.of(node)):
            return local
        domain, opset = functions.domain_of(node), self._opset(node)
        translator = self.shared.translators.get(qualified_name(node))
        schema = functions.schema_of(node, opset)
        definition = translator or (schema if functions.has_body(schema) else None)
        if definition is None:
            raise UnsupportedError(f"operator {qualified_name(node)}")
        if not domain and not _is_known_version(node.op_type, opset):
            raise UnsupportedError(f"opset {opset}")
        return definition

    def _expand(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Value | None],
        place: str,
    ) -> list[Value]:
        if not function.node and not set(function.output) <= set(function.input):
            raise UnsupportedError(f"{qualified_name(call)} with these attributes and types")
        if len(inputs) > len(function.input) or any(call.output[len(function.output) :]):
            raise FormatError(f"it has more inputs or outputs than the function {function.name}")
        inner = self._inside(function, place)
        inner.values.update(dict.fromkeys(function.input))
        inner.values.update(zip(function.input, inputs, strict=False))
        wanted = dict(zip(call.output, function.output, strict=False))
        wanted.pop("", None)
        inner.run(functions.bound_nodes(function, call), list(wanted.values()))
        return [inner[wanted.get(name, next(iter(wanted.values())))] for name in call.output]

    def _inside(self, function: onnx.FunctionProto, place: str) -> Scope:
        versions = {**self.versions, **functions.versions_of(function.opset_import)}
        return Scope(self.shared, versions, {}, set(), {}, (place,), self.depth + 1)

    def _attribute(self, attribute: onnx.AttributeProto, place: str) -> Any:
        if attribute.ref_attr_name:
            raise FormatError(f"the attribute {attribute.name} refers to one of no function's")
        if attribute.type == attribute.GRAPH:
            # Outer constants are made now, since one that is made in a region stays inside it.
            captured = {
                name: self.optional(name)
                for name in free_names(attribute.g)
                if name in self.values or not holds_nibbles(self.initializers.get(name))
            }
            inner = replace(self, values=captured, within=(place,), depth=self.depth + 1)
            return Subgraph(attribute.g, inner)
        if attribute.type == attribute.TENSOR:
            return with_its_data(attribute.t, self.shared.files)
        return onnx.helper.get_attribute_value(attribute)

    def _survey(self, node: onnx.NodeProto, place: str) -> None:
        """Records the unknown operators inside a node that cannot be translated yet."""
        pending, seen = [(self, node)], set()
        while pending:
            scope, inner = pending.pop()
            try:
                definition = scope._definition(inner)
            except UnsupportedError as error:
                self.shared.unsupported.setdefault(str(error), place)
                continue
            pending += [(scope, each) for graph in subgraphs(inner) for each in graph.node]
            if isinstance(definition, onnx.FunctionProto) and FunctionKey.of(inner) not in seen:
                seen.add(FunctionKey.of(inner))
                pending += [(scope._inside(definition, place), each) for each in definition.node]


@dataclass(frozen=True)
class Subgraph:
    """A graph as an attribute. Calling it translates it where the builder stands."""

    proto: onnx.GraphProto
    outer: Scope

    def __call__(self, *arguments: Value) -> list[Value]:
        graph, initializers = self.proto, initializers_of(self.proto)
        names = [each.name for each in graph.input]
        if len(arguments) > len(names) or not set(names[len(arguments) :]) <= set(initializers):
            raise VerifyError(f"its graph takes {len(names)} inputs, and is given {len(arguments)}")
        values = {**self.outer.values, **dict(zip(names, arguments, strict=False))}
        visible = {**self.outer.initializers, **initializers}
        scope = replace(self.outer, values=values, lost=set(), initializers=visible)
        outputs = [each.name for each in graph.output]
        scope.run(graph.node, outputs)
        return [scope[name] for name in outputs]


def _is_known_version(op_type: str, opset: int) -> bool:
    """An older opset will do for an operator that has not changed since."""
    if opset < _OLDEST_OPSET and onnx.defs.has(op_type, _OLDEST_OPSET):
        return opset >= onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version
    return _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version()


def _blamed(error: Error, location: Location) -> Error:
    """A node that breaks the IR's rules is a fault of the file. The innermost node is named."""
    if isinstance(error, VerifyError):
        error = FormatError(str(error))
    return error if f" in {location}" in str(error) else located(error, location)
