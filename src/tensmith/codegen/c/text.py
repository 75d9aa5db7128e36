"""How types, constants and names are spelt in C."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from tensmith.codegen.unit import plain_name
from tensmith.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, UINT16, DType
from tensmith.loops.operators import Scalar, reinterpret

# Beyond these, a character in a comment could end it, continue its line or make a trigraph.
_HARMLESS = frozenset(map(chr, range(32, 127))) - set("/\\?")


def memory_type(dtype: DType) -> str:
    """The half types travel as their bits."""
    floats = {FLOAT32: "float", FLOAT64: "double"}
    return floats.get(dtype, f"{'u' * (dtype.kind not in ('int', 'index'))}int{dtype.bits}_t")


def scalar_type(dtype: DType) -> str:
    return "bool" if dtype is BOOL else memory_type(dtype)


def type_tag(dtype: DType) -> str:
    """As in i32 and f64: the part of a helper's name that says what it works on."""
    return "bool" if dtype is BOOL else f"{memory_type(dtype)[0].replace('d', 'f')}{dtype.bits}"


def constant(value: Scalar, dtype: DType) -> str:
    if dtype is BOOL:
        return "true" if value else "false"
    if dtype.is_half:
        return f"{reinterpret(value, dtype, UINT16):#06x}"
    if dtype.is_float:
        # The fewest digits that give it back. NumPy's own `str` follows the user's print options.
        digits = np.format_float_scientific(np.abs(dtype.numpy.type(value)))
        size = repr(float(digits)) + "f" * (dtype is FLOAT32)
        if not math.isfinite(value):
            size = f"({memory_type(dtype)}){'NAN' if math.isnan(value) else 'INFINITY'}"
        return f"(-{size})" if math.copysign(1, value) < 0 else size
    if value == -(2 ** (dtype.bits - 1)):
        return f"INT{dtype.bits}_MIN"
    text = str(int(value))
    if dtype.bits == 64 and not (dtype is INDEX and abs(value) < 2**31):
        return f"{'U' * (dtype.kind == 'uint')}INT64_C({text})"
    return f"({text})" if value < 0 else text + "u" * (dtype.kind == "uint" and dtype.bits == 32)


def bare(expression: str) -> str:
    """Without the parentheses that enclose all of it, if any do."""
    depth = 0
    for character in expression[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return expression
    return expression[1:-1] if depth else expression


def call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(map(bare, arguments))})"


def comment(text: str) -> str:
    return f"/* {''.join(x if x in _HARMLESS else '_' for x in text)[:200]} */"


def string(text: str) -> str:
    """In UTF-8. C asks no compiler to take a literal of over 4,095 bytes."""
    plain = _HARMLESS - {'"'} | {"/"}
    data = text.encode(errors="replace")[:4000]
    return '"' + "".join(chr(x) if chr(x) in plain else f"\\{x:03o}" for x in data) + '"'


class LocalNames:
    """Names in lower case that end in `_` or a number, as no keyword, macro or helper does."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._taken: set[str] = set()

    def new(self, wanted: str) -> str:
        stem = plain_name(wanted).lower().strip("_")
        if not stem[:1].isalpha() or stem.partition("_")[0] in ("ts", "tensmith"):
            stem = f"x{stem}"
        name = f"{stem}_"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        return name
