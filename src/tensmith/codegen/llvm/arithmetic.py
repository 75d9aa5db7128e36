"""The instructions for each operator and conversion. None of them can trap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.text import constant, register_type, vector_of
from tensmith.codegen.scopes import is_always_positive
from tensmith.dtypes import BFLOAT16, BOOL, INDEX, DType
from tensmith.loops import operators as ops
from tensmith.loops.expr import Apply, Const
from tensmith.loops.instructions import ROOT_ESTIMATE, SCALE
from tensmith.loops.operators import Operator

_FLOAT = {ops.ADD: "fadd", ops.SUB: "fsub", ops.MUL: "fmul", ops.DIV: "fdiv", ops.FMOD: "frem"}
_FLOAT_INTRINSICS = {ops.ABS: "fabs", ops.SQRT: "sqrt", ops.MULADD: "fmuladd"}
_FLOAT_TESTS = {ops.LT: "olt", ops.LE: "ole", ops.EQ: "oeq", ops.NE: "une"}
_CURRENT_ROUNDING = "i32 4"
_INTEGER = (ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR)


class Arithmetic:
    """Emits into one scope, on operands of one type and width."""

    def __init__(self, scope: Scope, dtype: DType, lanes: int) -> None:
        self.scope = scope
        self.let = scope.let
        self.dtype = dtype
        self.lanes = lanes
        self.type = register_type(dtype, lanes)
        self.mask = register_type(BOOL, lanes)
        self.sign = "s" if dtype.kind in ("int", "index") else "u"

    def apply(self, node: Apply, args: Sequence[str]) -> str:
        if self.dtype.is_float:
            return self._on_floats(node, args)
        if self.dtype is INDEX and node.op in (ops.FLOORDIV, ops.MOD) and node.args[0].low >= 0:
            is_safe = is_always_positive(node.args[1])
            divisor = args[1] if is_safe else self._call("smax", args[1], self._of(1))
            result = self._binary("urem" if node.op is ops.MOD else "udiv", args[0], divisor)
            # Strength reduction rebuilds an address inside its loop if it can see a division in it.
            return self.let(f"freeze {self.type} {result}")
        if node.op in (ops.FLOORDIV, ops.MOD, ops.TRUNCDIV, ops.FMOD):
            return self._divide(node.op, *args, is_fixed=isinstance(node.args[1], Const))
        return self._on_integers(node.op, args)

    def select(self, condition: str, chosen: str, otherwise: str) -> str:
        return self.let(
            f"select {self.mask} {condition}, {self.type} {chosen}, {self.type} {otherwise}"
        )

    def compare(self, test: str, a: str, b: str) -> str:
        return self._binary(f"{'fcmp' if self.dtype.is_float else 'icmp'} {test}", a, b)

    def convert(self, value: str, dtype: DType) -> str:
        source, to = self.dtype, register_type(dtype, self.lanes)
        if dtype is BOOL:
            return self.compare("une" if source.is_float else "ne", value, self._of(0))
        if source.is_half or dtype.is_half:
            return self._convert_half(value, to, "bfloat" if dtype is BFLOAT16 else "half")
        if to == self.type:
            return value
        if source.is_float and not dtype.is_float:
            return self._saturate(value, dtype)
        widens = source is BOOL or dtype.bits > source.bits
        if source.is_float:
            instruction = "fpext" if widens else "fptrunc"
        elif dtype.is_float:
            instruction = f"{self.sign}itofp"
        else:
            instruction = ("sext" if self.sign == "s" else "zext") if widens else "trunc"
        return self.let(f"{instruction} {self.type} {value} to {to}")

    def _convert_half(self, value: str, to: str, element: str) -> str:
        """To or from float32. Any conversion that has no instruction was expanded earlier."""
        half = vector_of(element, self.lanes)
        if self.dtype.is_half:
            return self.let(
                f"fpext {half} {self.let(f'bitcast {self.type} {value} to {half}')} to {to}"
            )
        return self.let(
            f"bitcast {half} {self.let(f'fptrunc {self.type} {value} to {half}')} to {to}"
        )

    def _saturate(self, value: str, dtype: DType) -> str:
        """LLVM's own saturating conversion goes lane by lane on x86."""
        limits, result = np.iinfo(dtype.numpy), Arithmetic(self.scope, dtype, self.lanes)
        instruction = "fptosi" if dtype.kind == "int" else "fptoui"
        converted = self.let(f"{instruction} {self.type} {value} to {result.type}")
        for test, limit, chosen in (
            ("ole", limits.min, limits.min), ("oge", limits.max + 1, limits.max), ("uno", 0, 0),
        ):  # fmt: skip
            beyond = self.compare(test, value, self._of(limit))
            converted = result.select(beyond, result._of(chosen), converted)
        return converted

    def _on_floats(self, node: Apply, args: Sequence[str]) -> str:
        op = node.op
        if op in _FLOAT:
            return self._binary(_FLOAT[op], *args)
        if op in _FLOAT_INTRINSICS:
            return self._call(_FLOAT_INTRINSICS[op], *args)
        if op in _FLOAT_TESTS:
            return self.compare(_FLOAT_TESTS[op], *args)
        if op is ROOT_ESTIMATE:
            return self._on_registers("rsqrt14", args)
        if op is SCALE:
            return self._on_registers("mask.scalef", args, _CURRENT_ROUNDING)
        if op is ops.NEG:
            return self.let(f"fneg {self.type} {args[0]}")
        # This is x86's own min and max, which passes on a NaN in b but not one in a.
        a, b = args
        picked = self.select(self.compare({ops.MAX: "ogt", ops.MIN: "olt"}[op], a, b), a, b)
        first = node.args[0]
        if isinstance(first, Const) and first.value == first.value:
            return picked
        return self.select(self.compare("uno", a, a), a, picked)

    def _on_integers(self, op: Operator, args: Sequence[str]) -> str:
        if op in _INTEGER:
            return self._binary(op.name, *args)
        if op.compares:
            return self.compare(op.name if op in (ops.EQ, ops.NE) else self.sign + op.name, *args)
        if op in (ops.MIN, ops.MAX):
            return self._call(self.sign + op.name, *args)
        if op in (ops.SHL, ops.SHR):
            return self._shift(op, *args)
        if op is ops.NOT:
            return self._binary("xor", args[0], self._of(-1))
        if op is ops.NEG:
            return self._binary("sub", self._of(0), args[0])
        assert op is ops.ABS, op
        negated = self._on_integers(ops.NEG, args)
        return self._call("smax", args[0], negated) if self.sign == "s" else args[0]

    def _on_registers(self, name: str, args: Sequence[str], *options: str) -> str:
        """An AVX-512 instruction, with no lane masked, on each register of the operands."""
        lanes, result = 64 // self.dtype.bytes, "poison"
        kind, suffix = register_type(self.dtype, lanes), "ps" if lanes == 16 else "pd"
        for start in range(0, self.lanes, lanes):
            picks = range(start, start + lanes)
            parts = [f"{kind} {shuffle(self.scope, self.type, x, 'poison', picks)}" for x in args]
            operands = ", ".join([*parts, f"{kind} zeroinitializer", f"i{lanes} -1", *options])
            part = self.let(f"call {kind} @llvm.x86.avx512.{name}.{suffix}.512({operands})")
            operands = f"{self.type} {result}, {kind} {part}, i64 {start}"
            result = self.let(f"call {self.type} @llvm.vector.insert({operands})")
        return result

    def _shift(self, op: Operator, value: str, count: str) -> str:
        last = self._of(self.dtype.bits - 1)
        if op is ops.SHR and self.sign == "s":
            return self._binary("ashr", value, self._call("umin", count, last))
        shifted = self._binary("shl" if op is ops.SHL else "lshr", value, count)
        return self.select(self.compare("ule", count, last), shifted, self._of(0))

    def _divide(self, op: Operator, a: str, b: str, *, is_fixed: bool) -> str:
        zero = self._of(0)
        by_zero = self.compare("eq", b, zero)
        divisor = self.select(by_zero, self._of(1), b)
        if self.sign == "u":
            quotient, remainder = self._truncated(a, divisor, is_fixed=is_fixed)
        else:
            # The most negative value over -1 traps, so -a is divided by 1 instead.
            negates = self.compare("eq", b, self._of(-1))
            a = self.select(negates, self._binary("sub", zero, a), a)
            divisor = self.select(negates, self._of(1), divisor)
            quotient, remainder = self._truncated(a, divisor, is_fixed=is_fixed)
            if op in (ops.FLOORDIV, ops.MOD):
                inexact = self.compare("ne", remainder, zero)
                opposed = self.compare("slt", self._binary("xor", remainder, divisor), zero)
                floors = self.let(f"and {self.mask} {inexact}, {opposed}")
                quotient = self.select(floors, self._binary("sub", quotient, self._of(1)), quotient)
                remainder = self.select(floors, self._binary("add", remainder, divisor), remainder)
        return remainder if op in (ops.MOD, ops.FMOD) else self.select(by_zero, zero, quotient)

    def _truncated(self, a: str, b: str, *, is_fixed: bool) -> tuple[str, str]:
        """The quotient and remainder. LLVM itself turns a fixed divisor into a multiplication."""
        sign = self.sign
        if is_fixed or self.lanes == 1 or self.dtype.bits > 32:
            return self._binary(f"{sign}div", a, b), self._binary(f"{sign}rem", a, b)
        # Vectors have no integer divider. With so many bits to spare, a float's quotient never
        # rounds to the next whole number.
        wide = vector_of("double" if self.dtype.bits == 32 else "float", self.lanes)
        x, y = (self.let(f"{sign}itofp {self.type} {each} to {wide}") for each in (a, b))
        quotient = self.let(
            f"fpto{sign}i {wide} {self.let(f'fdiv {wide} {x}, {y}')} to {self.type}"
        )
        return quotient, self._binary("sub", a, self._binary("mul", quotient, b))

    def _of(self, value: int) -> str:
        return constant(value, self.dtype, self.lanes)

    def _binary(self, instruction: str, a: str, b: str) -> str:
        return self.let(f"{instruction} {self.type} {a}, {b}")

    def _call(self, intrinsic: str, *args: str) -> str:
        operands = ", ".join(f"{self.type} {arg}" for arg in args)
        return self.let(f"call {self.type} @llvm.{intrinsic}({operands})")


def broadcast(scope: Scope, value: str, element: str, lanes: int) -> str:
    kind = vector_of(element, lanes)
    first = scope.let(f"insertelement {kind} poison, {element} {value}, i32 0")
    return scope.let(
        f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
    )


def shuffle(scope: Scope, kind: str, first: str, second: str, picks: Sequence[int]) -> str:
    mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
    return scope.let(f"shufflevector {kind} {first}, {kind} {second}, {mask}")


def any_lane(scope: Scope, mask: str, lanes: int) -> str:
    if lanes == 1:
        return mask
    return scope.let(
        f"icmp ne i{lanes} {scope.let(f'bitcast <{lanes} x i1> {mask} to i{lanes}')}, 0"
    )
