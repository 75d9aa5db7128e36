"""Targets that differ in their dot-product instructions, and ways to run their code here."""

import re

import tensmith as ts
from support.compilers import STRICT, call_from_c, need, run

X86 = "x86_64-linux-gnu"
AVX2 = ts.Target(X86, "x86-64-v3")
ZEN = ts.Target(X86, "znver5")
# Scheduled as for Zen, in instructions that any processor with AVX-512 has.
ZEN_HERE = ts.Target(X86, "znver5", "-avx512bf16,-avx512vbmi,-avx512vnni,-avxvnni")
ARM_DOTS = ts.Target("aarch64-linux-gnu", "neoverse-v1")


def run_on_arm(module, inputs, folder):
    compiler, runner = "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu max"
    return call_from_c(module, inputs, folder, f"{compiler} {STRICT}", ".o", runner)


def inner_loop(module, instruction, folder):
    """The lines of the shortest x86-64 loop that has a whole tile of that instruction."""
    need("objdump")
    module.export(folder / "m.o")
    text = run("objdump -d --no-show-raw-insn", folder / "m.o")
    lines = re.findall(r"^ *(\w+):\t(.*?)\s*$", text, re.MULTILINE)
    places, loops = {}, []
    for end, (address, line) in enumerate(lines):
        places[address] = end
        if (jump := re.match(r"j\w+ +(\w+) ", line)) and int(jump[1], 16) < int(address, 16):
            loops.append([line for _, line in lines[places[jump[1]] : end]])
    # A tile broadcasts its rows, which a sum along several rows at once does not.
    tiles = [x for x in loops if any("broadcast" in line or "{1to" in line for line in x)]
    return min((x for x in tiles if sum(instruction in line for line in x) > 7), key=len)
