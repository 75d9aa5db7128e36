"""Holds a node to its operator's declaration, so that no translator meets a value of a wrong type.

An input is held only to its kind: a type of another width than the standard lists just works.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import onnx
from onnx import AttributeProto

from tensmith.errors import FormatError, UnsupportedError
from tensmith.frontends.onnx.fields import as_text
from tensmith.frontends.onnx.functions import domain_of, qualified_name
from tensmith.frontends.onnx.wiring import subgraphs
from tensmith.graph.types import TensorType
from tensmith.ir import Value

# Each kind of value has a letter, a pattern for the standard's types, and a description.
_KINDS = {
    "f": (r"(optional\()?tensor\((b?float|double)", "floats"),
    "i": (r"(optional\()?tensor\(u?int", "integers"),
    "b": (r"(optional\()?tensor\(bool", "bools"),
    "s": (r"(optional\()?seq", "a sequence"),
    "o": ("optional", "an empty optional value"),
}

# ONNX Runtime's operators have no schemas in the onnx package. These are their inputs, with n
# for floats or integers, and in brackets what repeats.
_MICROSOFT_INPUTS = {
    "Attention": "fffiffi", "BiasAdd": "fff", "BiasGelu": "ff", "BiasSplitGelu": "ff",
    "DequantizeLinear": "ifi", "DynamicQuantizeLSTM": "fiififfffifi",
    "DynamicQuantizeMatMul": "fifif", "EmbedLayerNormalization": "iifffffii", "FastGelu": "ff",
    "FusedConv": "ffff", "FusedGemm": "fff", "FusedMatMul": "ff", "GatherBlockQuantized": "iifi",
    "Gelu": "f", "GroupNorm": "fff", "GroupQueryAttention": "fffnniiffiffnnnnn",
    "MatMulIntegerToFloat": "iiffiif", "MatMulNBits": "fifnif", "MultiHeadAttention": "ffffifffii",
    "QAttention": "iifffiiif", "QGemm": "ifiifiifi", "QLinearAdd": "ifiififi",
    "QLinearAveragePool": "ififi", "QLinearConcat": "fi(ifi)", "QLinearGlobalAveragePool": "ififi",
    "QLinearLeakyRelu": "ififi", "QLinearMul": "ifiififi", "QLinearSigmoid": "ififi",
    "QLinearSoftmax": "ififi", "QLinearWhere": "bifiififi", "QuantizeLinear": "ffi",
    "QuickGelu": "f", "RotaryEmbedding": "fiff", "SkipGroupNorm": "fffff",
    "SkipLayerNormalization": "fffff", "SkipSimplifiedLayerNormalization": "ffff",
    "TransposeMatMul": "ff",
}  # fmt: skip
_FOREIGN_INPUTS = {
    "SimplifiedLayerNormalization": "ff",
    **{f"com.microsoft.{name}": inputs for name, inputs in _MICROSOFT_INPUTS.items()},
}
# Their other attributes are integers.
_FOREIGN_ATTRIBUTES = {
    AttributeProto.FLOAT: "activation_alpha activation_beta activation_gamma alpha beta clip "
    "epsilon mask_filter_value scale softcap",
    AttributeProto.FLOATS: "activation_params",
    AttributeProto.INTS: "dilations kernel_shape pads qkv_hidden_sizes strides",
    AttributeProto.STRING: "activation auto_pad direction k_quant_type v_quant_type",
}
_EXCEPTIONS: Mapping[str, Mapping[str, int]] = {
    "com.microsoft.GroupNorm": {"activation": AttributeProto.INT},
    "com.microsoft.SkipGroupNorm": {"activation": AttributeProto.INT},
    "com.microsoft.DynamicQuantizeLSTM": {
        "activation_alpha": AttributeProto.FLOATS,
        "activation_beta": AttributeProto.FLOATS,
        "activations": AttributeProto.STRINGS,
    },
}
# Runtimes disagree on what any number but 0 or 1 means for these.
_FLAGS = """align_corners allowzero antialias ceil_mode center_point_box channels_last
    count_include_pad detect_negative detect_positive do_rotary exclude_outside exclusive fmod
    input_forget interleaved inverse is_causal keepdims largest layout new_axis noop_with_empty_axes
    onesided periodic reverse rotary_interleaved select_last_index sorted spatial storage_order
    training_mode unidirectional upper"""
# Factors and offsets. With an infinity or a NaN, equal formulas give different results.
_FINITE = "alpha beta bias cubic_coeff_a epsilon gamma momentum scale softcap spatial_scale"


@dataclass(frozen=True)
class _Rules:
    """The kinds that each input may have; after them, those in `repeated` come again and again.

    `other_attributes` is the type of those that are not named, if they must have one. `version` is
    the opset in which ONNX's checker can judge the node, if there is one.
    """

    inputs: list[str]
    repeated: list[str]
    attributes: Mapping[str, int]
    other_attributes: int | None = None
    version: int | None = None


def check_node(node: onnx.NodeProto, opset: int, inputs: Sequence[Value | None]) -> None:
    """Nothing is known of an operator that is neither the standard's nor ONNX Runtime's."""
    rules = _rules(domain_of(node), node.op_type, qualified_name(node), opset)
    named = {as_text(each.name, "the name of an attribute") for each in node.attribute}
    if len(named) < len(node.attribute):
        raise FormatError("it has two attributes of one name")
    if rules is None:
        return
    # The checker would copy a constant's data, and knows no names from round a subgraph.
    if rules.version and node.op_type != "Constant" and not subgraphs(node):
        _run_checker(node, rules.version)
    for attribute in node.attribute:
        wanted = rules.attributes.get(attribute.name, rules.other_attributes)
        if wanted not in (None, attribute.type):
            names = [AttributeProto.AttributeType.Name(x).lower() for x in (wanted, attribute.type)]
            raise FormatError(f"the attribute {attribute.name} needs {', not '.join(names)}")
        if attribute.i not in (0, 1) and attribute.name in _FLAGS.split():
            raise FormatError(f"{attribute.name} must be 0 or 1, got {attribute.i}")
        if not math.isfinite(attribute.f) and attribute.name in _FINITE.split():
            raise UnsupportedError(f"{node.op_type} with {attribute.name} = {attribute.f}")
    allowed = [*rules.inputs, *rules.repeated * len(inputs)]
    if any(inputs[len(allowed) :]):
        raise FormatError(f"it takes at most {len(allowed)} inputs, and has {len(inputs)}")
    for number, (value, kinds) in enumerate(zip(inputs, allowed, strict=False)):
        if value and (kind := _kind_of(value)) not in kinds:
            given = value.type if isinstance(value.type, TensorType) else _KINDS[kind][1]
            needs = " or ".join(_KINDS[letter][1] for letter in kinds) or "strings"
            raise FormatError(f"input {number} must be {needs}, and is {given}")


def _run_checker(node: onnx.NodeProto, version: int) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {node.domain: version}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise FormatError(str(error)) from error
    except UnicodeDecodeError as error:
        # Its complaint quotes a name that is not text.
        raise FormatError(error.object.decode(errors="replace")) from error


def _kind_of(value: Value) -> str:
    if not isinstance(value.type, TensorType):
        return "o" if getattr(value.type, "is_optional", False) else "s"
    return "f" if value.type.dtype.is_float else "i" if value.type.dtype.is_integer else "b"


@lru_cache(maxsize=1024)
def _rules(domain: str, op_type: str, name: str, opset: int) -> _Rules | None:
    if name in _FOREIGN_INPUTS:
        return _foreign_rules(name)
    return _standard_rules(domain, op_type, opset) if onnx.defs.has(op_type, domain) else None


def _foreign_rules(name: str) -> _Rules:
    once, _, repeated = _FOREIGN_INPUTS[name].rstrip(")").partition("(")
    types: dict[str, int] = {
        x: type for type, names in _FOREIGN_ATTRIBUTES.items() for x in names.split()
    }
    types.update(_EXCEPTIONS.get(name, {}))
    return _Rules([x.replace("n", "fi") for x in once], list(repeated), types, AttributeProto.INT)


def _standard_rules(domain: str, op_type: str, opset: int) -> _Rules:
    # Exporters use some operators in opsets from before the standard had them.
    version = max(1, min(opset, onnx.defs.onnx_opset_version()))
    while not onnx.defs.has(op_type, version, domain):
        version += 1
    schema: Any = onnx.defs.get_schema(op_type, version, domain)
    later = {each.name: each.types for each in onnx.defs.get_schema(op_type, domain).inputs}
    kinds = [_kinds_in({*each.types, *later.get(each.name, ())}) for each in schema.inputs]
    repeated = kinds[-1:] if schema.max_input > len(kinds) else []
    types = {name: int(each.type) for name, each in schema.attributes.items()}
    return _Rules(kinds, repeated, types, None, None if schema.deprecated else version)


def _kinds_in(types: set[str]) -> str:
    return "".join(x for x in _KINDS if any(re.match(_KINDS[x][0], type) for type in types))
