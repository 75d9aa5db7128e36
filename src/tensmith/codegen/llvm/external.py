"""Emits calls to C functions."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.abi import ExternalFunction
from tensmith.codegen.llvm.scopes import Scope
from tensmith.codegen.llvm.text import register_type
from tensmith.dtypes import BOOL, DType


def _parameter(dtype: DType) -> str:
    """C's calling conventions widen the narrow integers."""
    extension = " signext" if dtype.kind == "int" else " zeroext"
    return register_type(dtype) + extension * (dtype.bits < 32)


def declare_external(symbol: str, function: ExternalFunction) -> str:
    parameters = ", ".join(map(_parameter, function.parameters))
    return f"declare {register_type(function.result)} @{symbol}({parameters}) #0"


def call_external(
    scope: Scope,
    symbol: str,
    function: ExternalFunction,
    args: Sequence[str],
    active: str,
    lanes: int,
) -> str:
    """One call for each active lane."""

    def element(value: str, dtype: DType, lane: int) -> str:
        kind = register_type(dtype, lanes)
        return value if lanes == 1 else scope.let(f"extractelement {kind} {value}, i32 {lane}")

    one, whole = register_type(function.result), register_type(function.result, lanes)
    result = "poison"
    for lane in range(lanes):
        pairs = zip(args, function.parameters, strict=True)
        arguments = ", ".join(f"{_parameter(t)} {element(arg, t, lane)}" for arg, t in pairs)
        call = Scope(scope.names, scope.depth)
        value = call.let(f"call {one} @{symbol}({arguments})")
        value = scope.let_if(element(active, BOOL, lane), call, one, value, "zeroinitializer")
        if lanes == 1:
            return value
        result = scope.let(f"insertelement {whole} {result}, {one} {value}, i32 {lane}")
    return result
