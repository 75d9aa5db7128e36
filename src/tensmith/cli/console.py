"""Writes to the terminal. Names from a model are never markup, or codes for the terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console

Advance = Callable[[float, str], None]


def plain(text: object) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def say(text: str) -> None:
    print(plain(text), file=sys.stderr)


def plain_lines(text: str) -> str:
    return "\n".join(plain(line.expandtabs()) for line in text.split("\n"))


def print_lines(text: str) -> None:
    print(plain_lines(text))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def type_text(array: Any) -> str:
    """Of an array, or of a module's input or output."""
    return f"{array.dtype}[{', '.join(map(str, array.shape))}]"


@contextmanager
def working(title: str, total: float | None = None, *, is_timed: bool = False) -> Iterator[Advance]:
    """Shows a bar on a terminal. It yields the function that moves it, and changes its note.

    Work that `is_timed` must not be disturbed, so its bar is drawn only when it moves.
    """
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        auto_refresh=not is_timed,
        refresh_per_second=8,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(plain(title), total=total, note="")
    if bar.disable:
        yield lambda done, note: None
        return
    with bar:
        yield lambda done, note: bar.update(task, completed=done, note=note, refresh=True)
