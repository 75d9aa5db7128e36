"""The errors that Tensmith raises on purpose, and the place in the user's code that they name."""

import sys
from types import FrameType

_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "tensmith"})


def calling_frame() -> FrameType:
    """The innermost frame that is running outside Tensmith, NumPy and the standard library."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame


class Error(Exception):
    """The base of every Tensmith error."""


class ArgumentError(Error):
    """A call with the wrong count, name, dtype or shape."""


class SizeError(ArgumentError, MemoryError):
    """Sizes that no memory could hold, or whose product would overflow."""


class BoundsError(Error):
    """A read or write outside a tensor, found when compiling or when running."""


class ScheduleError(Error):
    """A schedule primitive that would change the result."""


class UnsupportedError(Error):
    """Operators, types or targets that cannot be compiled."""


class FormatError(Error):
    """A damaged or foreign model."""


class VerifyError(Error):
    """IR that breaks an operation's rules."""
