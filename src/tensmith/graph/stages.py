"""Tensor expressions that a user wrote, as operators of a graph, so that they fuse like any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensmith import ir
from tensmith.graph.builder import GraphBuilder
from tensmith.graph.dialect import Fusion, TensorOp
from tensmith.graph.types import TensorType
from tensmith.loops.expr import Buffer, Dim, Expr, Symbol, Var
from tensmith.loops.walk import redirector, rewriter, substitute
from tensmith.te.reduction import Reduce, reduction_in, reductions_in
from tensmith.te.tensor import Computed, Constant, Tensor, reachable, tensors_read


class Stage(TensorOp):
    """The operands are for the tensors that `tensor` reads."""

    name = "kernel.stage"
    is_as_written = True
    tensor = ir.Attribute[Computed]()
    sizes = ir.Attribute[tuple[tuple[Dim, Expr], ...]]()

    @property
    def label(self) -> str:
        return self.tensor.name

    def infer(self, *operands: TensorType) -> TensorType:
        shape = tuple(substitute(size, dict(self.sizes)) for size in self.tensor.dims)
        return TensorType(shape, self.tensor.dtype)

    def fold(self, constants: object) -> None:
        return None

    def element(self, index: Sequence[Expr], *operands: Buffer) -> Expr:
        body = self.tensor.body
        values: dict[Symbol, Expr] = dict(self.sizes)
        # An axis carries its extent, so new sizes need new axes.
        axes = [axis for reduction in reductions_in(body) for axis in reduction.axes]
        renewed = {axis: Var(axis.name, substitute(axis.extent, values)) for axis in axes}
        values.update([*renewed.items(), *zip(self.tensor.axes, index, strict=True)])

        def over_new_axes(node: Expr) -> Expr:
            if not isinstance(node, Reduce):
                return node
            own = tuple(renewed[axis] for axis in node.axes)
            return Reduce(node.reducer, own, node.args, node.component)

        given = dict(zip(tensors_read(body), operands, strict=True))
        return redirector(given)(substitute(rewriter(over_new_axes)(body), values))


class ReducingStage(Stage):
    name = "kernel.reducing_stage"
    fusion = Fusion.REDUCTION


class ContractingStage(Stage):
    name = "kernel.contracting_stage"
    fusion = Fusion.CONTRACTION


def are_plain(outputs: Sequence[Tensor]) -> bool:
    """Whether each element of each tensor stands alone, as those of a scan or a scatter do not."""
    tensors = [x for x in reachable(outputs) if isinstance(x, Computed)]
    return all(type(x) is Computed and len(x.family) == 1 for x in tensors)


def add_stages(
    b: GraphBuilder,
    outputs: Sequence[Tensor],
    inputs: Mapping[Tensor, ir.Value],
    sizes: Mapping[Dim, Expr],
) -> list[ir.Value]:
    values = dict(inputs)
    for tensor in reachable(outputs):
        if isinstance(tensor, Constant):
            values[tensor] = b.constant(tensor.data)
        elif isinstance(tensor, Computed):
            operands = [values[source] for source in tensors_read(tensor.body)]
            stage = b.create(_kind(tensor), *operands, tensor=tensor, sizes=tuple(sizes.items()))
            values[tensor] = stage.result
    return [values[output] for output in outputs]


def _kind(tensor: Computed) -> type[Stage]:
    if (reduction := reduction_in(tensor.body)) is None:
        return Stage
    shares = any(not term.variables.issuperset(tensor.axes) for term in reduction.terms)
    return ContractingStage if reduction.is_sum_of_products and shares else ReducingStage
