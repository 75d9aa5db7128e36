"""Keeps the tuner's findings beside the cache: a folder for each target, and files for each kernel.

A file is an archive, for the sake of its checksum, round one JSON document.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensmith.autoschedule.wins import Wins
from tensmith.errors import FormatError
from tensmith.runtime import archive
from tensmith.runtime import cache as disk
from tensmith.target import Target

WIN_SUFFIX = ".win"


def with_wins(target: Target) -> Target:
    """The target, with the wins that are stored for it now."""
    if target.reviser or not (steps := stored_wins(target)):
        return target
    return replace(target, reviser=Wins(steps))


def stored_wins(target: Target) -> dict[str, str]:
    """By key, the steps in JSON. Damaged files are passed over."""
    with contextlib.suppress(OSError):
        folder = folder_for(target)
        paths = sorted(folder.glob(f"*{WIN_SUFFIX}")) if folder else []
        return {path.stem: json.dumps(steps) for path in paths if (steps := read(path)) is not None}
    return {}


def folder_for(target: Target, *, make: bool = False) -> Path | None:
    """None if the cache is off, or if nothing has ever been tuned and `make` is false."""
    root = disk.root() if disk.limit() else None
    if not (root and (make or (root / "tuned").exists()) and disk.private_folder("tuned")):
        return None
    identity = hashlib.sha256(repr((target.machine, target.backend)).encode()).hexdigest()
    folder = root / "tuned" / f"{target.machine.cpu}-{target.backend}-{identity[:12]}"
    if make:
        folder.mkdir(0o700, exist_ok=True)
    return folder


def read(path: Path) -> Any:
    with contextlib.suppress(OSError, FormatError, ValueError):
        (section,) = archive.unpack(archive.as_bytes(path.read_bytes()), path.name)
        return json.loads(section.tobytes())
    return None


def write(path: Path, document: object) -> None:
    archive.write(path, archive.pack([archive.as_bytes(json.dumps(document).encode())]))
