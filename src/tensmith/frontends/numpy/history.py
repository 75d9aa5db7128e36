"""Which sizes and integers have changed between the traces of one function."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

# So many traces keep every size fixed, which gives the best code.
_FIXED_TRACES = 2
_MOST_REMEMBERED = 64


class History:
    def __init__(self) -> None:
        self._earlier: deque[dict[str, Hashable]] = deque(maxlen=_MOST_REMEMBERED)
        self._now: dict[str, Hashable] = {}
        self._names: dict[Hashable, str] = {}
        self.generalizes = True
        # Whether fixing everything would give another trace than this one.
        self.has_generalized = False

    def start(self, *, generalizes: bool) -> None:
        self._now, self._names = {}, {}
        self.generalizes, self.has_generalized = generalizes, False

    def keep(self) -> None:
        self._earlier.append(self._now)

    def has_changed(self, name: str, value: Hashable) -> bool:
        self._now[name] = value
        return any(seen.get(name, value) != value for seen in self._earlier)

    def symbol_for(self, name: str, value: int) -> str | None:
        """None if it stays fixed. Numbers that have always been equal get one symbol."""
        if not self.has_changed(name, value) or len(self._earlier) < _FIXED_TRACES:
            return None
        if not self.generalize():
            return None
        return self._names.setdefault((value, *(seen.get(name) for seen in self._earlier)), name)

    def generalize(self) -> bool:
        """Asks to treat as unknown something that could also be fixed."""
        self.has_generalized |= self.generalizes
        return self.generalizes
