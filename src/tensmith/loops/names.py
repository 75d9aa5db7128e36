"""Names that differ from each other, for text that people read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable


class Names:
    """A name that is taken gets the lowest number, from 2, that makes it new."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        # For each name that was wanted, a number below which none is free.
        self._lowest: dict[str, int] = defaultdict(lambda: 2)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{self._lowest[wanted]}"
            self._lowest[wanted] += 1
        self._taken.add(name)
        return name

    def release(self, name: str) -> None:
        self._taken.remove(name)
        wanted, _, number = name.rpartition("_")
        if wanted in self._lowest and number.isdecimal():
            self._lowest[wanted] = max(min(self._lowest[wanted], int(number)), 2)
