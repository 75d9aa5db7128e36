"""Processors and their instruction sets, by LLVM's names."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from tensmith.ordering import post_order

Features = frozenset[str]


def _each_needs(needed: str, names: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(names.split(), tuple(needed.split()))


_X86_LADDER = ("sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2")

# For each architecture, its features, with those that each one cannot work without.
NEEDS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    "x86_64": {
        **_each_needs(
            "", "64bit bmi bmi2 cmov crc32 cx8 cx16 fxsr lzcnt mmx movbe popcnt sahf sse"
        ),
        **{upper: (lower,) for lower, upper in itertools.pairwise(_X86_LADDER)},
        **_each_needs("sse2", "gfni pclmul"),
        **_each_needs("sse3", "sse4a"),
        **_each_needs("avx", "f16c fma"),
        **_each_needs("avx pclmul", "vpclmulqdq"),
        **_each_needs("avx2", "avxifma avxneconvert avxvnni avxvnniint8 avxvnniint16"),
        **_each_needs("avx2 f16c fma", "avx512f"),
        **_each_needs("avx512f", "avx512bw avx512cd avx512dq avx512ifma avx512vl avx512vnni"),
        **_each_needs("avx512f", "avx512vp2intersect avx512vpopcntdq"),
        **_each_needs("avx512bw", "avx512bf16 avx512bitalg avx512fp16 avx512vbmi avx512vbmi2"),
        **_each_needs("avx512bf16 avx512cd avx512dq avx512fp16 avx512vl avx512vnni", "avx10.1"),
        **_each_needs("avx10.1", "avx10.2"),
    },
    "aarch64": {
        **_each_needs("", "fp-armv8 crc lse"),
        **_each_needs("fp-armv8", "neon fullfp16"),
        **_each_needs("neon", "bf16 dotprod i8mm rdm"),
    },
}
# Every back end takes these for granted.
BASELINE: Mapping[str, Features] = {
    "x86_64": frozenset(("64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2")),
    "aarch64": frozenset(("fp-armv8", "neon")),
}

_X86_V2 = "sse4.2 crc32 cx16 popcnt sahf"
_X86_V3 = f"{_X86_V2} avx2 bmi bmi2 f16c fma lzcnt movbe"
_X86_V4 = f"{_X86_V3} avx512bw avx512cd avx512dq avx512vl"
_X86_DOTS = f"{_X86_V4} avx512bf16 avx512vbmi avx512vnni"
_ARM_V8_2 = "crc dotprod fullfp16 lse rdm"

# LLVM ends the process on a name that it does not know, so only these and the host's are passed.
# Each is listed with what it adds to the baseline.
LEVELS: Mapping[str, Mapping[str, str]] = {
    "x86_64": {
        "x86-64": "",
        "x86-64-v2": _X86_V2,
        "x86-64-v3": _X86_V3,
        "x86-64-v4": _X86_V4,
        "sapphirerapids": f"{_X86_DOTS} avxvnni",
        "znver4": _X86_DOTS,
        "znver5": f"{_X86_DOTS} avxvnni",
    },
    "aarch64": {
        "generic": "",
        "cortex-a72": "crc",
        "cortex-a76": _ARM_V8_2,
        "neoverse-n1": _ARM_V8_2,
        "neoverse-v1": f"{_ARM_V8_2} bf16 i8mm",
        "apple-m1": _ARM_V8_2,
    },
}

# These serve cryptography, the operating system and the like. No code of ours leads to them, so
# they are left out, and a module runs on a machine that differs from this one only in these.
_NEVER_EMITTED = (
    "aes", "amx", "cldemote", "clflushopt", "clwb", "clzero", "enqcmd", "fsgsbase", "hreset",
    "invpcid", "kl", "lwp", "movdir", "mwaitx", "pconfig", "pku", "ptwrite", "rdp", "rdrnd",
    "rdseed", "rtm", "serialize", "sgx", "sha", "shstk", "sm3", "sm4", "tsxldtrk", "uintr",
    "usermsr", "vaes", "waitpkg", "wbnoinvd", "widekl", "xsave",
)  # fmt: skip


def with_needs(architecture: str, names: Iterable[str]) -> Features:
    """These features, and all that they need."""
    return frozenset(post_order(names, lambda name: NEEDS[architecture].get(name, ())))


def without(architecture: str, features: Features, name: str) -> Features:
    """`features`, less this one and all that need it."""
    return frozenset(x for x in features if name not in with_needs(architecture, [x]))


@cache
def host_name() -> str:
    return str(llvm.get_host_cpu_name())


@cache
def host_features() -> Mapping[str, bool]:
    """Whether this processor has each feature that LLVM knows how to detect."""
    detected = llvm.get_host_cpu_features()
    return {name: detected[name] for name in sorted(detected)}


@cache
def usable_host_features() -> Features:
    present = (name for name, on in host_features().items() if on)
    return frozenset(name for name in present if not name.startswith(_NEVER_EMITTED))


@cache
def host_caches() -> Mapping[int, int]:
    """Bytes of data cache for one core, by level."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if size.with_name("type").read_text().strip() != "Instruction":
            level = int(size.with_name("level").read_text())
            sizes[level] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes
