"""Divides a softmax by its total after the product that reads it, as attention does."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensmith.algorithms.rewriting import rewrite_tensors
from tensmith.dtypes import FLOAT32
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, const, less, select
from tensmith.loops.expr import TRUE, Apply, Buffer, Expr, Load, Var
from tensmith.loops.walk import replacer, substitute
from tensmith.te.reduction import MAX, SUM, Reduce, Reducer, reduction_in
from tensmith.te.tensor import Computed, Tensor, expand_read, reachable, tensors_read, through_views

# Below this a float32 weight is subnormal, and each product with it a hundred times as slow.
_LEAST_EXPONENT = -87.3


def normalize_products(outputs: Sequence[Tensor], *, may_flush: bool) -> list[Tensor]:
    """Rewrites `sum(e / total * v)` as `sum(e * v) / total`, where `e` is `exp(x - max(x))`.

    With `may_flush`, if only sums read `e`, a subnormal one counts as 0 beside the largest's 1.
    """
    weights: set[Buffer] = set()
    outputs = rewrite_tensors(outputs, lambda tensor: _divide_last(tensor, weights))
    if not (weights and may_flush):
        return outputs
    for tensor in reachable(outputs):
        if isinstance(tensor, Computed) and not reduction_in(tensor.body):
            weights.difference_update(tensors_read(tensor.body))
    bodies = {x.body for x in weights.difference(outputs) if isinstance(x, Computed)}
    return rewrite_tensors(outputs, lambda x: _flushed(x.body) if x.body in bodies else x.body)


def _flushed(exponential: Expr) -> Expr:
    (x,) = exponential.args
    if x.dtype is not FLOAT32:
        return exponential
    is_tiny = apply(ops.LT, x, const(_LEAST_EXPONENT, x.dtype))
    return apply(ops.EXP, select(is_tiny, const(-math.inf, x.dtype), x))


def _divide_last(tensor: Computed, weights: set[Buffer]) -> Expr:
    """Adds the tensor of exponentials to `weights`."""
    whole = reduction_in(tensor.body)
    if not (whole and whole.is_sum_of_products and whole.condition is TRUE) or tensor.itself:
        return tensor.body
    for weight, value in (whole.terms, whole.terms[::-1]):
        match _definition(weight):
            case Apply(ops.MUL | ops.DIV as op, (exponential, scale)):
                exponential, scale = through_views(exponential), through_views(scale)
                is_shared = scale.variables.isdisjoint(whole.axes) and not scale.can_fail
                is_softmax = is_shared and _is_below_peak(exponential, whole.axes)
                is_softmax = is_softmax and _is_total_of(scale, exponential, whole.axes, op)
                if is_softmax and isinstance(exponential, Load):
                    weights.add(exponential.buffer)
                    total = Reduce(SUM, whole.axes, (exponential, value, TRUE), 0)
                    # A sum of no terms is 0, and must not become 0 / 0.
                    has_terms = all_of(less(0, axis.extent) for axis in whole.axes)
                    scaled = select(has_terms, apply(op, total, scale), total)
                    return replacer({whole: scaled})(tensor.body)
    return tensor.body


def _definition(read: Expr) -> Expr:
    """What a read of a computed tensor stands for, past any views."""
    read = through_views(read)
    if isinstance(read, Load) and isinstance(read.buffer, Computed) and not read.buffer.itself:
        return expand_read(read, read.buffer.axes, read.buffer.body)
    return read


def _is_below_peak(read: Expr, axes: Sequence[Var]) -> bool:
    """Whether it is the exponential of a value less the largest along `axes`, which gives 1."""
    match _definition(read):
        case Apply(ops.EXP, (exponent,)):
            match _definition(exponent):
                case Apply(ops.SUB, (x, peak)):
                    return _reduces(MAX, _definition(peak), through_views(x), axes)
    return False


def _is_total_of(scale: Expr, weight: Expr, axes: Sequence[Var], op: ops.Operator) -> bool:
    """Whether `op` divides by the sum of the weights, as it is or through a reciprocal."""
    match op, _definition(scale):
        case ops.MUL, Apply(ops.DIV, (one, total)):
            is_one = _definition(one) is const(1, one.dtype)
            return is_one and _reduces(SUM, _definition(total), weight, axes)
        case ops.DIV, total:
            return _reduces(SUM, total, weight, axes)
    return False


def _reduces(reducer: Reducer, value: Expr, x: Expr, axes: Sequence[Var]) -> bool:
    """Whether `value` is that reduction of `x`, perhaps raised to some floor."""
    if isinstance(value, Apply) and value.op is ops.MAX:
        return any(_reduces(reducer, _definition(side), x, axes) for side in value.args)
    if not (isinstance(value, Reduce) and value.reducer is reducer and value.condition is TRUE):
        return False
    if len(value.terms) > 1 or [k.extent for k in value.axes] != [k.extent for k in axes]:
        return False
    return through_views(substitute(value.args[0], dict(zip(value.axes, axes, strict=True)))) is x
