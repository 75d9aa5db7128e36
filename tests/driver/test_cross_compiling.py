"""Code for other machines: run under qemu where there is one, and otherwise read."""

import platform
import re

import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import DTYPES, awkward_values
from support import assert_close, normal
from support.compilers import STRICT, call_from_c, need, run
from support.graphs import assert_equal
from support.models import Model, reference_session
from support.shipping import pick, picking

ARM = ts.Target("aarch64-linux-gnu")
ARM_GCC = f"aarch64-linux-gnu-gcc {STRICT} -O2"
ARM_QEMU = "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53"
# Sizes that leave a tail in every tile.
FEEDS = {"image": normal(1, 5, 11, 11), "words": normal(37, 45)}

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


@pytest.fixture(scope="module")
def network():
    """A convolution, attention over any length and a norm; with ONNX Runtime's answers."""
    m = Model()
    features = m.Conv(m.input("image", [1, 5, 11, 11]), normal(19, 5, 3, 3), pads=[1] * 4)
    words = m.Erf(m.MatMul(m.input("words", ["length", 45]), normal(45, 50) / 7))
    attended = m.MatMul(m.Softmax(m.MatMul(words, m.Transpose(words))), words)
    model = m.finish(m.Relu(features), m.LayerNormalization(attended, normal(50)))
    return model, reference_session(model).run(None, FEEDS)


def check(network, target, folder, *how):
    model, expected = network
    results = call_from_c(ts.compile(model, target=target), list(FEEDS.values()), folder, *how)
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want)


def listing(tool, path):
    need(tool)
    return run(tool, path)


@pytest.mark.parametrize("suffix", [".so", ".c"])
def test_aarch64_runs_with_its_tiles_in_neon_registers(network, tmp_path, suffix):
    check(network, ARM, tmp_path, ARM_GCC, suffix, ARM_QEMU)
    text = listing(
        "aarch64-linux-gnu-objdump -d", tmp_path / ("m.so" if suffix == ".so" else "main")
    )
    bodies = []
    for branch in re.finditer(r"\tb\.\w+\t(\w+) ", text):
        if (start := text.rfind(f" {branch[1]}:\t", 0, branch.start())) >= 0:
            bodies.append(text[start : branch.start()])
    loops = [body for body in bodies if not re.search(r"\tst[rp1]", body)]
    accumulators = (set(re.findall(r"fmla\s+(v\d+)\.4s", block)) for block in loops)
    assert max(map(len, accumulators)) >= 16


def test_aarch64_runs_branches_loops_and_sizes_from_data(tmp_path):
    module, x = ts.compile(picking(), target=ARM), normal(90)
    assert_equal(
        call_from_c(module, [x, np.array(2)], tmp_path, ARM_GCC, ".o", ARM_QEMU), pick(x, 2)
    )


def conversions():
    """Each cast, and what else tempts LLVM to call its own run-time library."""
    n = ts.dim("n")
    inputs = [ts.placeholder((n,), dtype) for dtype in ("float64", "float16", "bfloat16", "uint64")]

    def element(i):
        values = [tensor[i] for tensor in inputs]
        casts = [value.astype(dtype) for value in values for dtype in DTYPES]
        return (*casts, values[1] * values[1], values[3] // (values[3] >> 7), values[0] % 3)

    return inputs, ts.compute((n,), element)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_aarch64_converts_as_the_interpreter_does(tmp_path):
    inputs, outputs = conversions()
    arrays = [awkward_values(np.random.default_rng(0), x.dtype.numpy, 50) for x in inputs]
    expected = ts.compile([*inputs, *outputs], target="interpreter")(*arrays)
    module = ts.compile([*inputs, *outputs], target=ARM)
    results = call_from_c(module, arrays, tmp_path, ARM_GCC, ".o", ARM_QEMU)
    for got, want in zip(results, expected, strict=True):
        assert np.array_equal(got, want, equal_nan=True)


@on_x86
@pytest.mark.parametrize(
    ("cpu", "emulated", "widest"),
    [("x86-64-v2", "Nehalem", "xmm"), ("x86-64-v3", "max", "ymm"), ("x86-64-v4", None, "zmm")],
)
def test_each_x86_level_runs_on_a_processor_with_no_more(network, tmp_path, cpu, emulated, widest):
    target = ts.Target(cpu=cpu)
    if not emulated and (obstacle := target.machine.obstacle()):
        pytest.skip(f"qemu has no AVX-512, and {obstacle}")
    check(network, target, tmp_path, "cc", ".o", f"qemu-x86_64 -cpu {emulated}" if emulated else "")
    assert max(re.findall("[xyz]mm", listing("objdump -d", tmp_path / "m.o"))) == widest


# From each system's manual: libSystem on macOS; kernel32 and the C run-time library on Windows.
PROVIDED = {
    "arm64-apple-darwin": """
        _bzero _memcpy _memmove _memset _free _posix_memalign _fmod _fmodf _sched_yield
        _pthread_atfork _pthread_create _pthread_detach _pthread_cond_broadcast _pthread_cond_init
        _pthread_cond_wait _pthread_mutex_init _pthread_mutex_lock _pthread_mutex_unlock""",
    "x86_64-pc-windows-msvc": """
        __chkstk _fltused memcpy memmove memset _aligned_free _aligned_malloc fmod fmodf
        AcquireSRWLockExclusive CloseHandle CreateThread InitializeConditionVariable
        InitializeSRWLock ReleaseSRWLockExclusive SleepConditionVariableSRW SwitchToThread
        WakeAllConditionVariable""",
}


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        (ts.Target("arm64-apple-darwin", "apple-m1"), "Mach-O arm64"),
        (ts.Target("x86_64-pc-windows-msvc"), "COFF-x86-64"),
        (ts.Target("x86_64-pc-windows-msvc", "x86-64-v3"), "COFF-x86-64"),
    ],
)
def test_objects_for_macos_and_windows_ask_only_for_what_those_provide(
    network, tmp_path, target, kind
):
    inputs, outputs = conversions()
    for source in (network[0], picking(), [*inputs, *outputs]):
        module = ts.compile(source, target=target)
        module.export(tmp_path / "m.o")
        assert f"Format: {kind}" in listing("llvm-readobj", tmp_path / "m.o")
        undefined = listing("llvm-nm --undefined-only --format=just-symbols", tmp_path / "m.o")
        assert set() < set(undefined.split()) <= set(PROVIDED[target.triple].split())
        assert re.search(r" T _?m_run\n", listing("llvm-nm", tmp_path / "m.o"))
    with pytest.raises(ts.UnsupportedError, match=r"export a \.o"):
        module.export(tmp_path / "m.so")
