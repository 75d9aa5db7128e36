"""Divides a softmax by its total after the product that reads it, as attention does."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.algorithms.rewriting import rewrite_tensors
from tensmith.loops import operators as ops
from tensmith.loops.build import all_of, apply, less, select
from tensmith.loops.expr import TRUE, Apply, Expr, Load
from tensmith.loops.walk import replacer
from tensmith.te.reduction import MAX, SUM, Reduce, reduction_in
from tensmith.te.tensor import Computed, Tensor, expand_read, through_views


def normalize_products(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrites `sum(e / total * v)` as `sum(e * v) / total`, where `e` is `exp(x - max(x))`."""
    return rewrite_tensors(outputs, _rewrite)


def _rewrite(tensor: Computed) -> Expr:
    whole = reduction_in(tensor.body)
    if not (whole and whole.is_sum_of_products and whole.condition is TRUE) or tensor.itself:
        return tensor.body
    for weight, value in (whole.terms, whole.terms[::-1]):
        match _definition(weight):
            case Apply(ops.MUL | ops.DIV as op, (exponential, scale)):
                scale = through_views(scale)
                is_shared = scale.variables.isdisjoint(whole.axes) and not scale.can_fail
                # A sum of no terms is 0, and must not become 0 / 0.
                if is_shared and _is_below_peak(exponential):
                    total = Reduce(SUM, whole.axes, (exponential, value, TRUE), 0)
                    scaled = select(_has_terms(whole), apply(op, total, scale), total)
                    return replacer({whole: scaled})(tensor.body)
    return tensor.body


def _has_terms(reduction: Reduce) -> Expr:
    return all_of(less(0, axis.extent) for axis in reduction.axes)


def _definition(read: Expr) -> Expr:
    """What a read of a computed tensor stands for, past any views."""
    read = through_views(read)
    if isinstance(read, Load) and isinstance(read.buffer, Computed) and not read.buffer.itself:
        return expand_read(read, read.buffer.axes, read.buffer.body)
    return read


def _is_below_peak(read: Expr) -> bool:
    """Whether it is the exponential of a value less the largest of its kind, and so at most 1."""
    match _definition(read):
        case Apply(ops.EXP, (exponent,)):
            match _definition(exponent):
                case Apply(ops.SUB, (x, peak)):
                    return _is_peak_of(_definition(peak), through_views(x))
    return False


def _is_peak_of(peak: Expr, x: Expr) -> bool:
    if isinstance(peak, Apply) and peak.op is ops.MAX:
        return any(_is_peak_of(_definition(side), x) for side in peak.args)
    is_largest = isinstance(peak, Reduce) and peak.reducer is MAX
    return is_largest and through_views(peak.args[0]).buffers == x.buffers
