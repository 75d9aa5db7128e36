"""Walks an ONNX graph, and hands each node to its translator."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

import onnx

from tensmith.errors import ArgumentError, Error, FormatError, UnsupportedError, VerifyError
from tensmith.frontends.onnx.node import TRANSLATORS, Node, Translator
from tensmith.frontends.onnx.reading import read_dtype, read_tensor
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Graph
from tensmith.graph.types import TensorType
from tensmith.ir import Location, Value, located
from tensmith.loops.expr import Dim, Expr
from tensmith.loops.polynomial import as_index
from tensmith.ordering import post_order

# Before this, operators did not broadcast as NumPy does.
_OLDEST_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")


def import_model(
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    translators: Mapping[str, Translator] | None = None,
) -> Graph:
    """Translates what `outputs` need, with the inputs in `shapes` pinned to those sizes.

    `translators` come before the built-in ones. A key is "domain.Type", or "Type" for ONNX's own.
    """
    given = {} if translators is None else translators
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in given.items()
    ):
        raise ArgumentError(f"translators= maps 'domain.Type' to a function, got {given!r}")
    return _Importer(model, shapes or {}, {**TRANSLATORS, **given}).run(outputs)


class _Importer:
    def __init__(
        self,
        model: onnx.ModelProto,
        shapes: Mapping[str, Sequence[int]],
        translators: Mapping[str, Translator],
    ) -> None:
        self.graph = model.graph
        self.translators = translators
        self.versions = {entry.domain: entry.version for entry in model.opset_import}
        self.opset = next(
            (o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAINS), 0
        )
        self.checker = onnx.checker.C.CheckerContext()
        self.checker.ir_version = model.ir_version
        self.checker.opset_imports = dict.fromkeys(_DEFAULT_DOMAINS, min(self.opset, 2**31 - 1))
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        # What cannot be compiled, with the first place where each was met.
        self.unsupported: dict[str, str] = {}
        # Values that cannot be made, because something unsupported comes before them.
        self.lost: set[str] = {tensor.values.name for tensor in self.graph.sparse_initializer}
        if self.lost:
            self.unsupported["sparse initialisers"] = repr(min(self.lost))
        self.builder = GraphBuilder(self._input_types(shapes))
        self.values: dict[str, Value] = dict(self.builder.inputs)

    def run(self, wanted: Sequence[str] | None) -> Graph:
        declared = [output.name for output in self.graph.output]
        names = declared if wanted is None else list(wanted)
        if not names or not set(names) <= set(declared):
            raise ArgumentError(f"outputs= takes a list of names out of {declared}, got {wanted!r}")
        for number, node in self._needed_nodes(names):
            place = f"{node.op_type} node {repr(node.name) if node.name else number}"
            location = self.builder.location = Location(place)
            try:
                self._translate(node)
            except UnsupportedError as error:
                self.unsupported.setdefault(str(error), place)
                self.lost.update(node.output)
            except (VerifyError, FormatError, onnx.checker.ValidationError) as error:
                raise located(FormatError(str(error)), location) from error
            except Error as error:
                raise located(error, location) from error
        if self.unsupported:
            lines = (f"\n  {what} (first at {place})" for what, place in self.unsupported.items())
            raise UnsupportedError("the model uses what Tensmith cannot compile:" + "".join(lines))
        self.builder.location = Location("the model's outputs")
        return self.builder.finish("model", [(name, self._value(name)) for name in names])

    def _needed_nodes(self, outputs: Sequence[str]) -> list[tuple[int, onnx.NodeProto]]:
        """Each after those that it reads, even if the file does not list them so."""
        nodes = list(self.graph.node)
        producers = {
            name: number for number, node in enumerate(nodes) for name in node.output if name
        }

        def makers(names: Sequence[str]) -> list[int]:
            return sorted(producers[name] for name in names if name in producers)

        order = post_order(makers(outputs), lambda number: makers(nodes[number].input))
        return [(number, nodes[number]) for number in order]

    def _translate(self, node: onnx.NodeProto) -> None:
        is_standard = node.domain in _DEFAULT_DOMAINS
        kind = node.op_type if is_standard else f"{node.domain}.{node.op_type}"
        if kind not in self.translators:
            raise UnsupportedError(f"operator {kind}")
        if is_standard and not _is_known_version(node.op_type, self.opset):
            raise UnsupportedError(f"opset {self.opset}")
        if not self.lost.isdisjoint(filter(None, node.input)):
            self.lost.update(node.output)
            return
        if is_standard:
            onnx.checker.check_node(node, self.checker)
        inputs = [self._value(name) if name else None for name in node.input]
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        count = max(number + 1 for number, name in enumerate(node.output) if name)
        opset = self.opset if is_standard else self.versions.get(node.domain, 1)
        made = self.translators[kind](
            self.builder, Node(opset, inputs, list(node.input), attributes, count)
        )
        results = list(made) if isinstance(made, Sequence) else [made]
        if not all(isinstance(result, Value) for result in results):
            raise ArgumentError(f"the translator of {kind} must return values, got {made!r}")
        if len(results) < count:
            raise UnsupportedError(f"output {len(results)} of {node.op_type}")
        self.values.update(zip(node.output, results, strict=False))

    def _value(self, name: str) -> Value:
        if name not in self.values:
            if name not in self.initializers:
                raise FormatError(f"nothing defines {name!r} before it is used")
            self.values[name] = self.builder.constant(read_tensor(self.initializers[name]))
        return self.values[name]

    def _input_types(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, TensorType]:
        inputs = {x.name: x.type for x in self.graph.input if x.name not in self.initializers}
        if unknown := [name for name in shapes if name not in inputs]:
            raise ArgumentError(f"shapes= names {unknown[0]!r}; the inputs are {list(inputs)}")
        declared = {name: _declared_shape(name, type.tensor_type) for name, type in inputs.items()}
        pinned: dict[Expr, Expr] = {}
        for name, shape in shapes.items():
            declared[name] = _pin(name, declared[name], shape, pinned)
        types = {}
        for name, type in inputs.items():
            try:
                if not type.HasField("tensor_type"):
                    raise UnsupportedError("inputs that are not tensors")
                if (sizes := declared[name]) is None:
                    raise UnsupportedError("an input of unknown rank; give its shape in shapes=")
                dtype = read_dtype(type.tensor_type.elem_type)
                types[name] = TensorType(tuple(pinned.get(size, size) for size in sizes), dtype)
            except UnsupportedError as error:
                self.unsupported.setdefault(str(error), f"input {name!r}")
                self.lost.add(name)
        return types


def _is_known_version(op_type: str, opset: int) -> bool:
    """An older opset will do for an operator that has not changed since."""
    if opset < _OLDEST_OPSET and onnx.defs.has(op_type, _OLDEST_OPSET):
        return opset >= onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version
    return _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version()


def _declared_shape(name: str, type: onnx.TypeProto.Tensor) -> list[Expr] | None:
    if not type.HasField("shape"):
        return None
    shape: list[Expr] = []
    for axis, size in enumerate(type.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(as_index(size.dim_value))
        else:
            # Exporters write "?" or "None" for sizes that have nothing to do with each other.
            is_named = size.dim_param not in ("", "?", "None", "-1")
            shape.append(Dim(size.dim_param if is_named else f"{name}.shape[{axis}]"))
    return shape


def _pin(
    name: str, declared: list[Expr] | None, shape: Sequence[int], pinned: dict[Expr, Expr]
) -> list[Expr]:
    """Pinning a named size pins it in every input."""
    try:
        sizes = [as_index(operator.index(size)) for size in shape]
    except TypeError:
        raise ArgumentError(f"shapes=: {name} needs whole numbers, got {shape!r}") from None
    expected = sizes if declared is None else declared
    fits = len(expected) == len(sizes) and all(
        new.low >= 0 and new is (pinned.setdefault(old, new) if isinstance(old, Dim) else old)
        for old, new in zip(expected, sizes, strict=True)
    )
    if not fits:
        known = [pinned.get(size, size) for size in expected]
        raise ArgumentError(f"shapes=: {name} has shape {known}, got {tuple(shape)}")
    return sizes
