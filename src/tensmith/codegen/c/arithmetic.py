"""The C for each operator and conversion. None of it has undefined behaviour for any value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensmith.codegen.c.helpers import Kind
from tensmith.codegen.c.text import bare, call, constant
from tensmith.dtypes import BOOL, FLOAT32, INDEX, DType
from tensmith.errors import UnsupportedError
from tensmith.loops import operators as ops
from tensmith.loops.operators import Operator

# The result, in terms of the operands `a`, `b` and `c`.
Rule = Callable[[Kind], str]


def _wrapping(symbol: str) -> Rule:
    return lambda k: f"({k})(({k.unsigned})a {symbol} ({k.unsigned})b)"


def _bitwise(symbol: str) -> Rule:
    return lambda k: f"({k})(a {symbol} b)"


def _comparing(symbol: str) -> Rule:
    return lambda k: k.mask.convert(f"(a {symbol} b)", k.signed)


def _libm(name: str, *operands: str) -> Rule:
    return lambda k: call(name + "f" * (k.dtype is FLOAT32), *operands)


def _shift(symbol: str) -> Rule:
    """A count beyond the width shifts everything out."""

    def rule(k: Kind) -> str:
        last, count = k.dtype.bits - 1, f"({k.unsigned})b"
        if symbol == ">>" and k.dtype.kind == "int":
            return f"({k})(a >> {k.pick(f'{count} <= {last}', 'b', k.constant(last))})"
        shifted = f"({k})(({k.unsigned})a {symbol} ({count} & {last}))"
        return k.pick(f"{count} <= {last}", shifted, k.constant(0))

    return rule


def _dividing(result: str, by_minus_one: str = "0") -> Rule:
    """Division by zero gives 0, and the most negative value over -1 wraps."""

    def rule(k: Kind) -> str:
        if k.dtype.kind == "uint":
            return f"({k})(b == 0 ? 0 : {result[:5]})"
        negated = by_minus_one.format(f"({k})-({k.unsigned})a")
        return f"({k})(b == 0 ? 0 : b == -1 ? {negated} : {result})"

    return rule


def _integer_abs(k: Kind) -> str:
    sign = f"({k.unsigned})(a >> {k.dtype.bits - 1})"
    return f"({k})((({k.unsigned})a ^ {sign}) - {sign})" if k.dtype.kind == "int" else "a"


def _float_abs(k: Kind) -> str:
    magnitude = constant(2 ** (k.dtype.bits - 1) - 1, k.signed.dtype)
    return f"({k})(({k.signed})a & {magnitude})" if k.is_vector else _libm("fabs", "a")(k)


_COMPARISONS = {op: _comparing(op.symbol or "") for op in (ops.LT, ops.LE, ops.EQ, ops.NE)}
_FLOORS = "(a % b != 0 && (a < 0) != (b < 0))"

# These serve scalars and vectors alike.
_RULES: Mapping[str, Mapping[Operator, Rule]] = {
    "bool": {
        ops.XOR: _bitwise("^"),
        ops.NE: _bitwise("^"),
        ops.EQ: lambda k: "~(a ^ b)" if k.is_vector else "a == b",
        ops.LT: lambda k: "~a & b" if k.is_vector else "!a && b",
        ops.LE: lambda k: "~a | b" if k.is_vector else "!a || b",
    },
    "int": {
        **_COMPARISONS,
        **{op: _wrapping(op.symbol or "") for op in (ops.ADD, ops.SUB, ops.MUL)},
        **{op: _bitwise(op.symbol or "") for op in (ops.AND, ops.OR, ops.XOR)},
        **{op: _shift(op.symbol or "") for op in (ops.SHL, ops.SHR)},
        ops.NOT: lambda k: f"({k})~a",
        ops.NEG: lambda k: f"({k})-({k.unsigned})a",
        ops.ABS: _integer_abs,
        ops.MIN: lambda k: k.pick("a < b", "a", "b"),
        ops.MAX: lambda k: k.pick("a > b", "a", "b"),
    },
    "float": {
        **_COMPARISONS,
        ops.ABS: _float_abs,
        ops.MIN: lambda k: k.pick("(a < b) | (a != a)", "a", "b"),
        ops.MAX: lambda k: k.pick("(a > b) | (a != a)", "a", "b"),
    },
}
# Vectors take these one lane at a time.
_SCALAR_RULES: Mapping[str, Mapping[Operator, Rule]] = {
    "bool": {},
    "int": {
        ops.TRUNCDIV: _dividing("a / b", "{}"),
        ops.FMOD: _dividing("a % b"),
        ops.FLOORDIV: _dividing(f"a / b - {_FLOORS}", "{}"),
        ops.MOD: _dividing(f"a % b + ({_FLOORS} ? b : 0)"),
    },
    "float": {
        ops.SQRT: _libm("sqrt", "a"),
        ops.FMOD: _libm("fmod", "a", "b"),
        ops.MULADD: lambda k: f"TS_FUSES ? {_libm('fma', 'a', 'b', 'c')(k)} : a * b + c",
    },
}
# C's own operators, where they mean the right thing: for scalars, and for vectors.
_OPERATORS: Mapping[tuple[str, Operator], tuple[str, str]] = {
    **{
        ("float", x): (f"({{}} {x.symbol} {{}})",) * 2 for x in (ops.ADD, ops.SUB, ops.MUL, ops.DIV)
    },
    ("float", ops.NEG): ("(-{})", "(-{})"),
    ("bool", ops.AND): ("({} && {})", "({} & {})"),
    ("bool", ops.OR): ("({} || {})", "({} | {})"),
    ("bool", ops.NOT): ("(!{})", "(~{})"),
}
# What x86 and Arm call the operators that vectors have no C operator for, and the operands.
_INTRINSICS = {
    ops.MULADD: ("fmadd", "a b c", "vfmaq", "c a b"),
    ops.SQRT: ("sqrt", "a", "vsqrtq", "a"),
}


def apply(op: Operator, kind: Kind, args: Sequence[str]) -> str:
    family = "int" if kind.dtype.is_integer or kind.dtype is INDEX else kind.dtype.kind
    if (family, op) in _OPERATORS:
        return _OPERATORS[family, op][kind.is_vector].format(*args)
    if kind.dtype is INDEX and op.compares and not kind.is_vector:
        return f"({args[0]} {op.symbol} {args[1]})"
    fast: Mapping[str, str] = {}
    if op in _RULES[family]:
        body = [_RULES[family][op](kind)]
    elif op not in _SCALAR_RULES[family]:
        raise UnsupportedError(f"the C back end has no {op} on {kind.dtype}")
    elif kind.is_vector:
        body = kind.by_lane(apply(op, kind.scalar, [f"{x}[l]" for x in "abc"[: len(args)]]))
        fast = _with_intrinsics(op, kind)
    else:
        body = [_SCALAR_RULES[family][op](kind)]
    result = kind.mask if op.compares else kind
    return call(result.helper(op.name, [kind] * len(args), body, fast), *args)


def _with_intrinsics(op: Operator, kind: Kind) -> dict[str, str]:
    fast = {"!TS_FUSES": "a * b + c"} if op is ops.MULADD else {}
    if op in _INTRINSICS and kind.bytes in (16, 32, 64):
        x86, x86_operands, arm, arm_operands = _INTRINSICS[op]
        needs = "__AVX512F__" if kind.bytes == 64 else "__FMA__"
        name = f"{x86_prefix(kind)}_{x86}_{'ps' if kind.dtype is FLOAT32 else 'pd'}"
        fast[f"defined({needs})"] = f"({kind}){call(name, *x86_operands.split())}"
        if kind.bytes == 16:
            name = f"{arm}_f{kind.dtype.bits}"
            fast["defined(__aarch64__)"] = f"({kind}){call(name, *arm_operands.split())}"
    return fast


def x86_prefix(kind: Kind) -> str:
    return "_mm" if kind.bytes == 16 else f"_mm{8 * kind.bytes}"


def select(kind: Kind, condition: str, chosen: str, otherwise: str) -> str:
    if not kind.is_vector:
        return f"({kind})({condition} ? {chosen} : {otherwise})"
    body = [
        f"const {kind.signed} m = {kind.signed.convert('a', kind.mask)};",
        kind.pick("m", "b", "c"),
    ]
    return call(kind.helper("select", [kind.mask, kind, kind], body), condition, chosen, otherwise)


def any_lane(mask: Kind, value: str) -> str:
    if not mask.is_vector:
        return value
    body = [
        f"{mask.signed.scalar} r = 0;",
        f"for (int l = 0; l < {mask.lanes}; l++) r |= a[l];",
        "r != 0",
    ]
    return call(mask.scalar.helper("any", [mask], body), value)


def convert(source: Kind, value: str, dtype: DType) -> str:
    result = source.of(dtype)
    if dtype is BOOL:
        return apply(ops.NE, source, [value, source.constant(0)])
    if source.dtype is BOOL and source.is_vector:
        return result.convert(f"(-{value})", source)
    if source.dtype.is_float and not dtype.is_float:
        return call(
            result.helper(f"{result.scalar.tag}_from", [source], _saturate(source, dtype)), value
        )
    return f"({result.convert(value, source)})"


def _saturate(source: Kind, dtype: DType) -> list[str]:
    """NaN fails every comparison, and so becomes 0."""
    limits, result = np.iinfo(dtype.numpy), source.of(dtype)
    low, high = (constant(float(x), source.dtype) for x in (limits.min, limits.max + 1))
    least, most = (result.constant(x) for x in (limits.min, limits.max))
    if not source.is_vector:
        return [f"a >= {high} ? {most} : a > {low} ? ({result})a : a <= {low} ? {least} : 0"]
    inside = source.pick(f"(a > {low}) & (a < {high})", "a", source.constant(0))
    below, above = (result.convert(x, source.signed) for x in (f"(a <= {low})", f"(a >= {high})"))
    return [f"{result.convert(inside, source)} | ({below} & {least}) | ({above} & {most})"]


def bitcast(source: Kind, value: str, dtype: DType) -> str:
    result = source.of(dtype)
    if source.is_vector or not (
        str(source) in ("float", "double") or str(result) in ("float", "double")
    ):
        return f"(({result}){value})"
    body = [f"{result} r;", "memcpy(&r, &a, sizeof r);", "r"]
    return call(result.helper(f"{result.tag}_bits", [source], body), value)


def shuffle(kind: Kind, first: str, second: str, picks: Sequence[int]) -> str:
    places = [x + (kind.width - kind.lanes) * (x >= kind.lanes) for x in picks]
    listed = ", ".join(map(str, places + [0] * (kind.width - kind.lanes)))
    kind.helpers.vectors.setdefault("shuffle", _SHUFFLE)
    return f"TS_SHUFFLE({kind.signed}, ({bare(first)}), ({bare(second)}), {listed})"


_SHUFFLE = """#if defined(__clang__)
#define TS_SHUFFLE(picks, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TS_SHUFFLE(picks, a, b, ...) __builtin_shuffle(a, b, (picks){__VA_ARGS__})
#endif"""
