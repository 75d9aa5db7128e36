"""Memory that many threads use at once, which reports every race and every read of nothing.

Two accesses to an element race if different threads make them, one changes it, and no barrier of
a block that holds both lies between them. That does not depend on the order in which threads run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.loops.expr import Buffer

Numbers = NDArray[np.int64]

_NOBODY, _SEVERAL_ALIKE, _FAR = -1, -2, 1 << 62


@dataclass(frozen=True)
class Accesses:
    """For each access: the element, the thread's number in the grid, its block, and how many
    barriers that block has passed.
    """

    places: Numbers
    threads: Numbers
    blocks: Numbers
    epochs: Numbers


class Watched:
    """`data` is flat. Shared memory holds each block's copy in turn, and starts out unwritten."""

    def __init__(self, buffer: Buffer, data: NDArray[Any]) -> None:
        self.name, self.data = buffer.name, data
        self.is_set = np.full(data.size, buffer.scope == "global")
        self.writer, self.writer_block, self.written_at, self.read_at = np.full(
            (4, data.size), _NOBODY
        )
        # The least and the greatest: of the threads since the last barrier, and of all blocks.
        self.readers, self.reader_blocks = np.full((2, 2, data.size), [[_FAR], [_NOBODY]])

    def read(self, by: Accesses) -> NDArray[Any]:
        at = by.places
        self._refuse(by, ~self.is_set[at], "reads shared memory that is not written yet")
        self._refuse(by, self._written_by_another(by), "reads what another thread writes")
        stale = at[self.read_at[at] != by.epochs]
        self.readers[:, stale], self.read_at[at] = [[_FAR], [_NOBODY]], by.epochs
        for span, numbers in ((self.readers, by.threads), (self.reader_blocks, by.blocks)):
            np.minimum.at(span[0], at, numbers)
            np.maximum.at(span[1], at, numbers)
        return self.data[at]

    def write(self, by: Accesses, values: NDArray[Any]) -> None:
        at, bits = by.places, f"u{self.data.itemsize}"
        changes = ~self.is_set[at] | (self.data[at].view(bits) != values.view(bits))
        self._refuse(
            by, changes & self._read_by_another(by), "overwrites what another thread reads"
        )
        is_contested = self._written_by_another(by)
        self._refuse(by, changes & is_contested, "overwrites what another thread writes")
        self.data[at], self.is_set[at], self.writer[at] = values, True, by.threads
        differs = self.data[at].view(bits) != values.view(bits)
        self._refuse(by, differs, "overwrites what another thread writes")
        self.writer[at[is_contested | (self.writer[at] != by.threads)]] = _SEVERAL_ALIKE
        self.writer_block[at], self.written_at[at] = by.blocks, by.epochs

    def start_write(self, by: Accesses) -> None:
        """Until the write ends, the elements hold nothing."""
        self._refuse(by, self._read_by_another(by), "overwrites what another thread reads")
        self.is_set[by.places] = False

    def _written_by_another(self, by: Accesses) -> NDArray[np.bool_]:
        at = by.places
        is_unordered = (self.writer_block[at] != by.blocks) | (self.written_at[at] == by.epochs)
        return np.asarray(is_unordered & (self.writer[at] >= 0) & (self.writer[at] != by.threads))

    def _read_by_another(self, by: Accesses) -> NDArray[np.bool_]:
        (first, last), (low, high) = self.readers[:, by.places], self.reader_blocks[:, by.places]
        is_recent = self.read_at[by.places] == by.epochs
        in_block = is_recent & ((first < by.threads) | (last > by.threads))
        return np.asarray(in_block | (low < by.blocks) | (high > by.blocks))

    def _refuse(self, by: Accesses, is_wrong: NDArray[np.bool_], what: str) -> None:
        if is_wrong.any():
            first = int(is_wrong.argmax())
            place = f"element {by.places[first]} of {self.name}"
            raise AssertionError(f"thread {by.threads[first]} {what}: {place}")
