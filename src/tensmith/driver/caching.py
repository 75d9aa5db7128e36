"""Finds compiled modules again, by a key over everything that decides their code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVarTuple

from tensmith.driver.artifact import Artifact, Stored
from tensmith.driver.keys import key_of
from tensmith.errors import FormatError, UnsupportedError
from tensmith.runtime import cache as disk

Inputs = TypeVarTuple("Inputs")


def cached(make: Callable[[*Inputs], Artifact], *inputs: *Inputs) -> Artifact:
    """`make(*inputs)`, or what that gave before. Nothing but the inputs may decide the result."""
    key = key_of(*inputs)
    if key is None:
        return make(*inputs)
    artifact = find_artifact(key)
    if artifact is None:
        artifact = make(*inputs)
        with contextlib.suppress(UnsupportedError):
            disk.store(key, artifact.pieces())
    artifact.key = key
    return artifact


def find_artifact(key: str) -> Artifact | None:
    with contextlib.suppress(FormatError):
        if (data := disk.fetch(key)) is not None:
            return Stored(data, "an entry of the cache")
    return None
