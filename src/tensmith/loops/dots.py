"""Dot products within a 32-bit lane: what each means, and which processors have it.

Each takes the sum so far and two words of narrow numbers, all three as int32.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from tensmith.dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType, as_dtype
from tensmith.loops.build import cast
from tensmith.loops.expr import Apply, Expr, Word
from tensmith.loops.math.terms import Term, muladd
from tensmith.loops.operators import Operator
from tensmith.loops.polynomial import Index, as_index, mul
from tensmith.loops.walk import post_order
from tensmith.target import Target


def _dot(first: DType, second: DType, total: Any, a: Any, b: Any) -> Any:
    wide = np.float32 if first.is_float else np.int32
    a, b = (np.array([x]).view(kind.numpy).astype(wide) for x, kind in ((a, first), (b, second)))
    return (total.view(wide) + a @ b).view(np.int32)


DOT_U8_I8 = Operator("dot_u8_i8", partial(_dot, UINT8, INT8), ("int",))
DOT_I8_I8 = Operator("dot_i8_i8", partial(_dot, INT8, INT8), ("int",))
# The first word's bytes must be under 128. They are then of either type, and no pair saturates.
DOT_U7_I8 = Operator("dot_u7_i8", partial(_dot, UINT8, INT8), ("int",))
DOT_I16_I16 = Operator("dot_i16_i16", partial(_dot, INT16, INT16), ("int",))
# The sum is the bits of a float32. Subnormals may count as zero, and the rounding is unspecified.
DOT_BF16 = Operator("dot_bf16", partial(_dot, BFLOAT16, BFLOAT16), ("int",))
# Its operand, as a factor of a sum that may take the liberties of DOT_BF16.
LOOSELY = Operator("loosely", lambda x: x, ("float",))

FACTORS: Mapping[Operator, tuple[DType, DType]] = {
    DOT_U8_I8: (UINT8, INT8),
    DOT_I8_I8: (INT8, INT8),
    DOT_U7_I8: (UINT8, INT8),
    DOT_I16_I16: (INT16, INT16),
    DOT_BF16: (BFLOAT16, BFLOAT16),
}

_VNNI = {16: ["avx512vnni"], **dict.fromkeys((4, 8), ("avxvnni", "avx512vnni avx512vl"))}
# For each operator, best first: an instruction, and by lanes the sets of features that give it.
_INSTRUCTIONS: Mapping[Operator, Mapping[str, Mapping[int, Any]]] = {
    DOT_U8_I8: {"vpdpbusd": _VNNI, "usdot": {4: ["i8mm"]}},
    DOT_I8_I8: {"sdot": {4: ["dotprod"]}},
    DOT_U7_I8: {
        "vpdpbusd": _VNNI,
        "pmaddubsw": {16: ["avx512bw"], 8: ["avx2"], 4: ["ssse3"]},
        "sdot": {4: ["dotprod"]},
    },
    DOT_I16_I16: {"vpdpwssd": _VNNI, "pmaddwd": {16: ["avx512bw"], 8: ["avx2"], 4: ["sse2"]}},
    DOT_BF16: {
        "vdpbf16ps": {16: ["avx512bf16"], **dict.fromkeys((4, 8), ("avx512bf16 avx512vl",))},
        "bfdot": {4: ["bf16"]},
    },
}


def instruction_for(dot: Operator, target: Target, lanes: int) -> str | None:
    for name, widths in _INSTRUCTIONS[dot].items() if target.backend != "c" else ():
        if any(all(map(target.has, needs.split())) for needs in widths.get(lanes, ())):
            return name
    return None


def expand_missing(node: Expr, target: Target) -> Expr:
    """A rewrite rule for what the target cannot do at this width."""
    if isinstance(node, Word):
        return _whole(node)
    if isinstance(node, Apply) and node.op is LOOSELY:
        return node.args[0]
    if not (isinstance(node, Apply) and node.op in FACTORS):
        return node
    if instruction_for(node.op, target, node.lanes):
        return node
    (total, a, b), (first, second) = map(Term, node.args), FACTORS[node.op]
    for shift in range(0, INT32.bits, first.bits):
        x, y = _widened(a, shift, first), _widened(b, shift, second)
        total = muladd(x, y, total.view(FLOAT32)).view(INT32) if first.is_float else total + x * y
    return total.expr


def _widened(word: Term, shift: int, dtype: DType) -> Term:
    spare = INT32.bits - dtype.bits
    if dtype is BFLOAT16:
        return ((word >> shift) << spare).view(FLOAT32)
    if dtype.kind == "uint":
        return (word >> shift) & ((1 << dtype.bits) - 1)
    return (word << (spare - shift)) >> spare


def part_of(word: Expr, place: Index, dtype: DType) -> Expr:
    """The inverse of `Word`."""
    shifted = Term(word) >> Term(cast(mul(as_index(place), dtype.bits), INT32))
    return shifted.astype(as_dtype(f"uint{dtype.bits}")).view(dtype).expr


def _whole(word: Word) -> Expr:
    """The word that these are the parts of, if there is one."""
    dtype = word.args[0].dtype
    for whole in post_order(word.args[0], lambda node: bool(node.buffers)):
        parts = (part_of(whole, n, dtype) for n in range(len(word.args)))
        if whole.dtype is INT32 and tuple(parts) == word.args:
            return whole
    return word


def joined_by_shifts(word: Word) -> Expr:
    bits = word.args[0].dtype.bits
    parts = [Term(part).view(as_dtype(f"uint{bits}")).astype(INT32) for part in word.args]
    return reduce(operator.or_, (part << bits * place for place, part in enumerate(parts))).expr
