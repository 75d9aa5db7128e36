"""The frame of the tensor dialect, and what every tensor operator must declare."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from tensmith import ir
from tensmith.dtypes import BOOL, INDEX
from tensmith.graph import folding
from tensmith.graph.interfaces import Constrains
from tensmith.graph.scoping import verify_depth, verify_sizes
from tensmith.graph.types import TensorType, dtype_of, shape_of
from tensmith.loops.expr import Buffer, Expr
from tensmith.loops.stmt import Requirement, Stmt
from tensmith.te.tensor import Computed, Placeholder, Tensor, define
from tensmith.te.value import Value, ValueLike, as_value, convert


class Fusion(enum.Enum):
    VIEW = "free to repeat wherever it is read, being only index arithmetic"
    POINTWISE = "each element costs a fixed amount of work"
    REDUCTION = "each element combines many of its operand's"
    CONTRACTION = "a reduction that reads each operand's elements many times"
    OPAQUE = "a statement of its own, over whole row-major arrays"


class TensorOp(ir.Operation, ir.Pure, ir.Foldable):
    """An operator with one result: a type rule, a tensor expression and a fusion kind.

    The expression is `compute`, in the kernel language, or `element`, in that of `loops`.
    """

    fusion: Fusion = Fusion.POINTWISE

    def infer(self, *operands: TensorType) -> TensorType:
        raise self.error("it has no type rule: define infer")

    def compute(self, index: tuple[Value, ...], *operands: Any) -> ValueLike:
        """The result's element at `index`. The operands are tensors, as in `ts.compute`."""
        raise self.error("it has no tensor expression: define compute")

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        """The result's element at `index`, in terms of loads from the operands."""
        value, dtype = as_value(self.compute(tuple(map(Value, index)), *operands)), self.type.dtype
        adapts = value.weak and dtype is not BOOL and (dtype.is_float or not value.dtype.is_float)
        if value.dtype is not dtype and not adapts:
            raise self.error(f"compute gives {value.dtype}, but infer says {dtype}")
        return convert(value, dtype)

    def define(self, name: str, *operands: Tensor) -> Computed:
        """The result. An operator whose elements depend on each other overrides this."""
        return define(name, self.type.shape, lambda index: self.element(index, *operands))

    def statement(self, result: Buffer, *operands: Buffer) -> Stmt:
        """What an opaque operator has in place of an expression."""
        raise self.error("it has no loops: define statement")

    @property
    def has_elements(self) -> bool:
        """Whether each element can be worked out by itself."""
        return self.fusion is not Fusion.OPAQUE and type(self).define is TensorOp.define

    @property
    def is_as_written(self) -> bool:
        """Whether it is a user's arithmetic, in which no reciprocal may stand for a division."""
        return type(self).compute is not TensorOp.compute

    @property
    def type(self) -> TensorType:
        assert isinstance(self.result.type, TensorType)
        return self.result.type

    @property
    def label(self) -> str:
        """A word for it in the names of kernels."""
        return self.name.rpartition(".")[2]

    def expect_indices(self, *exprs: Expr) -> None:
        self.expect(all(x.dtype is INDEX for x in exprs), "sizes and positions must be indices")

    def infer_types(self) -> Sequence[ir.Type]:
        types = [x.type for x in self.operands if isinstance(x.type, TensorType)]
        self.expect(len(types) == len(self.operands), "the operands must be tensors")
        result = self.infer(*types)
        self.expect(isinstance(result, TensorType), "infer must return a TensorType")
        return (result,)

    def fold(self, constants: Sequence[Any]) -> Sequence[object] | None:
        if None in constants or not (self.has_elements and folding.is_small(self.type.shape)):
            return None
        known: dict[Buffer, Sequence[Expr]] = {
            Placeholder("operand", shape_of(operand), dtype_of(operand)): elements
            for operand, elements in zip(self.operands, constants, strict=True)
        }
        elements = folding.evaluate(self.element, self.type.shape, known)
        return None if elements is None else (elements,)

    def materialize(self, builder: ir.Builder, constant: Any, type: ir.Type) -> ir.Value:
        from tensmith.graph.ops.sources import known  # noqa: PLC0415 (it imports this file)

        return known(builder, constant, self.type.shape, self.type.dtype)


class Require(ir.Operation, Constrains):
    """Something that the sizes must satisfy for the graph to mean anything."""

    name = "tensor.require"
    operand_count = 0
    requirement = ir.Attribute[Requirement]()

    def infer_types(self) -> Sequence[ir.Type]:
        return ()

    def requirements(self) -> list[Requirement]:
        return [self.requirement]


class Return(ir.Operation, ir.Terminator):
    name = "tensor.return"

    def infer_types(self) -> Sequence[ir.Type]:
        return ()


class Graph(ir.Operation, ir.Isolated):
    """A function over tensors. Its one block ends in a `Return`."""

    name = "tensor.graph"
    operand_count = 0
    region_count = 1
    symbol = ir.Attribute[str]()
    input_names = ir.Attribute[tuple[str, ...]]()
    output_names = ir.Attribute[tuple[str, ...]]()

    def infer_types(self) -> Sequence[ir.Type]:
        return ()

    def verify(self) -> None:
        self.expect(len(self.blocks) == 1, "expected one block")
        self.expect(isinstance(self.body.last, Return), "its block must end in tensor.return")
        inputs, outputs = self.body.arguments, self.outputs
        self.expect(
            len(inputs) == len(self.input_names) == len(set(self.input_names)),
            "each input needs a name of its own",
        )
        self.expect(0 < len(outputs) == len(self.output_names), "it needs outputs, each named")
        are_tensors = all(isinstance(value.type, TensorType) for value in (*inputs, *outputs))
        self.expect(are_tensors, "the inputs and outputs must be tensors")
        verify_depth(self.body)
        verify_sizes(self.body)

    @property
    def body(self) -> ir.Block:
        return self.regions[0].blocks[0]

    @property
    def outputs(self) -> list[ir.Value]:
        assert self.body.last is not None
        return self.body.last.operands
