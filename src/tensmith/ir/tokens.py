"""Cuts IR text into tokens, and reports faults by line and column."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import TypeVar

from tensmith.errors import FormatError
from tensmith.ir.literals import read_string

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?:\s+|//[^\n]*)*+(
        [(),:={}<>\[\]]
      | %[\w$.-]+(?:\#[0-9]+)?
      | "[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"
      | tensor<\w*>
      | [!\#^][\w$.]+ | [A-Za-z_][\w$.]*
      | ->
      | -?(?:0x[0-9A-Fa-f]+|[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)
      | . | \Z
    )""",
    re.VERBOSE | re.ASCII,
)


class Tokens:
    """A cursor. The empty token is the end of the text, and the cursor never passes it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens: list[str] = _TOKEN.findall(text)
        self.position = 0
        self.current = self._tokens[0]
        self._last_found = (0, 1, 0)
        self._matches = _TOKEN.finditer(text)

    def take(self) -> str:
        token = self.current
        if not token:
            raise self.error("the text ends too soon")
        self.position += 1
        self.current = self._tokens[self.position]
        return token

    def accept(self, token: str) -> bool:
        if self.current != token:
            return False
        self.position += 1
        self.current = self._tokens[self.position]
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def starting(self, first: str, what: str) -> str:
        """Takes a token of the sort that its first character marks."""
        if len(self.current) < 2 or self.current[0] != first:
            raise self.unexpected(what)
        return self.take()

    def string(self, what: str = "a string") -> str:
        try:
            return read_string(self.starting('"', what))
        except ValueError as error:
            raise self.error(str(error), self.position - 1) from None

    def count(self) -> int:
        if not re.fullmatch("[0-9]{1,18}", self.current):
            raise self.unexpected("a whole number")
        return int(self.take())

    def list_until(self, closing: str, item: Callable[[], T]) -> list[T]:
        if self.accept(closing):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        self.expect(closing)
        return items

    def unexpected(self, wanted: str) -> FormatError:
        special = {"": "the end of the text", '"': "a string that does not end"}
        return self.error(f"expected {wanted}, got {special.get(self.current, self._shown())}")

    def _shown(self) -> str:
        return repr(self.current[:40])

    def error(self, problem: str, position: int | None = None) -> FormatError:
        line, column = self.line_and_column(self.position if position is None else position)
        return FormatError(f"line {line}, column {column}: {problem}")

    def line_and_column(self, position: int) -> tuple[int, int]:
        """Tokens keep no offsets, so this scans again, from where it last stopped if it can."""
        scanned, line, offset = self._last_found
        if position < scanned:
            self._matches, scanned, line, offset = _TOKEN.finditer(self.text), 0, 1, 0
        match = next(itertools.islice(self._matches, position - scanned, None))
        start = match.start(1)
        line += self.text.count("\n", offset, start)
        self._last_found = (position + 1, line, start)
        return line, start - self.text.rfind("\n", 0, start)
