"""How many threads a function uses."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from tensmith.abi import MAX_THREADS
from tensmith.errors import ArgumentError

_VARIABLE = "TENSMITH_NUM_THREADS"
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files that give a quota and then its period, in versions 2 and 1 of Linux's control groups.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def thread_count(requested: int | None) -> int:
    """`requested`; by default what the environment says, or else the cores that we may use."""
    if requested is not None:
        return _checked(str(requested), "threads")
    if setting := os.environ.get(_VARIABLE):
        return _checked(setting, _VARIABLE)
    return min(len(os.sched_getaffinity(0)), MAX_THREADS, *_quotas())


def _quotas() -> Iterator[int]:
    """In cores, of this process's control groups and those above them.

    Inside a container, the process's own group may be mounted as the root.
    """
    for line in _read(_OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            for group in (own, *own.parents):
                files = (_GROUPS / controller / group / name for name in _QUOTA_FILES[controller])
                match " ".join(map(_read, files)).split():
                    case [quota, period] if quota.isdecimal():
                        yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _checked(text: str, source: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ArgumentError(f"{source} must be a whole number from 1 to {MAX_THREADS}, got {text}")
    return int(text)
