"""Cuts very long basic blocks, on which LLVM's code generator takes quadratic time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from tensmith.codegen.llvm.text import BLANK

# No register tile comes near this length.
_LONGEST = 2048
_PIECE = 128


def with_short_blocks(lines: Iterable[str], numbers: Iterator[int]) -> Iterator[str]:
    """A branch that is never taken ends each piece, since LLVM would undo a plain jump.

    The blocks that a phi names are never long, so no phi has to change.
    """
    for _, run in groupby(lines, key=lambda line: line.endswith(":")):
        block = list(run)
        step = _PIECE if len(block) > _LONGEST else len(block)
        for start in range(0, len(block), step):
            if start:
                name = f"piece{next(numbers)}"
                yield f"  %{name}.never = load volatile i1, ptr {BLANK}"
                yield f"  br i1 %{name}.never, label %exit, label %{name}"
                yield f"{name}:"
            yield from block[start : start + step]
