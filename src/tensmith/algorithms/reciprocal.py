"""Multiplies by reciprocals, in the places where exported norms, softmax and GELU divide."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensmith.algorithms.rewriting import rewrite_tensors
from tensmith.loops import operators as ops
from tensmith.loops.build import apply, const, load
from tensmith.loops.expr import Apply, Buffer, Const, Expr, Load
from tensmith.loops.polynomial import product
from tensmith.loops.walk import rewriter
from tensmith.te.reduction import MAX, reduction_in
from tensmith.te.tensor import Computed, Tensor, reachable, through_views

# Between these a divisor's reciprocal is a normal number of every float type.
_LEAST, _MOST = 2.0**-14, 2.0**14


def multiply_by_reciprocals(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrites `x / sqrt(v)` as `x * (1 / sqrt(v))` where the root is shared by many elements.

    A square root is never so small or so large that its reciprocal overflows or goes subnormal. The
    same goes for a constant that divides the scores of a softmax, or the operand of erf.
    """
    return rewrite_tensors(outputs, partial(_rewrite, _loose_tensors(outputs)))


def _loose_tensors(outputs: Sequence[Tensor]) -> set[str]:
    """The names of those whose values go only into erf, or only into a softmax."""
    readers: dict[Buffer, list[Computed]] = {}
    loose: set[str] = set()
    for tensor in reversed(reachable(outputs)):
        if not isinstance(tensor, Computed):
            continue
        users = readers.get(tensor, [])
        if users and (_is_softmax(users) or all(_passes_on(x, loose) for x in users)):
            loose.add(tensor.name)
        for source in tensor.body.buffers:
            readers.setdefault(source, []).append(tensor)
    bodies = [x.body for users in readers.values() for x in users]
    is_wanted = any(isinstance(x, Apply) and x.op in (ops.EXP, ops.ERF) for x in bodies)
    return loose if is_wanted else set()


def _is_softmax(users: list[Computed]) -> bool:
    """Whether all that they do is find a row's peak and subtract it."""
    peaks = [x for x in users if (total := reduction_in(x.body)) and total.reducer is MAX]
    below = [x for x in users if isinstance(x.body, Apply) and x.body.op is ops.SUB]
    return len(peaks) == len(below) == len(users) / 2 == 1


def _passes_on(user: Computed, loose: set[str]) -> bool:
    match user.body:
        case Apply(ops.ERF):
            return True
        case Apply(ops.ADD) | Load():
            return user.name in loose
    return False


def _rewrite(loose: set[str], tensor: Computed) -> Expr:
    def rule(node: Expr) -> Expr:
        match node:
            case Apply(ops.DIV, (x, divisor)):
                match _constant(through_views(divisor)):
                    case Const(value) if (
                        tensor.name in loose and _LEAST < value < _MOST and not x.dtype.is_half
                    ):
                        return apply(ops.MUL, x, const(1 / value, x.dtype))
                    case Load(Computed(body=Apply(ops.SQRT)) as root, indices, predicate) if (
                        product(root.dims) is not product(tensor.dims)
                    ):
                        inverse = apply(ops.DIV, const(1, root.dtype), load(root, root.axes))
                        shared = Computed(f"{root.name}_reciprocal", root.axes, inverse)
                        return apply(ops.MUL, x, load(shared, indices, predicate))
        return node

    return rewriter(rule)(tensor.body)


def _constant(read: Expr) -> Expr:
    match read:
        case Load(Computed(body=Const() as value)):
            return value
    return read
