"""Python's `is`, which no stand-in can take over, and which on bools is a test of their values."""

from __future__ import annotations

import contextlib
import dis
import sys
import types
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tensmith.frontends.numpy.number import is_traced_code
from tensmith.frontends.numpy.trace import Trace

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST")


def compares_identities(code: types.CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return bool(_right_sides(code)) or any(map(compares_identities, inner))


@lru_cache(maxsize=256)
def _right_sides(code: types.CodeType) -> dict[int, list[dis.Instruction]]:
    """For each `is` that may have a bool on its right: a load and its attributes, or nothing."""
    sides, chain = {}, list[dis.Instruction]()
    for step in dis.get_instructions(code):
        chain = [] if step.is_jump_target else chain
        if step.opname == "IS_OP":
            is_constant = len(chain) == 1 and chain[0].opname == "LOAD_CONST"
            if not is_constant or isinstance(chain[0].argval, bool):
                sides[step.offset] = chain
        if any(name in step.opname for name in _LOADS):
            chain = [step]
        else:
            chain = [*chain, step] if chain and step.opname == "LOAD_ATTR" else []
    return sides


def needs_watching(t: Trace) -> bool:
    """Whether a trace that has ended may have done what `watched` refuses."""
    return (t.compares_identities and t.has_open_bool) or any(t.held_code.values())


@contextlib.contextmanager
def watched(t: Trace) -> Iterator[None]:
    """Refuses an `is` that could test a bool which is not known yet, and unsound held code.

    The hook is this thread's alone.
    """

    def watch(frame: types.FrameType, event: str, _: object) -> Any:
        if problem := t.held_code.get(id(frame.f_code)):
            raise t.unsupported(problem)
        is_users = is_traced_code(frame) or id(frame.f_code) in t.held_code
        if not (is_users and (sides := _right_sides(frame.f_code))):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and frame.f_lasti in sides and t.bools:
            kind = _class_of(frame, sides[frame.f_lasti])
            if any(x.__class__ is kind or kind is None for x in t.bools.values()):
                raise t.unsupported(
                    "`is` cannot test a bool that is not known until the compiled code runs; "
                    "write == here"
                )
        return watch

    previous = sys.gettrace()
    # Python 3.12 reports opcodes only if some frame asked before the hook was set.
    sys._getframe().f_trace_opcodes = True
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(previous)


def _class_of(frame: types.FrameType, chain: list[dis.Instruction]) -> type | None:
    if not chain:
        return None
    value = chain[0].argval
    if chain[0].opname != "LOAD_CONST":
        # From Python 3.13, one instruction may name two variables.
        name = value[-1] if isinstance(value, tuple) else value
        value = (frame.f_globals if chain[0].opname == "LOAD_GLOBAL" else frame.f_locals)[name]
    for step in chain[1:]:
        value = getattr(value, step.argval)
    return value.__class__ if isinstance(value, bool | np.bool_) else object
