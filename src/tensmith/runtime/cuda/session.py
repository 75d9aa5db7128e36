"""What one function keeps on one GPU from call to call, and the work that it queues there."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.runtime.cuda.device import Block, Device, Loaded
from tensmith.runtime.cuda.launches import Place, Prepared, Replay, Step

Array = NDArray[Any]

WEIGHTS, RECORD = "weights", "record"
_MOST_REPLAYS = 64
# A larger block is freed once so many calls in a row have needed under a quarter of it.
_MOST_IDLE_BYTES, _MOST_IDLE_CALLS = 16 << 20, 8


class Recorder:
    """Takes the place of a session for a program whose launches follow from its sizes alone."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.needs: dict[Hashable, int] = {}

    def reserve(self, area: Hashable, size: int, *, keep: bool = False) -> None:
        self.needs[area] = max(self.needs.get(area, 0), size)

    def launch(self, step: Step) -> None:
        self.steps.append(step)


class Session:
    """Calls take turns, on the host and on the device, because they share the memory."""

    def __init__(self, device: Device, loaded: Loaded, failures: Sequence[abi.Failure]) -> None:
        self._device, self._driver = device, device.driver
        self._loaded, self._failures = loaded, failures
        self._blocks: dict[Hashable, Block] = {}
        self.areas: dict[Hashable, int] = {WEIGHTS: loaded.weights.address}
        # For each large block, how many calls have begun since one needed it.
        self._idle: dict[Hashable, int] = {}
        self._replays: dict[Hashable, Replay] = {}
        self._turn = threading.Lock()
        untimed = self._driver.bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._done = device.release_with(
            self, "cuEventDestroy", self._driver.cuEventCreate(untimed)
        )
        self._stream = 0
        self._record = np.zeros(3, np.int64)
        # Whether the device's record is known to be clear, and whether a kernel may have set it.
        self._is_clear = self._may_have_failed = False

    @contextmanager
    def turn(self, stream: int) -> Iterator[None]:
        with self._device, self._turn:
            self._device.refuse_capture(stream)
            # Even if the handle is the last call's: one handle names each thread's own stream.
            self._driver.cuStreamWaitEvent(stream, self._done, 0)
            self._stream = stream
            try:
                self._free_idle_blocks()
                if not self._is_clear or self._may_have_failed:
                    self.reserve(RECORD, self._record.nbytes)
                    self._driver.cuMemsetD8Async(self.areas[RECORD], 0, self._record.nbytes, stream)
                    self._is_clear, self._may_have_failed = True, False
                yield
            finally:
                self._driver.cuEventRecord(self._done, stream)

    def reserve(self, area: Hashable, size: int, *, keep: bool = False) -> None:
        """With `keep`, what the area holds survives its growth."""
        blocks = self._blocks
        if area in blocks and blocks[area].size < size:
            if keep:
                old = blocks[area]
                blocks[area] = Block(self._device, max(size, 2 * old.size))
                self.copy(blocks[area].address, old.address, old.size)
            else:
                # First, since there may be no room for both.
                del blocks[area]
        if area not in blocks:
            blocks[area] = Block(self._device, size)
        self.areas[area] = blocks[area].address
        if _MOST_IDLE_BYTES < blocks[area].size <= 4 * size:
            self._idle[area] = 0

    def launch(self, step: Step) -> None:
        prepared = self._prepare(step)
        prepared.aim(self.areas)
        self._may_have_failed |= step.launch.can_fail
        prepared.start(self._stream)

    def replay(self, key: Hashable, record: Callable[[Recorder], object]) -> None:
        """`record` is given a `Recorder`, unless the launches for this key are known."""
        replay = self._replays.pop(key, None)
        if replay is None:
            record(recorder := Recorder())
            replay = Replay(self._device, list(map(self._prepare, recorder.steps)), recorder.needs)
            if len(self._replays) >= _MOST_REPLAYS:
                del self._replays[next(iter(self._replays))]
        self._replays[key] = replay
        for area, size in replay.needs.items():
            self.reserve(area, size)
        self._may_have_failed |= replay.uses(RECORD)
        replay.run(self.areas, self._stream)

    def address(self, place: Place) -> int:
        return self.areas[place[0]] + place[1]

    def copy(self, to: int, source: int, size: int) -> None:
        if size:
            self._driver.cuMemcpyDtoDAsync(to, source, size, self._stream)

    def upload(self, to: int, array: Array) -> None:
        """The driver takes its copy of pageable memory at once, but pinned memory in its turn."""
        if array.nbytes:
            self._driver.cuMemcpyHtoDAsync(to, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: Array, source: int) -> None:
        self._device.download(array, source, self._stream)

    def wait(self) -> None:
        self._driver.cuStreamSynchronize(self._stream)

    def raise_failure(self, sizes: Mapping[str, int]) -> None:
        """Waits for the kernels so far, if any of them checks an index from data."""
        if self._may_have_failed:
            self.download(self._record, self.areas[RECORD])
            status, value, limit = self._record.tolist()
            if status:
                raise self._failures[status - abi.FIRST_FAILURE_STATUS].as_error(
                    value, limit, sizes
                )
            self._may_have_failed = False

    def _free_idle_blocks(self) -> None:
        for area, calls in list(self._idle.items()):
            self._idle[area] = calls + 1
            if calls >= _MOST_IDLE_CALLS:
                del self._idle[area]
                self._blocks.pop(area, None)

    def _prepare(self, step: Step) -> Prepared:
        return Prepared(self._device, self._loaded.functions[step.name], step)
