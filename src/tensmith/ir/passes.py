"""Runs passes in order, and can verify, time and print between them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TextIO

from tensmith.errors import VerifyError
from tensmith.ir.context import Context
from tensmith.ir.core import Operation
from tensmith.ir.printer import to_text
from tensmith.ir.verifier import verify

Pass = Callable[[Operation], object]


class PassManager:
    """A pass is a function that changes an operation in place.

    With `verify`, the IR is checked before the first pass and after each. With `print_to`, it is
    written there at the same points, without its arrays.
    """

    def __init__(
        self, context: Context, *, verify: bool = False, print_to: TextIO | None = None
    ) -> None:
        self.context = context
        self.verify = verify
        self.print_to = print_to
        self.passes: list[tuple[str, Pass]] = []
        # Each pass of the last run with its seconds, which leave out verifying and printing.
        self.timings: list[tuple[str, float]] = []

    def add(self, run: Pass, name: str | None = None) -> None:
        self.passes.append((name or str(getattr(run, "__name__", run)), run))

    def run(self, root: Operation) -> None:
        self.timings = []
        self._inspect(root, "before any pass")
        for name, run in self.passes:
            start = time.perf_counter()
            run(root)
            self.timings.append((name, time.perf_counter() - start))
            self._inspect(root, f"after {name}")

    def report(self) -> str:
        return "\n".join(f"{seconds * 1e3:9.2f} ms  {name}" for name, seconds in self.timings)

    def _inspect(self, root: Operation, when: str) -> None:
        # Printing comes first, so that broken IR can be seen.
        if self.print_to is not None:
            self.print_to.write(f"// {when}\n{to_text(root, self.context, data=False)}")
        if self.verify:
            try:
                verify(root)
            except VerifyError as error:
                raise VerifyError(f"{error} ({when})") from error
