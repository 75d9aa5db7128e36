"""Divides a row by a square root through one reciprocal, as exported norms need."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.loops import operators as ops
from tensmith.loops.build import apply, const, load
from tensmith.loops.expr import Apply, Buffer, Expr, Load
from tensmith.loops.polynomial import product
from tensmith.loops.walk import load_rewriter, rewriter
from tensmith.te.tensor import Computed, Tensor, reachable, through_views


def multiply_by_reciprocals(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrites `x / sqrt(v)` as `x * (1 / sqrt(v))` where the root is shared by many elements.

    A square root is never so small or so large that its reciprocal overflows or goes subnormal.
    """
    replaced: dict[Buffer, Tensor] = {}
    for tensor in reachable(outputs):
        if isinstance(tensor, Computed):
            reread = load_rewriter(
                replaced, lambda x: load(replaced[x.buffer], x.indices, x.predicate)
            )
            body = _rewrite(tensor, reread(tensor.body))
            if body is not tensor.body:
                replaced[tensor] = tensor.with_body(body)
    return [replaced.get(tensor, tensor) for tensor in outputs]


def _rewrite(tensor: Computed, body: Expr) -> Expr:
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

    return rewriter(rule)(body)
