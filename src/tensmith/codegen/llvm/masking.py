"""Shares one function between masked accesses, where there are many and LLVM would expand each.

Without an instruction for it, an access becomes a branch for each lane, and LLVM goes through the
whole function again after each expansion.
"""

from __future__ import annotations

import re

from tensmith.target import Target

# No kernel's tails come near this number.
_MOST_EXPANDED = 256
_ACCESS = re.compile(
    r"call (?:void|(?P<loaded><[^>]+>)) @llvm\.masked\.(?P<action>\w+)\((?P<first><[^>]+>)?"
    r"(?=.*? align (?P<align>\d+))"
)


def share_masked_accesses(text: str, target: Target) -> tuple[str, dict[str, str]]:
    """A function's new text; and by symbol, the definitions that it needs."""
    if target.gpu or text.count("@llvm.masked.") <= _MOST_EXPANDED:
        return text, {}
    expanded = [x for x in _ACCESS.finditer(text) if not _has_instruction(x, target)]
    if len(expanded) <= _MOST_EXPANDED:
        return text, {}
    helpers: dict[str, str] = {}

    def redirect(access: re.Match[str]) -> str:
        if _has_instruction(access, target):
            return access[0]
        symbol, definition = _helper(access)
        helpers[symbol] = definition
        return access[0].replace(f"llvm.masked.{access['action']}", symbol)

    return _ACCESS.sub(redirect, text), helpers


def _vector(access: re.Match[str]) -> tuple[str, str]:
    lanes, element = (access["loaded"] or access["first"])[1:-1].split(" x ")
    return lanes, element


def _has_instruction(access: re.Match[str], target: Target) -> bool:
    is_wide = _vector(access)[1] not in ("i8", "i16")
    if access["action"] in ("load", "store"):
        return target.has("avx" if is_wide else "avx512bw")
    return is_wide and target.has("avx512f")


def _helper(access: re.Match[str]) -> tuple[str, str]:
    action, (lanes, element) = access["action"], _vector(access)
    kind = f"<{lanes} x {element}>"
    pointer = "ptr" if action in ("load", "store") else f"<{lanes} x ptr>"
    operands = [f"{pointer} align {access['align']} %where", f"<{lanes} x i1> %mask"]
    result = access["loaded"] or "void"
    operands.insert(2 if access["loaded"] else 0, f"{kind} %value")
    call = f"call {result} @llvm.masked.{action}({', '.join(operands)})"
    body = f"%read = {call}\n  ret {kind} %read" if access["loaded"] else f"{call}\n  ret void"
    symbol = f"tensmith_masked_{action}_{lanes}_{element}"
    return symbol, f"define internal {result} @{symbol}({', '.join(operands)}) #0 {{\n  {body}\n}}"
