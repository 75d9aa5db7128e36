"""Where in the user's program an operation came from."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from tensmith.errors import Error, calling_frame

Failure = TypeVar("Failure", bound=Error)


class Location(NamedTuple):
    """A file and a line in it; or, with no line, a name such as a model's node."""

    name: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.name}:{self.line}" if self.line else self.name


def calling_line() -> Location:
    frame = calling_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def located(error: Failure, location: Location) -> Failure:
    """An error of the same class that names the location, once."""
    return type(error)(f"{location}: {str(error).removeprefix(f'{location}: ')}")
