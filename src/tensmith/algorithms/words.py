"""Puts a product of narrow numbers in the form that a dot-product instruction takes."""

from __future__ import annotations

from tensmith.algorithms.products import Factor, Product, stored
from tensmith.dtypes import INT8, INT16, INT32, UINT8, DType
from tensmith.loops.build import cast, const, less
from tensmith.loops.dots import part_of
from tensmith.loops.estimates import steps
from tensmith.loops.expr import TRUE, Cast, Expr, Load, Var, Word
from tensmith.loops.index import ceildiv, floordiv, mod
from tensmith.loops.math.terms import Term
from tensmith.loops.polynomial import add, mul, product
from tensmith.loops.walk import substitute, where
from tensmith.target import Target
from tensmith.te.intrinsics import DotIntrinsic, dot_i8_i8, dot_i16_i16, dot_u8_i8
from tensmith.te.reduction import SUM, Reduce, reduce

# With fewer uses than this for each byte of the panel, a copy of it costs more than it saves.
_LEAST_REUSE = 4


def byte_dot(target: Target) -> DotIntrinsic | None:
    """The best for bytes. In 16 bits they take half the time of 32, and cannot saturate."""
    return next((x for x in (dot_u8_i8, dot_i8_i8, dot_i16_i16) if x.is_fast_on(target)), None)


def dot_product(whole: Product, dot: DotIntrinsic, rows: Expr, panel: Expr) -> Reduce:
    """The sum for these narrow values of the factors, which zeros fill up to whole words."""
    old, length = whole.depth, dot.length
    words = Var("word", ceildiv(old.extent, length))
    depth = Var(old.name, mul(words.extent, length))

    def at(value: Expr, place: Expr) -> Expr:
        value = substitute(value, {old: place})
        return where(less(place, old.extent), value, const(0, value.dtype))

    def held(factor: Factor, value: Expr, name: str) -> Expr:
        value = at(value, depth)
        if isinstance(value, Load) and value.predicate is TRUE and depth in value.indices:
            return value
        return stored(f"{whole.name}_{name}", value, (*factor.axes, depth))

    first, second = dot.factors
    left = held(whole.rows, cast(rows, first), "rows")
    if whole.panel.is_constant:
        right = cast(held(whole.panel, panel, "panel"), second)
    else:
        # It is packed at each call, and whole words move as quickly as float32.
        parts = [at(cast(panel, second), add(mul(words, length), n)) for n in range(length)]
        word = stored(f"{whole.name}_words", Word(tuple(parts)), (*whole.panel.axes, words))
        word = substitute(word, {words: floordiv(depth, length)})
        right = part_of(word, mod(depth, length), second)
    terms = (dot.term(whole.rows.in_product(left)), dot.term(right))
    return Reduce(SUM, (*whole.summed[:-1], depth), (*terms, TRUE), 0)


def suit_bytes(whole: Product, target: Target) -> Expr | None:
    """An integer product of bytes, exactly, on whichever types the target multiplies."""
    factors = (whole.rows, whole.panel)
    narrow = [x.value.value for x in factors if isinstance(x.value, Cast)]
    narrow = [x for x in narrow if x.dtype in (UINT8, INT8)]
    dot = byte_dot(target)
    if not dot or len(narrow) < 2 or whole.reduction.dtype is not INT32:
        return None
    if not whole.panel.is_constant and whole.reuse(whole.panel) < _LEAST_REUSE:
        return None
    if steps(whole.summed) < 2 * dot.length:
        return None
    shifts = [_shift(x.dtype, wanted) for x, wanted in zip(narrow, dot.factors, strict=True)]
    moved = [
        (Term(x).astype(wanted) ^ 128).expr if shift else x
        for x, wanted, shift in zip(narrow, dot.factors, shifts, strict=True)
    ]
    total = Term(dot_product(whole, dot, *moved))
    for other, shift in zip(reversed(factors), shifts, strict=True):
        if shift:
            total += Term(sum_of(whole, other.in_product(other.value))) * shift
    if all(shifts):
        total -= Term(cast(product(x.extent for x in whole.summed), INT32)) * shifts[0] * shifts[1]
    return total.expr


def sum_of(whole: Product, term: Expr) -> Expr:
    """Over all of the product's terms."""
    return stored(f"{whole.name}_sums", reduce(SUM, whole.summed, term), whole.axes)


def _shift(given: DType, wanted: DType) -> int:
    """What a byte loses when its top bit is flipped to bring it into the other type's range."""
    return 0 if wanted in (given, INT16) else 128 if given is UINT8 else -128
