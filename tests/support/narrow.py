"""Targets that differ in their dot-product instructions, and ways to run their code here."""

import tensmith as ts
from support.compilers import STRICT, call_from_c

X86 = "x86_64-linux-gnu"
ARM_DOTS = ts.Target("aarch64-linux-gnu", "neoverse-v1")


def run_on_arm(module, inputs, folder):
    compiler, runner = "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu max"
    return call_from_c(module, inputs, folder, f"{compiler} {STRICT}", ".o", runner)
