"""Walks the nodes of a graph, a subgraph or a function, and hands each to its translator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from tensmith.errors import ArgumentError, Error, FormatError, UnsupportedError, VerifyError
from tensmith.frontends.onnx import functions
from tensmith.frontends.onnx.deciding import ModelBuilder, Undecided
from tensmith.frontends.onnx.external import DataFiles, with_its_data
from tensmith.frontends.onnx.node import Node, Translator
from tensmith.frontends.onnx.reading import holds_nibbles, read_initializer, read_nibbles
from tensmith.ir import Location, Value, located
from tensmith.limits import DEEPEST_NESTING
from tensmith.ordering import post_order

# Before this, operators did not broadcast as NumPy does.
_OLDEST_OPSET = 7
# Their results do not depend on how wide their integers are, so bytes can stand for int4 and uint4.
_DEQUANTIZING = ("DequantizeLinear", "GatherBlockQuantized")


class Lost(Exception):
    """A value cannot be made, for a reason that has been recorded."""


@dataclass
class Translation:
    """What all the scopes of one model share. Problems come with the first place of each."""

    builder: ModelBuilder
    translators: Mapping[str, Translator]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    files: DataFiles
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

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> None:
        """Translates what `outputs` need, and goes on past whatever it cannot compile."""
        builder = self.shared.builder
        outer = builder.location
        for number in _needed(nodes, outputs):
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
            except (Error, onnx.checker.ValidationError) as error:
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

    def _widened(self, name: str) -> Value | None:
        if name not in self.values and holds_nibbles(tensor := self.initializers.get(name)):
            return self.shared.builder.constant(read_nibbles(tensor, self.shared.files))
        return self.optional(name)

    def _translate(self, node: onnx.NodeProto, place: str) -> Sequence[Value]:
        definition = self._definition(node)
        read = self._widened if node.op_type in _DEQUANTIZING else self.optional
        inputs = [read(name) for name in node.input]
        opset = self._opset(node)
        if node.op_type != "Constant" and not _subgraphs(node):
            _check(node, opset)
        if isinstance(definition, onnx.defs.OpSchema):
            definition = functions.standard_body(definition, opset, node, inputs)
        if isinstance(definition, onnx.FunctionProto):
            return self._expand(definition, node, inputs, place)
        attributes = {each.name: self._attribute(each, place) for each in node.attribute}
        count = max(number + 1 for number, name in enumerate(node.output) if name)
        builder = self.shared.builder
        made = definition(
            builder, Node(opset, inputs, list(node.input), attributes, count, builder)
        )
        results = list(made) if isinstance(made, Sequence) else [made]
        if not all(isinstance(result, Value) for result in results):
            raise ArgumentError(f"the translator of {_kind(node)} must return values, got {made!r}")
        if len(results) < count:
            raise UnsupportedError(f"output {len(results)} of {node.op_type}")
        return results

    def _opset(self, node: onnx.NodeProto) -> int:
        return self.versions.get(functions.domain_of(node), 1)

    def _definition(
        self, node: onnx.NodeProto
    ) -> Translator | onnx.FunctionProto | onnx.defs.OpSchema:
        domain, opset = functions.domain_of(node), self._opset(node)
        translator = self.shared.translators.get(_kind(node))
        local = self.shared.functions.get((domain, node.op_type, node.overload))
        if local and not translator:
            return local
        schema = functions.schema_of(node, opset)
        definition = translator or (schema if functions.has_body(schema) else None)
        if definition is None:
            raise UnsupportedError(f"operator {_kind(node)}")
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
            raise UnsupportedError(f"{_kind(call)} with these attributes and types")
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
        if place.count(" in ") > DEEPEST_NESTING:
            raise FormatError(f"the function {function.name} calls itself, or is nested too deeply")
        versions = {**self.versions, **functions.versions_of(function.opset_import)}
        return Scope(self.shared, versions, {}, set(), {}, (place,))

    def _attribute(self, attribute: onnx.AttributeProto, place: str) -> Any:
        if attribute.ref_attr_name:
            raise FormatError(f"the attribute {attribute.name} refers to one of no function's")
        if attribute.type == attribute.GRAPH:
            # Outer constants are made now, since one that is made in a region stays inside it.
            captured = {
                name: self.optional(name)
                for name in _free_names(attribute.g)
                if name in self.values or not holds_nibbles(self.initializers.get(name))
            }
            return Subgraph(attribute.g, replace(self, values=captured, within=(place,)))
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
            pending += [(scope, each) for graph in _subgraphs(inner) for each in graph.node]
            if isinstance(definition, onnx.FunctionProto) and _kind(inner) not in seen:
                seen.add(_kind(inner))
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


def initializers_of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return {**dense, **{tensor.values.name: tensor for tensor in graph.sparse_initializer}}


def _kind(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if functions.domain_of(node) else node.op_type


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(name for graph in _subgraphs(node) for name in _free_names(graph))]


def _free_names(graph: onnx.GraphProto) -> list[str]:
    """The values that a graph takes from those round it."""
    own = {"", *initializers_of(graph), *(each.name for each in graph.input)}
    own.update(name for node in graph.node for name in node.output)
    reads = [
        *(name for node in graph.node for name in _reads(node)),
        *(x.name for x in graph.output),
    ]
    return [name for name in dict.fromkeys(reads) if name not in own]


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[int]:
    """The numbers of nodes, each after those that it reads, even if they are not listed so."""
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}

    def makers(names: Iterable[str]) -> list[int]:
        return sorted(producers[name] for name in names if name in producers)

    return post_order(makers(outputs), lambda number: makers(_reads(nodes[number])))


def _check(node: onnx.NodeProto, opset: int) -> None:
    schema = functions.schema_of(node, opset)
    if schema and not schema.deprecated:
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = {node.domain: opset}
        onnx.checker.check_node(node, context)


def _is_known_version(op_type: str, opset: int) -> bool:
    """An older opset will do for an operator that has not changed since."""
    if opset < _OLDEST_OPSET and onnx.defs.has(op_type, _OLDEST_OPSET):
        return opset >= onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version
    return _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version()


def _blamed(error: Exception, location: Location) -> Error:
    """A node that breaks the IR's rules is a fault of the file. The innermost node is named."""
    if not isinstance(error, Error) or isinstance(error, VerifyError):
        error = FormatError(str(error))
    return error if f" in {location}" in str(error) else located(error, location)
