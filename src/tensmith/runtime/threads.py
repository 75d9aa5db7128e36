"""How many threads a function uses."""

from __future__ import annotations

import os

from tensmith.abi import MAX_THREADS
from tensmith.errors import ArgumentError

_VARIABLE = "TENSMITH_NUM_THREADS"


def thread_count(requested: int | None) -> int:
    """`requested`; by default what the environment says, or else every core that we may run on."""
    if requested is not None:
        return _checked(str(requested), "threads")
    if setting := os.environ.get(_VARIABLE):
        return _checked(setting, _VARIABLE)
    return min(len(os.sched_getaffinity(0)), MAX_THREADS)


def _checked(text: str, source: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ArgumentError(f"{source} must be a whole number from 1 to {MAX_THREADS}, got {text}")
    return int(text)
