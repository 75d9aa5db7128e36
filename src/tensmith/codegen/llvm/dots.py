"""The instructions for dot products within a lane."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.text import vector_of
from tensmith.loops.dots import instruction_for
from tensmith.loops.expr import Apply
from tensmith.target import Target

# Those that accumulate: the intrinsic, and the elements of its sum and of its factors.
_ACCUMULATING = {
    "vpdpbusd": ("x86.avx512.vpdpbusd.{bits}", "i32", "i8"),
    "vpdpwssd": ("x86.avx512.vpdpwssd.{bits}", "i32", "i16"),
    "vdpbf16ps": ("x86.avx512bf16.dpbf16ps.{bits}", "float", "bfloat"),
    "usdot": ("aarch64.neon.usdot", "i32", "i8"),
    "sdot": ("aarch64.neon.sdot", "i32", "i8"),
    "bfdot": ("aarch64.neon.bfdot", "float", "bfloat"),
}
# These add up neighbouring products in twice their width. Each has an intrinsic for each size.
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_PER_LANE = {"i8": 4, "i16": 2, "bfloat": 2, "i32": 1, "float": 1}


def emit_dot(scope: Scope, node: Apply, args: Sequence[str], target: Target) -> str:
    lanes, (total, a, b) = node.lanes, args

    def kind(element: str) -> str:
        return vector_of(element, lanes * _PER_LANE[element])

    def viewed(value: str, old: str, new: str) -> str:
        return value if old == new else scope.let(f"bitcast {kind(old)} {value} to {kind(new)}")

    def call(intrinsic: str, result: str, *operands: tuple[str, str]) -> str:
        """On int32s, which it sees as vectors of the elements beside them."""
        listed = ", ".join(f"{kind(new)} {viewed(x, 'i32', new)}" for x, new in operands)
        return viewed(scope.let(f"call {kind(result)} @llvm.{intrinsic}({listed})"), result, "i32")

    name = instruction_for(node.op, target, lanes)
    if name in _ACCUMULATING:
        intrinsic, wide, narrow = _ACCUMULATING[name]
        return call(
            intrinsic.format(bits=32 * lanes), wide, (total, wide), (a, narrow), (b, narrow)
        )
    if name == "pmaddubsw":
        a = call(f"x86.{_PMADDUBSW[lanes]}", "i16", (a, "i8"), (b, "i8"))
        b = f"splat (i32 {0x10001})"
    pairs = call(f"x86.{_PMADDWD[lanes]}", "i32", (a, "i16"), (b, "i16"))
    return scope.let(f"add {kind('i32')} {total}, {pairs}")
