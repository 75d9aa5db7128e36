"""The errors that Tensmith raises on purpose."""


class Error(Exception):
    """The base of every Tensmith error."""


class ArgumentError(Error):
    """A call with the wrong count, name, dtype or shape."""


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
