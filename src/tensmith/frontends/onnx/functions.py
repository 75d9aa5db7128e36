"""Finds the nodes that define an operator: a function of the model's, or one of the standard's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from tensmith.frontends.onnx.fields import as_text
from tensmith.graph.types import TensorType
from tensmith.ir import Value
from tensmith.loops.expr import Const


def domain_of(entry: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


class FunctionKey(NamedTuple):
    domain: str
    name: str
    overload: str

    @classmethod
    def of(cls, entry: onnx.NodeProto | onnx.FunctionProto) -> FunctionKey:
        name = entry.op_type if isinstance(entry, onnx.NodeProto) else entry.name
        return cls(domain_of(entry), name, entry.overload)


def qualified_name(entry: onnx.NodeProto | onnx.FunctionProto) -> str:
    """As in the table of translators."""
    domain, name, _ = FunctionKey.of(entry)
    domain, name = as_text(domain, "a domain"), as_text(name, "the name of an operator")
    return f"{domain}.{name}" if domain else name


def versions_of(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in entries}


def schema_of(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    arguments = (node.op_type, max(0, min(opset, 2**31 - 1)), domain_of(node))
    return onnx.defs.get_schema(*arguments) if onnx.defs.has(*arguments) else None


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(
    schema: Any, opset: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """With the schema's defaults. It has no nodes if the standard gives none for this case."""
    varying = schema.context_dependent_function_opset_versions
    versions = sorted({*schema.function_opset_versions, *varying})
    # A body may be written in a later opset than the operator's own. It says so itself.
    version = max((each for each in versions if each <= opset), default=versions[0])
    if version in varying:
        types = [_type_proto(value).SerializeToString() for value in inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        text = schema.get_function_with_opset_version(version)
    body = onnx.FunctionProto.FromString(text)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def bound_nodes(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Copies of the function's nodes, with the call's attributes in place of references to them."""
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    copies = onnx.GraphProto(node=function.node).node
    pending = list(copies)
    while pending:
        node = pending.pop()
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                pending += attribute.g.node
            elif reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return list(copies)


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None or not isinstance(value.type, TensorType):
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(value.type.dtype.numpy)
    shape = [size.high if isinstance(size, Const) else str(size) for size in value.type.shape]
    return onnx.helper.make_tensor_type_proto(code, shape)
