"""What a translator sees of a node, and the table of translators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tensmith.dtypes import DType
from tensmith.errors import VerifyError
from tensmith.frontends.onnx.deciding import ModelBuilder
from tensmith.frontends.onnx.fields import read_dtype
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.types import shape_of
from tensmith.ir import Value
from tensmith.loops.expr import ZERO, Expr
from tensmith.loops.operators import Scalar


class Attributes(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise VerifyError(f"the attribute {name} is missing")


@dataclass(frozen=True)
class Node:
    """`opset` is the version of the node's own domain. An input that is left out is None."""

    opset: int
    inputs: Sequence[Value | None]
    input_names: Sequence[str]
    attributes: dict[str, Any]
    output_count: int
    builder: ModelBuilder

    def __getitem__(self, number: int) -> Value:
        value = self.optional(number)
        if value is None:
            raise VerifyError(f"input {number} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [self[number] for number in range(len(self.inputs))]

    def optional(self, number: int) -> Value | None:
        return self.inputs[number] if number < len(self.inputs) else None

    def nonempty(self, number: int) -> Value | None:
        """An optional input for which exporters also write an empty tensor."""
        value = self.optional(number)
        return None if value is None or ZERO in shape_of(value) else value

    def choice(self, attribute: str, *choices: str) -> str:
        """A text attribute. The first choice is the default."""
        given: str = self.attributes.get(attribute, choices[0].encode()).decode(errors="replace")
        if given not in choices:
            raise VerifyError(f"{attribute} must be one of {list(choices)}, got {given!r}")
        return given

    def axis(self, default: int) -> int:
        """The attribute `axis`, counted from the start of the first input."""
        return axis_in(self.attributes.get("axis", default), len(shape_of(self[0])))

    def dtype(self, attribute: str, default: DType) -> DType:
        return read_dtype(self.attributes[attribute]) if self.attributes.get(attribute) else default

    def sizes(self, number: int) -> list[Expr]:
        """An input that decides a shape. What comes from data is read at run time."""
        return self.builder.read_sizes(self[number])

    def numbers(self, number: int) -> list[Scalar]:
        """If these depend on the model's inputs, it is compiled for each that a call brings."""
        return self.builder.numbers(self[number])

    def integer(self, number: int) -> int:
        """An input with one element, in the same way."""
        return int(*self.builder.numbers(self.builder.reshape(self[number], ())))

    def fixed(self, size: Expr) -> int:
        """A size that must be known when compiling, in the same way."""
        return int(self.builder.number(size))

    def integers(self, attribute: str, number: int) -> list[int] | None:
        """A list that was an attribute in older opsets, and is an input in newer ones."""
        if self.optional(number) is None:
            return self.attributes.get(attribute)
        return [int(value) for value in self.numbers(number)]


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise VerifyError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def of_rank(value: Value, *ranks: int) -> Value:
    if len(shape_of(value)) not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise VerifyError(f"expected a tensor of rank {wanted}, got {value.type}")
    return value


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    result = [axis_in(axis, rank) for axis in axes]
    if len(set(result)) < len(result):
        raise VerifyError(f"the axes {list(axes)} repeat")
    return result


Translator = Callable[[GraphBuilder, Node], Value | Sequence[Value]]
TRANSLATORS: dict[str, Translator] = {}


def translates(name: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS[name] = translator
        return translator

    return register
