"""What each value of `precision=` does to tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, get_args

from tensmith.algorithms.bfloat16 import in_bfloat16
from tensmith.algorithms.int8 import in_int8
from tensmith.algorithms.pairing import in_pairs, pairing_pays
from tensmith.algorithms.products import Product, product_in
from tensmith.algorithms.rewriting import rewrite_tensors
from tensmith.algorithms.winograd import by_winograd
from tensmith.algorithms.words import suit_bytes
from tensmith.dtypes import BFLOAT16, FLOAT32, INT32
from tensmith.errors import UnsupportedError
from tensmith.loops.estimates import steps
from tensmith.loops.expr import Expr
from tensmith.loops.walk import replacer
from tensmith.target import Target
from tensmith.te.intrinsics import dot_bf16
from tensmith.te.reduction import reduction_in
from tensmith.te.tensor import Computed, Tensor, reachable

Precision = Literal["float32", "fast", "bfloat16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

FEWEST_TERMS = 8
# For a product of two factors that both change from call to call.
_FEWEST_LIVE_TERMS = 128
_MOST_COPIED = 1 / 64
# A batch of them whose sizes only the call knows is attention, perhaps of one query.
_MOST_COPIED_IN_BATCH = 1 / 256


def as_precision(name: object) -> Precision:
    if not isinstance(name, str) or name not in PRECISIONS:
        raise UnsupportedError(f"precision {name!r} is not one of {list(PRECISIONS)}")
    return PRECISIONS[PRECISIONS.index(name)]


def at_precision(outputs: Sequence[Tensor], precision: Precision, target: Target) -> list[Tensor]:
    """The outputs, with their contractions done the cheapest way that `precision` allows."""
    if precision == "fast" and target.gpu:
        # A GPU has no idle adders, and its products are too cheap to trade for passes over memory.
        precision = "float32"
    if precision == "float32" and not any(map(_sums_integers, reachable(outputs))):
        return list(outputs)
    if precision == "fast" or (precision == "bfloat16" and dot_bf16.is_fast_on(target)):
        # What this leaves are matrix products, which the next step may make cheaper again.
        factors = FLOAT32 if precision == "fast" else BFLOAT16
        outputs = _rewrite_products(
            outputs, lambda x: _is_float(x) and by_winograd(x, target, factors)
        )
    return _rewrite_products(outputs, partial(_cheaper, precision, target))


def _cheaper(precision: Precision, target: Target, whole: Product) -> Expr | None:
    if not _is_float(whole):
        return suit_bytes(whole, target)
    if precision == "fast":
        return in_pairs(whole) if pairing_pays(whole, target) else None
    if precision == "float32" or not _narrowing_pays(whole):
        return None
    return in_bfloat16(whole, target) if precision == "bfloat16" else in_int8(whole, target)


def _sums_integers(tensor: Tensor) -> bool:
    reduction = reduction_in(tensor.body) if isinstance(tensor, Computed) else None
    return reduction is not None and reduction.dtype is INT32


def _is_float(whole: Product) -> bool:
    return whole.reduction.dtype is FLOAT32


def _narrowing_pays(whole: Product) -> bool:
    """Constant weights are converted only once. Attention has none, and too little reuse."""
    if whole.panel.is_constant:
        return steps(whole.summed) >= FEWEST_TERMS
    is_batch = any(axis in whole.panel.kept for axis in whole.rows.kept)
    most = _MOST_COPIED_IN_BATCH if is_batch else _MOST_COPIED
    return steps(whole.summed) >= _FEWEST_LIVE_TERMS and whole.copied_per_term() <= most


def _rewrite_products(
    outputs: Sequence[Tensor], method: Callable[[Product], Expr | Literal[False] | None]
) -> list[Tensor]:
    def rule(tensor: Computed) -> Expr:
        if (whole := product_in(tensor)) and (total := method(whole)):
            return replacer({whole.reduction: total})(tensor.body)
        return tensor.body

    return rewrite_tensors(outputs, rule)
