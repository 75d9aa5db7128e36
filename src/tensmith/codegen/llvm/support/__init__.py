"""The support library: native code that all the modules in a process share."""

from __future__ import annotations

import re

from tensmith import abi
from tensmith.codegen.llvm.machine import compile_to_object
from tensmith.codegen.llvm.support import (
    allocation,
    arena,
    arguments,
    pool,
    python_call,
    recycling,
    route_steps,
    routes,
    signals,
    store,
    system,
)
from tensmith.target import Target

_RESET = f"""
define void @{abi.RESET}(i64 %main_thread) {{
  store i64 %main_thread, ptr @signals.main_thread
  store i64 0, ptr @signals.listens
  call void @pool.reset()
  call void @store.reset()
  ret void
}}

; The thread that forks is the child's main one.
define void @{abi.AFTER_FORK}() {{
  %thread = call i64 @PyThread_get_thread_ident()
  call void @{abi.RESET}(i64 %thread)
  ret void
}}
"""


def compile_support_library() -> bytes:
    target = Target()
    for_modules = (pool, store, allocation, arena, arguments)
    for_python = (signals, python_call, recycling, route_steps, routes)
    parts = [system.source(target), system.extras(), _RESET]
    parts += [part.SOURCE for part in (*for_modules, *for_python)]
    return compile_to_object("\n".join(parts), target)


def private_support(target: Target) -> str:
    """The pool and the allocator, for an object that has to stand alone. It starts them itself."""
    parts = [system.source(target), signals.DEAF, pool.SOURCE, store.UNKEPT, allocation.SOURCE]
    private = re.sub("(?m)^define (?!internal)", "define internal ", "\n".join(parts))
    return private + system.on_load(target, "@pool.reset")
