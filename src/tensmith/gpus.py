"""What each NVIDIA architecture allows, and the way to the driver."""

from __future__ import annotations

import contextlib
import importlib
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from tensmith.errors import UnsupportedError

WARP = 32
MOST_THREADS = 1024
MOST_BLOCKS = 2**31 - 1
# The widest load or store, and so the alignment that kernels ask of their arguments.
WIDEST_ACCESS = 16
# DLPack's kDLCUDA and kDLCUDAManaged.
_ON_GPU = (2, 13)
_FORKED = (
    "CUDA cannot be used in a process that was forked after its parent had started CUDA; fork "
    'before the first use of a GPU, or start workers with "spawn"'
)


@dataclass(frozen=True)
class Gpu:
    """`processors` is a typical count, and only steers schedules. `ptx` is what LLVM is given."""

    name: str
    ptx: str
    shared_bytes: int
    processors: int


# A block may have all of a processor's shared memory but 1 KB. The driver compiles PTX for any
# later architecture, and none of those has an instruction that the emitter would use.
GPUS = {
    name: Gpu(name, ptx, (kilobytes - 1) << 10, processors)
    for name, ptx, kilobytes, processors in (
        ("sm_80", "sm_80", 164, 108),
        ("sm_86", "sm_86", 100, 82),
        ("sm_87", "sm_87", 164, 16),
        ("sm_89", "sm_89", 100, 128),
        ("sm_90", "sm_90", 228, 132),
        ("sm_100", "sm_90", 228, 148),
        ("sm_103", "sm_90", 228, 148),
        ("sm_110", "sm_90", 228, 20),
        ("sm_120", "sm_90", 100, 170),
        ("sm_121", "sm_90", 100, 48),
    )
}


class Driver:
    """NVIDIA's bindings. `driver.cuName(...)` raises on failure, and gives only the results."""

    def __init__(self) -> None:
        self._process = os.getpid()
        try:
            self.bindings = importlib.import_module("cuda.bindings.driver")
        except ImportError as error:
            problem = "running on a GPU needs cuda-bindings: install Tensmith's `cuda` extra"
            raise UnsupportedError(problem) from error
        try:
            self.cuInit(0)
        except UnsupportedError as error:
            # A child gets that status if another library started CUDA before the fork.
            is_forked = str(error).endswith("CUDA_ERROR_NOT_INITIALIZED")
            problem = _FORKED if is_forked else "this machine has no usable NVIDIA GPU"
            raise UnsupportedError(f"{problem}: {error}") from error

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that started it."""
        return os.getpid() != self._process

    def refuse_if_inherited(self) -> None:
        """Call it before taking a lock, which one of the parent's threads may have held."""
        if self.is_inherited:
            raise UnsupportedError(_FORKED)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.bindings, name)

        def checked(*arguments: Any) -> Any:
            try:
                status, *results = function(*arguments)
            except RuntimeError as error:
                # There is no driver, or it is too old to have this function.
                raise UnsupportedError(f"cannot call the CUDA driver's {name}: {error}") from error
            if status:
                is_memory = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
                kind = MemoryError if is_memory else UnsupportedError
                raise kind(f"the CUDA driver's {name} failed with {status.name}")
            return results[0] if results else None

        setattr(self, name, checked)
        return checked

    def attribute(self, ordinal: int, name: str) -> int:
        key = getattr(self.bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.cuDeviceGetAttribute(key, self.cuDeviceGet(ordinal)))

    def capability(self, ordinal: int) -> int:
        """As in an architecture's name: 90 for compute capability 9.0."""
        major = self.attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR")
        return 10 * major + self.attribute(ordinal, "COMPUTE_CAPABILITY_MINOR")


@cache
def open_driver() -> Driver:
    return Driver()


def gpu_of(value: Any) -> int | None:
    """The ordinal of the GPU that holds it, if one does."""
    if hasattr(value, "__dlpack_device__"):
        # Some tensors are on no device that DLPack has a name for.
        with contextlib.suppress(BufferError, ValueError):
            kind, ordinal = value.__dlpack_device__()
            return int(ordinal) if kind in _ON_GPU else None
    return None


def why_not_on_host(value: Any, error: Exception) -> str:
    """For a tensor that NumPy could not take through DLPack."""
    if gpu_of(value) is None:
        return f"cannot be read through DLPack: {error}"
    return "it is on a GPU, but this call takes arrays on the host"


def architecture_of(capability: int) -> str:
    """One that is not listed gets the code of the listed one with the least shared memory."""
    name = f"sm_{capability}"
    return name if name in GPUS or capability < 86 else "sm_86"


def found_architecture(ordinal: int = 0) -> str:
    try:
        (driver := open_driver()).refuse_if_inherited()
        return architecture_of(driver.capability(ordinal))
    except UnsupportedError as error:
        hint = 'to compile without one, name an architecture, as in "cuda:sm_90"'
        raise UnsupportedError(f"{error}; {hint}") from error
