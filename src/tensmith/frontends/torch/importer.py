"""Walks a region, and hands each node to its translator."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from numpy.typing import NDArray
from torch.fx import Node

from tensmith.dtypes import BOOL, FLOAT64, INT64, DType
from tensmith.errors import UnsupportedError
from tensmith.frontends.torch.call import (
    DTYPES,
    TRANSLATORS,
    Call,
    NeedsNumberError,
    example_of,
    name_of,
)
from tensmith.frontends.torch.layout import Layout
from tensmith.frontends.torch.partition import Region
from tensmith.frontends.torch.sizes import SYMBOLIC, Sizes, formula_of
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Graph
from tensmith.graph.types import TensorType, shape_of
from tensmith.ir import Location, Value
from tensmith.loops.expr import ONE, ZERO
from tensmith.ordering import inverse

_NUMBER_TYPES = {torch.SymInt: INT64, torch.SymFloat: FLOAT64, torch.SymBool: BOOL}


@dataclass(frozen=True)
class Translation:
    """The graph's inputs are the tensors that are not constants, each as it is stored; then the
    `scalars`; then for each of `sizes` an empty tensor, of shape (size, 0).

    It is of use only if no node was `refused`, and no more symbols need to be pinned.
    """

    graph: Graph
    scalars: Sequence[sympy.Basic]
    sizes: Sequence[sympy.Basic]
    refused: Mapping[Node, str]
    to_pin: Mapping[sympy.Symbol, int]


def input_layout(node: Node) -> Layout:
    return Layout.of(example_of(node), may_repeat=True)


def output_layout(node: Node) -> Layout:
    return Layout.of(example_of(node), may_repeat=False)


def translate(
    region: Region, pinned: Mapping[sympy.Symbol, int], constants: Mapping[Node, NDArray[Any]]
) -> Translation:
    """`constants` replace some of the region's inputs, and are in those inputs' layouts."""
    return _Importer(pinned).run(region, constants)


class _Importer:
    def __init__(self, pinned: Mapping[sympy.Symbol, int]) -> None:
        self.b = GraphBuilder({})
        self.sizes = Sizes(pinned)
        self.values: dict[Node, Any] = {}
        self.scalars: dict[tuple[sympy.Basic, DType], Value] = {}
        self.refused: dict[Node, str] = {}
        self.to_pin: dict[sympy.Symbol, int] = {}

    def run(self, region: Region, constants: Mapping[Node, NDArray[Any]]) -> Translation:
        b = self.b
        b.location = Location("the graph's arguments")
        for node in region.inputs:
            self.values[node] = self._input(node, constants.get(node))
        for node in region.nodes:
            if node.target is operator.getitem:
                self.values[node] = self.values[node.args[0]][node.args[1]]
            else:
                b.location = Location(_place(node))
                self.values[node] = self._results(node)
        outputs = {
            x.name: b.transpose(self.values[x], output_layout(x).order) for x in region.outputs
        }
        for dim in self.sizes.dims:
            b.add_input(f"size {dim}", TensorType((dim, ZERO), BOOL))
        sizes = list(self.sizes.dims.values())
        graph = b.finish("forward", outputs)
        return Translation(
            graph, [formula for formula, _ in self.scalars], sizes, self.refused, self.to_pin
        )

    def _input(self, node: Node, array: NDArray[Any] | None) -> Value:
        type, layout = self._type(example_of(node)), input_layout(node)
        if array is None:
            shape = tuple(layout.stored_shape(type.shape, ONE))
            stored = self.b.add_input(node.name, TensorType(shape, type.dtype))
        else:
            stored = self.b.constant(array)
        return self.b.broadcast(self.b.transpose(stored, inverse(layout.order)), type.shape)

    def _type(self, example: torch.Tensor) -> TensorType:
        return TensorType(tuple(map(self.sizes.of, example.shape)), DTYPES[example.dtype])

    def _results(self, node: Node) -> Any:
        example = example_of(node)
        several = isinstance(example, list | tuple)
        parts = example if several else [example]
        types = [self._type(x) if isinstance(x, torch.Tensor) else None for x in parts]
        results: Sequence[Value | None] = [None] * len(types)
        try:
            if any(type and ZERO not in type.shape for type in types):
                made = TRANSLATORS[name_of(node)](Call(self.b, node, types), *self._arguments(node))
                results = [made] if isinstance(made, Value) else made
        except NeedsNumberError as error:
            self.to_pin.update(self.sizes.traced_values(error.size))
        except UnsupportedError as error:
            self.refused[node] = str(error)
        fitted = [type and self._fitted(x, type) for x, type in zip(results, types, strict=True)]
        return fitted if several else fitted[0]

    def _fitted(self, x: Value | None, type: TensorType) -> Value:
        """Zeros stand for what has no elements, and for what will be translated again."""
        if x is None or ZERO in type.shape:
            return self.b.broadcast(self.b.scalar(0, type.dtype), type.shape)
        x = self.b.cast(x, type.dtype)
        if len(shape_of(x)) == len(type.shape):
            return self.b.broadcast(x, type.shape)
        return self.b.reshape(x, type.shape)

    def _arguments(self, node: Node) -> list[Any]:
        arguments = []
        for position, formal in enumerate(node.target._schema.arguments):
            if position < len(node.args):
                given = node.args[position]
            else:
                given = node.kwargs.get(formal.name, formal.default_value)
            arguments.append(self._argument(given, is_size="int" in str(formal.type)))
        return arguments

    def _argument(self, given: Any, *, is_size: bool) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(item, is_size=is_size) for item in given]
        if isinstance(given, complex):
            raise UnsupportedError("with a complex number")
        if not isinstance(given, Node):
            return given
        example = example_of(given)
        if not isinstance(example, SYMBOLIC):
            return self.values.get(given, example)
        if is_size:
            return self.sizes.of(example)
        key = (formula_of(example), _NUMBER_TYPES[type(example)])
        if key not in self.scalars:
            self.scalars[key] = self.b.add_input(given.name, TensorType((), key[1]))
        return self.scalars[key]


def _place(node: Node) -> str:
    """The operator, and the innermost line of the user's code that called it."""
    frames = [line.strip() for line in (node.stack_trace or "").splitlines() if 'File "' in line]
    own = [frame for frame in frames if torch.__path__[0] not in frame]
    return f"{name_of(node)} at {own[-1].removeprefix('File ')}" if own else name_of(node)
