"""What the compiler knows about the machine that it compiles for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensmith import gpus, processors
from tensmith.concurrency import cached_property
from tensmith.dtypes import DType
from tensmith.errors import UnsupportedError

CACHE_LINE = 64
BACKENDS = ("llvm", "c", "interpreter", "cuda")

_ASSUMED_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10}
_ASSUMED_CORES = 8
_PIECES_PER_CORE = 2
_FEWEST_PIECES = 8

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
# For each system: what follows the architecture in a triple, and the form that LLVM is given.
_SYSTEMS = {
    "linux": (r"(\w+-)?linux(-gnu|-musl)?", "unknown-linux-gnu"),
    "macos": (r"apple-(darwin|macosx?)[0-9.]*", "apple-macosx11.0"),
    "windows": (r"(\w+-)?windows(-msvc)?", "pc-windows-msvc"),
}


@dataclass(frozen=True)
class Target:
    """A machine and a back end. What is left out is this machine's.

    `triple` is an architecture and a system, as in "aarch64-linux-gnu". For another machine than
    this, the default `cpu` is the plainest of its architecture. `features` adjusts the processor in
    LLVM's syntax: "-avx512f" switches AVX-512 off.

    `gpu` is an architecture such as "sm_90". With it, the interpreter runs blocks and threads.
    `cores` is how many the loops are cut up for; they run on any number, with the same results.
    """

    triple: str | None = None
    cpu: str | None = None
    features: str = ""
    backend: str = "llvm"
    gpu: str | None = None
    cores: int | None = field(default=None, kw_only=True)
    # What tuning has learnt of the machine: it gets each automatic choice, and gives the schedule.
    reviser: Callable[[Any], Any] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise UnsupportedError(f"back end {self.backend!r} is not one of {BACKENDS}")
        if not all(isinstance(x, str) for x in (self.triple or "", self.cpu or "", self.features)):
            raise UnsupportedError("a target's triple, cpu and features are strings")
        if self.cores is not None and not (isinstance(self.cores, int) and self.cores > 0):
            raise UnsupportedError(f"a target's cores are a positive integer, got {self.cores!r}")
        if self.backend == "cuda" and self.gpu is None:
            object.__setattr__(self, "gpu", gpus.found_architecture())
        if self.gpu is not None and self.gpu not in list(gpus.GPUS):
            raise UnsupportedError(f"GPU architecture {self.gpu!r} is not one of {list(gpus.GPUS)}")
        if self.gpu and self.backend not in ("cuda", "interpreter"):
            raise UnsupportedError(f"back end {self.backend!r} does not compile for a GPU")
        known = [*self._levels, *[processors.host_name()] * self._is_this_platform]
        if self.llvm_cpu not in known:
            raise UnsupportedError(f"processor {self.cpu!r} is not one of {known}")
        if missing := processors.BASELINE[self.architecture] - self.instructions:
            raise UnsupportedError(f"{self.architecture} code needs {', '.join(sorted(missing))}")

    @property
    def architecture(self) -> str:
        """x86_64 or aarch64."""
        return _platform(self.triple)[0]

    @property
    def system(self) -> str:
        """linux, macos or windows."""
        return _platform(self.triple)[1]

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def llvm_triple(self) -> str:
        return f"{self.architecture}-{_SYSTEMS[self.system][1]}"

    @cached_property
    def llvm_cpu(self) -> str:
        default = processors.host_name() if self._is_this_platform else next(iter(self._levels))
        return self.cpu or default

    @property
    def llvm_features(self) -> str:
        """Names every feature, so that the processor's name decides only the tuning."""
        off = sorted(self._known_features - self.instructions)
        return ",".join([*(f"+{x}" for x in sorted(self.instructions)), *(f"-{x}" for x in off)])

    @cached_property
    def instructions(self) -> frozenset[str]:
        """The features that the code may use."""
        architecture = self.architecture
        if self._is_this_processor:
            features = processors.usable_host_features()
        else:
            features = processors.with_needs(architecture, self._levels[self.llvm_cpu].split())
        features |= processors.BASELINE[architecture]
        for switch in self.features.replace(",", " ").split():
            sign, name = switch[0], switch[1:]
            if sign not in "+-" or name not in self._known_features:
                raise UnsupportedError(f"{switch!r} is not + or - and a feature of {architecture}")
            if sign == "+":
                features |= processors.with_needs(architecture, [name])
            else:
                features = processors.without(architecture, features, name)
        return features

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def has(self, feature: str) -> bool:
        """Whether kernels may use this feature of the processor; those on a GPU never may."""
        return not self.gpu and feature in self.instructions

    @property
    def device(self) -> gpus.Gpu:
        assert self.gpu
        return gpus.GPUS[self.gpu]

    @property
    def host(self) -> Target:
        """The processor beside the GPU, which does the work on constants."""
        return replace(self, backend="llvm", gpu=None) if self.gpu else self

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes

    def cache_bytes(self, level: int) -> int:
        """The size of one core's level 1 or level 2 data cache."""
        measured = processors.host_caches() if self._is_this_processor else {}
        return measured.get(level, _ASSUMED_CACHE_BYTES[level])

    @property
    def core_count(self) -> int:
        """How many the loops are cut up for."""
        return self.cores or (os.cpu_count() if self._is_this_processor else 0) or _ASSUMED_CORES

    @property
    def pieces(self) -> int:
        """How many steps a loop should offer the threads, even if smaller ones cost a little."""
        return max(_PIECES_PER_CORE * self.core_count, _FEWEST_PIECES)

    @property
    def machine(self) -> Machine:
        return Machine(self.llvm_triple, self.llvm_cpu, tuple(sorted(self.instructions)))

    @property
    def plainest(self) -> Target:
        """The same system, on a processor with only what the whole architecture has."""
        return Target(self.triple, next(iter(self._levels)), "", self.backend)

    @property
    def _levels(self) -> dict[str, str]:
        return dict(processors.LEVELS[self.architecture])

    @property
    def _is_this_platform(self) -> bool:
        return _platform(self.triple) == _platform(None)

    @property
    def _is_this_processor(self) -> bool:
        return self._is_this_platform and (self.cpu is None or self.cpu not in self._levels)

    @property
    def _known_features(self) -> set[str]:
        detectable = processors.host_features() if self._is_this_platform else ()
        return {*processors.NEEDS[self.architecture], *detectable}


