"""float16 and bfloat16 on processors that cannot compute with them.

Each operation widens to float32 and rounds its result back, as NumPy does. The conversions are
integer arithmetic, rounding to nearest even and keeping subnormals, unless an exact instruction
exists.
"""

from __future__ import annotations

from tensmith.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32
from tensmith.loops import dots
from tensmith.loops.build import apply, cast
from tensmith.loops.expr import Apply, Cast, Expr
from tensmith.loops.math.terms import Term, minimum, where
from tensmith.target import Target

# float32 has 13 more bits of mantissa than float16, and an exponent bias greater by 112.
_EXTRA_BITS = 13
_REBIAS = 112 << 23


def unwidened(term: Expr) -> Expr:
    """The narrower value that it is a copy of, or else itself."""
    match term:
        case Cast(value) | Apply(dots.LOOSELY, (Cast(value),)) if (
            value.dtype.bits < term.dtype.bits
        ):
            return value
    return term


def compute_in_float32(node: Expr) -> Expr:
    """A rewrite rule, after which a half is only loaded, stored, selected or cast with float32."""
    match node:
        case Apply(op, args) if args[0].dtype.is_half:
            return cast(apply(op, *(cast(arg, FLOAT32) for arg in args)), node.dtype)
        case Cast(value) if value.dtype is FLOAT64 and node.dtype is FLOAT16:
            return cast(_round_to_odd(Term(value)).expr, FLOAT16)
        case Cast(value) if value.dtype.is_half or node.dtype.is_half:
            # ml_dtypes, the reference for bfloat16, also goes by way of float32.
            return cast(cast(value, FLOAT32), node.dtype)
    return node


def expand_conversion(node: Expr, target: Target) -> Expr:
    if not isinstance(node, Cast):
        return node
    x = Term(node.value)
    if target.gpu and x.dtype is not BFLOAT16:
        return node
    if node.dtype is BFLOAT16:
        return _bfloat16_bits(x).astype(UINT16).view(BFLOAT16).expr
    if x.dtype is BFLOAT16:
        return (x.view(UINT16).astype(UINT32) << 16).view(FLOAT32).expr
    if node.dtype is FLOAT16 and not target.has("f16c"):
        return _float16_bits(x).astype(UINT16).view(FLOAT16).expr
    if x.dtype is FLOAT16 and not target.has("f16c"):
        return _from_float16_bits(x.view(UINT16).astype(UINT32)).expr
    return node


def _round_to_odd(x: Term) -> Term:
    """A float32 whose last bit records inexactness, so that rounding it again is still right."""
    nearest = x.astype(FLOAT32)
    size, rounded = abs(x), abs(nearest.astype(FLOAT64))
    truncated = nearest.view(UINT32) - (size < rounded).astype(UINT32)
    return (truncated | (size != rounded).astype(UINT32)).view(FLOAT32)


def _shift_rounding(bits: Term, count: int) -> Term:
    odd = (bits >> count) & 1
    return (bits + ((1 << (count - 1)) - 1) + odd) >> count


def _bfloat16_bits(x: Term) -> Term:
    bits = x.view(UINT32)
    return where(x != x, (bits >> 16) | 0x40, _shift_rounding(bits, 16))


def _float16_bits(x: Term) -> Term:
    size = abs(x)
    normal = _shift_rounding(size.view(UINT32) - _REBIAS, _EXTRA_BITS)
    # Beside 0.5 a float32's last place is a float16 subnormal's, so the addition does the rounding.
    subnormal = (size + 0.5).view(UINT32) & 0x7FF
    bits = where(x != x, 0x7E00, where(size < 2.0**-14, subnormal, minimum(normal, 0x7C00)))
    return bits | ((x.view(UINT32) >> 16) & 0x8000)


def _from_float16_bits(bits: Term) -> Term:
    size = bits & 0x7FFF
    moved = size << _EXTRA_BITS
    subnormal = ((size | 0x3F000000).view(FLOAT32) - 0.5).view(UINT32)
    wide = where(size < 0x7C00, where(size < 0x400, subnormal, moved + _REBIAS), moved | 0x7F800000)
    return (wide | ((bits & 0x8000) << 16)).view(FLOAT32)
