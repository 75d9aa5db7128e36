"""Operations that the host runs itself: branches, loops, and sizes that come from data.

Each `defines` symbolic sizes, which the types of later values may use.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith import ir
from tensmith.dtypes import BOOL, INDEX, INT64
from tensmith.graph.dialect import Return
from tensmith.graph.interfaces import Defines, Repeats
from tensmith.graph.types import TensorType, type_of
from tensmith.loops.expr import Dim, Expr

# A run-time integer is clamped to this, which leaves room to add a few of them.
LARGEST_SIZE = 1 << 60
CONDITION = TensorType((), BOOL)


class Control(ir.Operation, Defines):
    defines = ir.Attribute[tuple[Dim, ...]]()

    def infer_types(self) -> Sequence[ir.Type] | None:
        return None if self.regions else ()

    def yielded(self, number: int = 0) -> list[ir.Value]:
        """What a region ends with."""
        blocks = self.regions[number].blocks
        self.expect(len(blocks) == 1, "a region must have one block")
        if not isinstance(last := blocks[0].last, Return):
            raise self.error("a region must end in tensor.return")
        return last.operands

    def expect_flow(self, sources: Sequence[TensorType], targets: Sequence[ir.Value]) -> None:
        """A target has its source's type, but for the sizes that this operation defines."""
        self.expect(len(sources) == len(targets), f"expected {len(targets)} values")
        for source, target in zip(sources, map(type_of, targets), strict=True):
            pairs = zip(source.shape, target.shape, strict=False)
            fits = source.dtype is target.dtype and len(source.shape) == len(target.shape)
            fits = fits and all(new is old or new in self.defines for old, new in pairs)
            self.expect(fits, f"{source} cannot become {target}")


class ReadSizes(Control):
    """Defines how far its int64 scalar is above zero, and how far it is below."""

    name = "tensor.read_sizes"
    operand_count = 1

    def verify(self) -> None:
        self.expect(self.operands[0].type is TensorType((), INT64), "expected an int64 scalar")
        self.expect(len(self.defines) == 2, "it defines two sizes")


class NameSize(Control):
    """Defines a size as `value`, or as 0 if that is negative."""

    name = "tensor.name_size"
    operand_count = 0
    value = ir.Attribute[Expr]()

    def verify(self) -> None:
        self.expect(self.value.dtype is INDEX and len(self.defines) == 1, "it defines one size")


class Branch(Control):
    """Runs its first region if the condition holds, and otherwise its second."""

    name = "tensor.branch"
    operand_count = 1
    region_count = 2

    def verify(self) -> None:
        self.expect(self.operands[0].type is CONDITION, "the condition must be a bool scalar")
        for number in (0, 1):
            self.expect_flow(list(map(type_of, self.yielded(number))), self.results)
            self.expect(not self.blocks[number].arguments, "its regions take no arguments")


class Loop(Control, Repeats):
    """Runs its region at most `limit` times; if `conditional`, while its first carried value holds.

    The region takes the step's number and the carried values, and ends with the next ones and
    then the values to stack. The results are the last carried values, and then the stacks.
    """

    name = "tensor.loop"
    region_count = 1
    limit = ir.Attribute[Expr]()
    conditional = ir.Attribute[bool]()

    def verify(self) -> None:
        types, count = list(map(type_of, self.yielded())), len(self.operands)
        arguments = self.blocks[0].arguments
        self.expect(self.limit.dtype is INDEX and self.limit.low >= 0, "the limit must be a size")
        self.expect(bool(arguments), "its region takes the step's number")
        self.expect(arguments[0].type is TensorType((), INT64), "a step is an int64 scalar")
        if self.conditional:
            self.expect(types[:1] == [CONDITION], "the first carried value must be a bool scalar")
        self.expect_flow(list(map(type_of, self.operands)), arguments[1:])
        self.expect_flow(types[:count], arguments[1:])
        steps = Dim("") if self.conditional else self.limit
        stacks = [TensorType((steps, *each.shape), each.dtype) for each in types[count:]]
        self.expect_flow([*map(type_of, arguments[1:]), *stacks], self.results)
