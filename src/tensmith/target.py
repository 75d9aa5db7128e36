"""What the compiler knows about the processor that it compiles for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import llvmlite.binding as llvm

from tensmith.dtypes import DType
from tensmith.errors import UnsupportedError

CACHE_LINE = 64
BACKENDS = ("llvm", "interpreter")

# Each x86 vector level needs all those before it.
_X86_LADDER = ("sse2", "sse4.2", "avx", "avx2", "avx512f")
# LLVM ends the process on a name that it does not know, so only these and the host's are passed.
_X86_LEVELS = {"x86-64": 1, "x86-64-v2": 2, "x86-64-v3": 4, "x86-64-v4": 5}
_ASSUMED_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10}


@dataclass(frozen=True)
class Target:
    """A processor and a back end. What is left out is this machine's.

    `features` adjusts the processor in LLVM's syntax: "-avx512f" switches AVX-512 off.
    """

    triple: str | None = None
    cpu: str | None = None
    features: str = ""
    backend: str = "llvm"

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise UnsupportedError(f"back end {self.backend!r} is not one of {BACKENDS}")
        if self.llvm_triple != llvm.get_process_triple():
            raise UnsupportedError(
                f"cannot compile for {self.triple!r}, only for {llvm.get_process_triple()!r}"
            )
        known = [llvm.get_host_cpu_name(), *(_X86_LEVELS if self.is_x86 else ())]
        if self.llvm_cpu not in known:
            raise UnsupportedError(f"processor {self.cpu!r} is not one of {known}")
        for switch in self._switches:
            if switch[0] not in "+-" or switch[1:] not in _host_features():
                raise UnsupportedError(f"{switch!r} is not + or - followed by a processor feature")
        wanted = {s[1:] for s in self._switches if s[0] == "+"} | self._vector_levels
        if missing := sorted(name for name in wanted if not _host_features()[name]):
            raise UnsupportedError(f"this processor cannot run {', '.join(missing)}")

    @property
    def llvm_triple(self) -> str:
        return self.triple or str(llvm.get_process_triple())

    @property
    def llvm_cpu(self) -> str:
        return self.cpu or str(llvm.get_host_cpu_name())

    @property
    def llvm_features(self) -> str:
        host = {} if self.cpu in _X86_LEVELS else _host_features()
        return ",".join([*("-+"[on] + name for name, on in host.items()), *self._switches])

    @property
    def is_x86(self) -> bool:
        return self.llvm_triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        levels = self._vector_levels
        return 64 if "avx512f" in levels else 32 if "avx" in levels else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self._vector_levels else 32

    def has(self, feature: str) -> bool:
        """Whether an x86 extension to the vector instructions can be used."""
        switches = [switch[0] == "+" for switch in self._switches if switch[1:] == feature]
        on_level = feature == "f16c" and "avx2" in self._vector_levels
        by_default = on_level if self.cpu in _X86_LEVELS else _host_features().get(feature, False)
        needs = {"f16c": "avx", "avxvnni": "avx2"}.get(feature, "avx512f")
        return needs in self._vector_levels and (switches[-1] if switches else by_default)

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes

    def cache_bytes(self, level: int) -> int:
        """The size of one core's level 1 or level 2 data cache."""
        return _host_caches().get(level, _ASSUMED_CACHE_BYTES[level])

    @property
    def _switches(self) -> list[str]:
        return self.features.replace(",", " ").split()

    @cached_property
    def _vector_levels(self) -> frozenset[str]:
        if not self.is_x86:
            return frozenset()
        host = sum(_host_features()[name] for name in _X86_LADDER)
        count = _X86_LEVELS.get(self.llvm_cpu, host)
        for switch in self._switches:
            if switch[1:] in _X86_LADDER:
                rung = _X86_LADDER.index(switch[1:])
                count = max(count, rung + 1) if switch[0] == "+" else min(count, rung)
        if count == 0:
            raise UnsupportedError("x86-64 code needs sse2")
        return frozenset(_X86_LADDER[:count])


def as_target(spec: Target | str) -> Target:
    if isinstance(spec, Target):
        return spec
    if spec not in ("cpu", "interpreter"):
        raise UnsupportedError(f"target {spec!r} is not 'cpu', 'interpreter' or a ts.Target")
    return Target(backend="llvm" if spec == "cpu" else spec)


@cache
def _host_features() -> dict[str, bool]:
    return dict(sorted(llvm.get_host_cpu_features().items()))


@cache
def _host_caches() -> dict[int, int]:
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if size.with_name("type").read_text().strip() != "Instruction":
            level = int(size.with_name("level").read_text())
            sizes[level] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes
