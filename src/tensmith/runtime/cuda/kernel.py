"""One compiled function, which runs on memory that is on the device or is copied there."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensmith import abi
from tensmith.errors import UnsupportedError
from tensmith.gpus import WIDEST_ACCESS
from tensmith.runtime.cuda.device import Loaded, open_device
from tensmith.runtime.cuda.session import Array, Recorder, Session

Shape = tuple[int, ...]


class Span(NamedTuple):
    """A dense tensor in device memory. `owner` keeps it alive."""

    address: int
    size: int
    owner: object = None

    def overlaps(self, other: Span) -> bool:
        return (
            self.address < other.address + other.size and other.address < self.address + self.size
        )


Argument = Array | Span


class Program(Protocol):
    """The host's part of a function. Parameter number `n` is in the area `n`."""

    # Whether its launches follow from its sizes alone.
    is_static: bool

    def run(self, sizes: Mapping[str, int], queue: Session | Recorder) -> Mapping[int, Shape]:
        """Returns the shape of each output that it provides, by the parameter's number."""


class Code:
    """A module's device code, loaded on each GPU when it is first called there."""

    def __init__(self, executable: abi.Executable) -> None:
        assert isinstance(executable.code, abi.DeviceCode)
        assert executable.gpu
        self.code, self._gpu, self._weights = executable.code, executable.gpu, executable.weights
        self._loading = threading.Lock()
        self._loaded: dict[int, Loaded] = {}

    def open_session(self, sessions: dict[int, Session], ordinal: int, stream: int) -> Session:
        """Adds it to a function's `sessions`, unless another thread has done so meanwhile."""
        try:
            device = open_device(ordinal)
        except UnsupportedError as error:
            problem = f"cannot call a module that is compiled for {self._gpu}: {error}"
            raise UnsupportedError(problem) from error
        with device, self._loading:
            device.refuse_capture(stream)
            if ordinal not in self._loaded:
                self._loaded[ordinal] = Loaded(device, self.code, self._gpu, self._weights)
            if ordinal not in sessions:
                sessions[ordinal] = Session(device, self._loaded[ordinal], self.code.failures)
            return sessions[ordinal]


class GpuKernel:
    """If it `resumes`, its outputs start from what they hold, as a state that grows does."""

    def __init__(
        self, signature: abi.Signature, code: Code, program: Program, *, resumes: bool
    ) -> None:
        self.signature, self._code, self._program = signature, code, program
        self._resumes = resumes
        self._sessions: dict[int, Session] = {}

    @property
    def address(self) -> int:
        raise UnsupportedError("a function for a GPU has no address that C could call")

    def set_threads(self, count: int) -> None:
        """One thread starts the kernels."""

    def run(self, arrays: list[Array], sizes: Mapping[str, int]) -> None:
        def provide(number: int, shape: Shape) -> Array:
            arrays[number] = np.empty(shape, self.signature.params[number].dtype)
            return arrays[number]

        self.run_on(0, 0, arrays, sizes, provide)

    def run_on(
        self,
        ordinal: int,
        stream: int,
        arguments: Sequence[Argument],
        sizes: Mapping[str, int],
        provide: Callable[[int, Shape], Argument] | None = None,
        *,
        waits: bool = False,
    ) -> None:
        """Queues the work. It waits if asked to, and to read a result, a size or an error back."""
        sessions, signature = self._sessions, self.signature
        session = sessions.get(ordinal) or self._code.open_session(sessions, ordinal, stream)
        with session.turn(stream):
            staged: dict[int, Argument] = {}
            for number, argument in enumerate(arguments):
                if signature.is_provided[number]:
                    continue
                if isinstance(argument, Span) and self._can_use(number, argument, arguments):
                    session.areas[number] = argument.address
                    continue
                is_output = signature.is_output[number]
                _stage(session, number, argument, with_contents=self._resumes or not is_output)
                if is_output:
                    staged[number] = argument
                elif isinstance(argument, np.ndarray) and not argument.flags.owndata:
                    # It may be pinned, and the caller is free to change it once the call returns.
                    session.wait()
            shapes: Mapping[int, Shape] = {}
            if self._program.is_static:
                key: Hashable = tuple(sizes.values())
                session.replay(key, lambda recorder: self._program.run(sizes, recorder))
            else:
                shapes = self._program.run(sizes, session)
            session.raise_failure(sizes)
            staged |= {number: provide(number, x) for number, x in shapes.items() if provide}
            for number, argument in staged.items():
                if isinstance(argument, Span):
                    session.copy(argument.address, session.areas[number], argument.size)
                else:
                    session.download(argument, session.areas[number])
            if waits:
                session.wait()

    def _can_use(self, number: int, span: Span, arguments: Sequence[Argument]) -> bool:
        """Kernels count on their buffers being aligned, and on outputs overlapping nothing."""
        others = (x for n, x in enumerate(arguments) if n != number and isinstance(x, Span))
        is_shared = self.signature.is_output[number] and any(map(span.overlaps, others))
        return not (is_shared or span.address % WIDEST_ACCESS)


def _stage(session: Session, number: int, argument: Any, *, with_contents: bool) -> None:
    is_span = isinstance(argument, Span)
    session.reserve(number, argument.size if is_span else argument.nbytes)
    if with_contents and is_span:
        session.copy(session.areas[number], argument.address, argument.size)
    elif with_contents:
        session.upload(session.areas[number], argument)
