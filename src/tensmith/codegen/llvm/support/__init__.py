"""The support library: native code that all the modules in a process share."""

from __future__ import annotations

import re

from tensmith import abi
from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.codegen.llvm.support import (
    arena,
    arguments,
    pool,
    python_call,
    recycling,
    route_steps,
    routes,
    system,
)
from tensmith.target import Target


def compile_support_library() -> bytes:
    target = Target()
    parts = (pool, arena, arguments, python_call, recycling, route_steps, routes)
    return compile_to_object("\n".join([system.source(target), *(x.SOURCE for x in parts)]), target)


def private_support(target: Target) -> str:
    """The pool and the allocator, for an object that has to stand alone. It starts them itself."""
    parts = "\n".join([system.source(target), pool.SOURCE, arena.SOURCE])
    return re.sub("(?m)^define (?!internal)", "define internal ", parts) + system.on_load(
        target, f"@{abi.RESET_POOL}"
    )
