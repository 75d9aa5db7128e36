"""Lets one translator use another, for operators that are defined as several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx

from tensmith.errors import UnsupportedError
from tensmith.frontends.onnx.node import TRANSLATORS, Attributes, Node
from tensmith.graph.decompose.recurrent import Activation
from tensmith.graph.decompose.terms import Term
from tensmith.ir import Value
from tensmith.loops.operators import TANH

# The activations that other operators can name, and the parameters that each takes.
_PARAMETERS = {
    "Affine": ("alpha", "beta"), "Clip": ("min", "max"), "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",), "Relu": (),
    "ScaledTanh": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (),
    "Softsign": (), "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip


def standard(node: Node, op_type: str, /, *inputs: Value | None, **attributes: Any) -> list[Value]:
    """The results of one of ONNX's own operators, in the newest opset."""
    newest, given = onnx.defs.onnx_opset_version(), Attributes(attributes)
    inner = replace(node, opset=newest, inputs=inputs, attributes=given, output_count=1)
    made = TRANSLATORS[op_type](node.builder, inner)
    return list(made) if isinstance(made, Sequence) else [made]


def activation(node: Node, name: bytes, *supplies: Iterator[float]) -> Activation:
    """It takes its first parameter, if it has one, from the first supply; and so on."""
    text = name.decode(errors="replace")
    kind = next((each for each in _PARAMETERS if each.lower() == text.lower()), None)
    if kind is None:
        raise UnsupportedError(f"the activation {text!r}")
    taken = zip(_PARAMETERS[kind], (next(supply, None) for supply in supplies), strict=False)
    given = {parameter: value for parameter, value in taken if value is not None}

    def apply(x: Term) -> Term:
        if kind == "Affine":
            return x * given.get("alpha", 1) + given.get("beta", 0)
        if kind == "ScaledTanh":
            return (x * given.get("beta", 1)).apply(TANH) * given.get("alpha", 1)
        return Term(x.b, standard(node, kind, x.value, **given)[0])

    return apply


def term(node: Node, number: int) -> Term | None:
    """An optional input."""
    value = node.optional(number)
    return Term(node.builder, value) if value else None


def refuse(node: Node, *inputs: int, attributes: Sequence[str] = ()) -> None:
    """For the settings of an operator that are not translated."""
    found = [f"input {number}" for number in inputs if node.optional(number)]
    found += [name for name in attributes if node.attributes.get(name)]
    if found:
        raise UnsupportedError(f"this operator with {' and '.join(found)}")