@dataclass(frozen=True)
class Machine:
    """A target with nothing left to "this machine", so that it means the same anywhere."""

    triple: str
    cpu: str
    instructions: tuple[str, ...]

    def obstacle(self) -> str | None:
        """Why code for this machine cannot run in this process, if it cannot."""
        if _platform(self.triple) != _platform(None):
            return f"the code is for {self.triple}, and this machine is {Target().llvm_triple}"
        here, given = processors.host_features(), processors.BASELINE[_platform(None)[0]]
        if missing := [name for name in self.instructions if not (here.get(name) or name in given)]:
            return f"the code needs {', '.join(missing)}, which this processor lacks"
        return None

    def target(self, backend: str) -> Target:
        """The same instructions. The tuning is the same too, if this process knows the name."""
        plain = Target(self.triple)
        known = self.cpu in plain._levels or self.cpu == plain.llvm_cpu
        base = Target(self.triple, self.cpu) if known else plain.plainest
        wanted = base._known_features.intersection(self.instructions)
        switches = [f"-{name}" for name in sorted(base.instructions - wanted)]
        switches += [f"+{name}" for name in sorted(wanted - base.instructions)]
        return Target(self.triple, base.cpu, ",".join(switches), backend)


def as_target(spec: Target | str) -> Target:
    if isinstance(spec, Target):
        return spec
    names = ["cpu" if backend == "llvm" else backend for backend in BACKENDS]
    name, colon, gpu = spec.partition(":") if isinstance(spec, str) else (spec, "", "")
    if name not in names:
        raise UnsupportedError(f"target {spec!r} is not one of {names}, or a ts.Target")
    if colon or name == "cuda":
        return Target(backend=BACKENDS[names.index(name)], gpu=gpu if colon else None)
    return _this_machine(BACKENDS[names.index(name)])


@cache
def _this_machine(backend: str) -> Target:
    return Target(backend=backend)


@cache
def _platform(triple: str | None) -> tuple[str, str]:
    """The architecture and the system that a triple names."""
    first, _, rest = (triple or str(llvm.get_process_triple())).partition("-")
    for system, (pattern, _) in _SYSTEMS.items():
        if first in _ARCHITECTURES and re.fullmatch(pattern, rest):
            return _ARCHITECTURES[first], system
    raise UnsupportedError(
        f"cannot compile for {first}-{rest}: a triple is x86_64 or aarch64, then -linux-gnu, "
        "-apple-darwin or -pc-windows-msvc"
    )
