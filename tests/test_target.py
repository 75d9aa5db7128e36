import platform

import llvmlite.binding as llvm
import pytest

import tensmith as ts
from tensmith import processors
from tensmith.codegen.llvm.machine import compile_to_object

X86 = "x86_64-linux-gnu"


def test_switching_a_level_off_switches_off_those_above_it():
    assert ts.Target(X86, "x86-64-v4").vector_bytes == 64
    assert ts.Target(X86, "x86-64-v4", "-avx512f").vector_bytes == 32
    narrow = ts.Target(X86, "x86-64-v4", "-avx")
    assert (narrow.vector_bytes, narrow.vector_registers) == (16, 16)
    assert narrow.instructions.isdisjoint({"avx2", "fma", "f16c", "avx512vl"})


def test_switching_a_feature_on_brings_what_it_needs():
    assert ts.Target(X86, "x86-64", "+avx512vnni").instructions >= {"avx512f", "fma", "sse4.2"}


@pytest.mark.parametrize(
    ("triple", "architecture", "system"),
    [
        ("aarch64-linux-gnu", "aarch64", "linux"),
        ("aarch64-unknown-linux-musl", "aarch64", "linux"),
        ("arm64-apple-darwin23.1.0", "aarch64", "macos"),
        ("x86_64-pc-windows-msvc", "x86_64", "windows"),
    ],
)
def test_a_triple_names_an_architecture_and_a_system(triple, architecture, system):
    target = ts.Target(triple)
    assert (target.architecture, target.system) == (architecture, system)


def test_neon_has_32_registers_of_16_bytes():
    target = ts.Target("aarch64-linux-gnu")
    assert (target.vector_bytes, target.vector_registers) == (16, 32)


def test_llvm_knows_every_name_in_the_tables(capfd):
    for architecture, levels in processors.LEVELS.items():
        switches = ",".join(f"+{name}" for name in processors.NEEDS[architecture])
        for cpu in levels:
            target = ts.Target(f"{architecture}-linux-gnu", cpu, switches)
            compile_to_object("define void @f() { ret void }", target)
    assert capfd.readouterr().err == ""


def test_a_machine_gives_back_its_instructions():
    for target in (ts.Target(), ts.Target(X86, "x86-64-v4", "-avx2"), ts.Target("arm64-linux")):
        assert target.machine.target("llvm").machine == target.machine


def test_what_stops_code_from_running_here_is_named():
    assert ts.Target().machine.obstacle() is None
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    assert other in ts.Target(f"{other}-linux-gnu").machine.obstacle()
    for name in [name for name, on in llvm.get_host_cpu_features().items() if not on]:
        assert name in ts.Target(features=f"+{name}").machine.obstacle()


@pytest.mark.parametrize(
    "options",
    [
        {"cpu": "z80"},
        {"features": "+warp"},
        {"features": "avx2"},
        {"features": ["+avx2"]},
        {"triple": X86, "features": "-sse2"},
        {"triple": "a-b-c"},
        {"triple": "riscv64-linux-gnu"},
        {"triple": "aarch64-linux-gnu", "cpu": "x86-64-v3"},
        {"triple": "aarch64-linux-gnu", "features": "+avx2"},
        {"backend": ""},
    ],
)
def test_what_llvm_would_abort_on_is_refused(options):
    with pytest.raises(ts.UnsupportedError):
        ts.Target(**options)
