"""Which sizes and integers have changed between the traces of one function."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable
from typing import Literal, TypeVar

T = TypeVar("T")

# So many traces keep every size fixed, which gives the best code.
_FIXED_TRACES = 2
_MOST_REMEMBERED = 64


class History:
    def __init__(self) -> None:
        self._earlier: deque[dict[str, Hashable]] = deque(maxlen=_MOST_REMEMBERED)
        self._now: dict[str, Hashable] = {}
        self._names: dict[Hashable, str] = {}
        self._fixed: Collection[str] = ()
        self._opened: set[str] = set()

    def attempt(self, trace: Callable[[], T]) -> T:
        """Whatever works with fixed values must go on working once they have begun to change.

        So a trace that fails is tried again with the sizes fixed, and then the outer arrays too.
        """
        fixed: list[str] = []
        while True:
            self._now, self._names, self._fixed, self._opened = {}, {}, fixed, set()
            try:
                result = trace()
            except Exception:
                if not self._opened:
                    raise
                fixed.append("sizes" if "sizes" in self._opened else "arrays")
            else:
                self._earlier.append(self._now)
                return result

    def has_changed(self, name: str, value: Hashable) -> bool:
        self._now[name] = value
        return any(seen.get(name, value) != value for seen in self._earlier)

    def symbol_for(self, name: str, value: int) -> str | None:
        """None if it stays fixed. Numbers that have always been equal get one symbol."""
        if not self.has_changed(name, value) or len(self._earlier) < _FIXED_TRACES:
            return None
        if not self.leaves_open("sizes"):
            return None
        return self._names.setdefault((value, *(seen.get(name) for seen in self._earlier)), name)

    def leaves_open(self, kind: Literal["sizes", "arrays"]) -> bool:
        """Asks to treat as unknown something that could also be fixed."""
        if kind not in self._fixed:
            self._opened.add(kind)
        return kind in self._opened
