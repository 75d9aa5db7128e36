"""One GPU, and the memory and code that a module keeps on it."""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import abi
from tensmith.errors import UnsupportedError
from tensmith.gpus import GPUS, WIDEST_ACCESS, open_driver

# A kernel must ask for more shared memory than this.
_USUAL_SHARED_BYTES = 48 << 10


class Device:
    """Inside `with device:` its primary context is current, which is the one that PyTorch, CuPy
    and all else built on the CUDA runtime use.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.driver = ordinal, open_driver()
        self.driver.refuse_if_inherited()
        self._context = self.driver.cuDevicePrimaryCtxRetain(self.driver.cuDeviceGet(ordinal))

    def __enter__(self) -> None:
        self.driver.refuse_if_inherited()
        self.driver.cuCtxPushCurrent(self._context)

    def __exit__(self, *_: object) -> None:
        self.driver.cuCtxPopCurrent()

    def refuse_capture(self, stream: int) -> None:
        """The caller's graph would keep addresses in the arena, which moves, and skip its turn."""
        if self.driver.cuStreamIsCapturing(stream):
            raise UnsupportedError(
                "a call cannot be captured in a CUDA graph; it replays a graph of its own, so "
                "make it outside the capture"
            )

    def download(self, array: NDArray[Any], source: int, stream: int) -> None:
        """Waits for the stream."""
        if array.nbytes:
            self.driver.cuMemcpyDtoHAsync(array.ctypes.data, source, array.nbytes, stream)
        self.driver.cuStreamSynchronize(stream)

    def release_with(self, owner: object, destroy: str, handle: Any) -> Any:
        """Returns `handle`, which the driver's function `destroy` gets once `owner` is gone."""
        weakref.finalize(owner, self._release, destroy, handle).atexit = False
        return handle

    def _release(self, destroy: str, handle: Any) -> None:
        if self.driver.is_inherited:
            return
        with self:
            # Work that uses it may still be queued.
            self.driver.cuCtxSynchronize()
            getattr(self.driver, destroy)(handle)


@cache
def open_device(ordinal: int) -> Device:
    return Device(ordinal)


class Block:
    """Device memory, aligned for any access."""

    def __init__(self, device: Device, size: int) -> None:
        self.size = max(size, WIDEST_ACCESS)
        if self.size >= 1 << 63:
            raise MemoryError(f"cannot allocate {size} bytes on the GPU")
        memory = device.release_with(self, "cuMemFree", device.driver.cuMemAlloc(self.size))
        self.address = int(memory)


class Loaded:
    """A module's kernels, by the names of their launches, and its weights."""

    def __init__(
        self, device: Device, code: abi.DeviceCode, gpu: str, weights: NDArray[np.uint8]
    ) -> None:
        driver = device.driver
        _check_fit(device, code, gpu)
        module = driver.cuModuleLoadData(code.source.encode() + b"\0")
        device.release_with(self, "cuModuleUnload", module)
        limit = driver.bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.functions = {}
        for name, launch in code.launches.items():
            self.functions[name] = driver.cuModuleGetFunction(module, launch.symbol.encode())
            if launch.shared_bytes > _USUAL_SHARED_BYTES:
                driver.cuFuncSetAttribute(self.functions[name], limit, launch.shared_bytes)
        self.weights = Block(device, weights.nbytes)
        if weights.nbytes:
            driver.cuMemcpyHtoD(self.weights.address, weights.ctypes.data, weights.nbytes)
            # The copy may still be under way, and not every stream waits for it.
            driver.cuCtxSynchronize()


def _check_fit(device: Device, code: abi.DeviceCode, gpu: str) -> None:
    driver, ordinal = device.driver, device.ordinal
    capability, room = (
        driver.capability(ordinal),
        driver.attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    )
    need = max((launch.shared_bytes for launch in code.launches.values()), default=0)
    if capability < int(GPUS[gpu].ptx.removeprefix("sm_")) or need > room:
        raise UnsupportedError(
            f"the module is compiled for {gpu}, which asks more than GPU {ordinal}, an "
            f"sm_{capability}, has; compile it again for that"
        )
