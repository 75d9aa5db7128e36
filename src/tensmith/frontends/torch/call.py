"""What a translator sees of an operator's call, and the table of translators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._guards import detect_fake_mode

from tensmith.dtypes import BOOL, FLOAT32, STORABLE, DType
from tensmith.errors import UnsupportedError
from tensmith.graph.builder import GraphBuilder, Operand
from tensmith.graph.types import Shape, TensorType, dtype_of, shape_of
from tensmith.ir import Value
from tensmith.loops.expr import Expr
from tensmith.loops.polynomial import Index, as_index, constant_of

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in STORABLE}


class NeedsNumberError(UnsupportedError):
    """A size must be known when compiling, so each of its values gets code of its own."""

    def __init__(self, size: Expr) -> None:
        super().__init__(f"{size} must be known when compiling")
        self.size = size


@dataclass(frozen=True)
class Call:
    """PyTorch has worked out the type of each result. One that is absent has None."""

    b: GraphBuilder
    node: torch.fx.Node
    types: Sequence[TensorType | None]

    @property
    def type(self) -> TensorType:
        return next(filter(None, self.types))

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def wide(self) -> DType:
        """The type to compute in: halves round once, at the end of an operator."""
        return FLOAT32 if self.dtype.is_half else self.dtype

    def typed(self, x: Operand, dtype: DType | None = None) -> Value:
        """A tensor or a number, as a tensor of `dtype`; by default, of the result's type."""
        dtype = dtype or self.dtype
        return self.b.cast(x, dtype) if isinstance(x, Value) else self.b.scalar(x, dtype)

    def widened(self, x: Operand) -> Value:
        return self.typed(x, self.wide)

    def choose(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        """A number takes the type of the other side."""
        dtype = next((dtype_of(x) for x in (chosen, otherwise) if isinstance(x, Value)), None)
        sides = (self.typed(side, dtype) for side in (chosen, otherwise))
        return self.b.select(self.typed(condition, BOOL), *sides)

    def filled(self, x: Operand, shape: Shape | None = None) -> Value:
        return self.b.broadcast(self.typed(x), self.shape if shape is None else shape)


def axis_of(x: Value, dim: int) -> int:
    """PyTorch has checked the range. It lets a scalar have the axes 0 and -1."""
    return dim % max(len(shape_of(x)), 1)


def axes_of(x: Value, dims: int | Iterable[int] | None) -> list[int]:
    """No axes means all of them."""
    rank = len(shape_of(x))
    chosen = [dims] if isinstance(dims, int) else list(dims or range(rank))
    return sorted({dim % rank for dim in chosen}) if rank else []


def at_least_1d(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, shape_of(x) or (1,))


def number(size: Index) -> int:
    known = constant_of(as_index(size))
    if known is None:
        raise NeedsNumberError(as_index(size))
    return known


# It takes a Call and then every argument in the schema's order, with defaults filled in. A tensor
# is a Value; a symbolic number is an Expr where the schema wants a size, and otherwise a Value.
# The importer casts what it returns, and adds or drops axes of size 1, to give the Call's types.
Translator = Callable[..., Value | Sequence[Value | None]]
Function = TypeVar("Function", bound=Translator)
TRANSLATORS: dict[str, Translator] = {}
# Operators that compute nothing. PyTorch repeats them for whoever reads them outside our code.
WEIGHTLESS: set[str] = set()


def translates(names: str, *, weightless: bool = False) -> Callable[[Function], Function]:
    """`names` are overloads, such as "add.Tensor neg prims::iota", by default in `aten`."""

    def register(translator: Function) -> Function:
        full = [name if "::" in name else f"aten::{name}" for name in names.split()]
        TRANSLATORS.update(dict.fromkeys(full, translator))
        WEIGHTLESS.update(full * weightless)
        return translator

    return register


def name_of(node: torch.fx.Node) -> str:
    target = node.target
    if isinstance(target, torch._ops.OperatorBase):
        return str(target.name())
    return str(getattr(target, "__name__", target))


def complete_examples(graph: torch.fx.Graph, inputs: Sequence[Any]) -> None:
    """AOTAutograd has not traced the nodes that it adds while splitting off the backward pass."""
    for node, example in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        node.meta.setdefault("val", example)
    for node in graph.nodes:
        if node.op == "call_function" and "val" not in node.meta and node.users:
            with detect_fake_mode(example_of(node.all_input_nodes)):
                node.meta["val"] = node.target(*example_of(node.args), **example_of(node.kwargs))


def example_of(argument: Any) -> Any:
    """What PyTorch traced in place of a node: fake tensors and symbolic numbers."""
    return torch.fx.node.map_arg(argument, lambda node: node.meta.get("val"))
