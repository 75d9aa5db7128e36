"""Rounds a contraction's factors to bfloat16. The sum stays float32."""

from __future__ import annotations

from tensmith.algorithms.products import Factor, Product, stored
from tensmith.algorithms.words import dot_product
from tensmith.dtypes import BFLOAT16, FLOAT32
from tensmith.loops.build import cast
from tensmith.loops.expr import TRUE, Cast, Const, Expr
from tensmith.target import Target
from tensmith.te.intrinsics import dot_bf16
from tensmith.te.reduction import SUM, Reduce

# Without the instruction: a pass that rounds a factor is lost among this many uses of each element;
_MANY_USES = 512
# and weights with no more uses than this wait for memory, so that widening them on the way is free.
_FEW_USES = 4


def in_bfloat16(whole: Product, target: Target) -> Expr:
    if dot_bf16.is_fast_on(target):
        return dot_product(whole, dot_bf16, _narrow(whole.rows), _narrow(whole.panel))
    widened = _for_tensor_cores if target.gpu else _widened
    terms = [widened(whole, factor) for factor in (whole.rows, whole.panel)]
    return Reduce(SUM, whole.reduction.axes, (*terms, TRUE), 0)


def _narrow(factor: Factor) -> Expr:
    return factor.value.args[0] if _is_bfloat16(factor) else cast(factor.value, BFLOAT16)


def _is_bfloat16(factor: Factor) -> bool:
    return isinstance(factor.value, Cast) and factor.value.value.dtype is BFLOAT16


def _for_tensor_cores(whole: Product, factor: Factor) -> Expr:
    narrow = _narrow(factor)
    if not _is_bfloat16(factor):
        narrow = stored(f"{whole.name}_rounded", narrow, factor.axes)
    return cast(factor.in_product(narrow), FLOAT32)


def _widened(whole: Product, factor: Factor) -> Expr:
    """For float32 arithmetic. Beside constant weights, activations are left as they are."""
    name, value, uses = f"{whole.name}_rounded", factor.value, whole.reuse(factor)
    is_cheap = factor.is_constant if whole.panel.is_constant else uses >= _MANY_USES
    if _is_bfloat16(factor) or not is_cheap:
        return factor.in_product(value)
    if uses <= _FEW_USES and all(isinstance(axis.extent, Const) for axis in whole.axes):
        return cast(stored(name, _narrow(factor), factor.axes), FLOAT32)
    return factor.in_product(stored(name, cast(_narrow(factor), FLOAT32), factor.axes))
