"""Divides a row by a square root through one reciprocal, as exported norms need."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.algorithms.rewriting import rewrite_tensors
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, const, load
from tensmith.loops.expr import Apply, Expr, Load
from tensmith.loops.polynomial import product
from tensmith.loops.walk import rewriter
from tensmith.te.tensor import Computed, Tensor, through_views


def multiply_by_reciprocals(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrites `x / sqrt(v)` as `x * (1 / sqrt(v))` where the root is shared by many elements.

    A square root is never so small or so large that its reciprocal overflows or goes subnormal.
    """
    return rewrite_tensors(outputs, _rewrite)


def _rewrite(tensor: Computed) -> Expr:
    def rule(node: Expr) -> Expr:
        match node:
            case Apply(ops.DIV, (x, divisor)):
                match through_views(divisor):
                    case Load(Computed(body=Apply(ops.SQRT)) as root, indices, predicate) if (
                        product(root.dims) is not product(tensor.dims)
                    ):
                        inverse = apply(ops.DIV, const(1, root.dtype), load(root, root.axes))
                        shared = Computed(f"{root.name}_reciprocal", root.axes, inverse)
                        return apply(ops.MUL, x, load(shared, indices, predicate))
        return node

    return rewriter(rule)(tensor.body)
