"""Gives tests a GPU: the real one if there is one, and otherwise the stand-in."""

import contextlib
import functools
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import assert_close
from support.cuda_driver import StandIn, has_gpu, stand_in_for_cupy
from tensmith.gpus import open_driver
from tensmith.runtime.cuda.device import open_device

ARCHITECTURES = ("sm_80", "sm_90")
# Runs blocks and threads, and reports races.
INTERPRETER = "interpreter:sm_90"


@contextlib.contextmanager
def stand_in(capability=90):
    driver = StandIn(capability)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, driver.module.__name__, driver.module)
        patch.setitem(sys.modules, "cupy", stand_in_for_cupy(driver))
        _forget_driver()
        try:
            yield driver
        finally:
            _forget_driver()


def _forget_driver():
    open_device.cache_clear()
    open_driver.cache_clear()


def any_gpu():
    return contextlib.nullcontext() if has_gpu() else stand_in()


@functools.cache
def _ptxas():
    """From NVIDIA's package, which the `test` extra names."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    found = (path for folder in folders for path in Path(folder).glob("cu*/bin/ptxas"))
    return next(found, None) or shutil.which("ptxas")


@functools.lru_cache(8)
def assemble(source, architecture):
    """By each kernel's name: its registers, and its bytes of spills and of stack."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.ptx").write_text(source)
        command = [_ptxas(), "-v", "--warning-as-error", "-arch", architecture, "module.ptx"]
        outcome = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    pattern = r"for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) reg"
    found = re.findall(pattern, outcome.stderr)
    assert len(found) == source.count(".entry ")
    return {
        name: dict(zip(("stack", "spills", "registers"), map(int, rest), strict=True))
        for name, *rest in found
    }


def check_on_gpu(make, cases, tolerance=1e-5):
    """`make(target)` compiles, and each case is the inputs and the result. Returns the module.

    The interpreter looks for races, the PTX runs, and ptxas takes it for both architectures.
    """
    for target in (INTERPRETER, "cuda"):
        module = make(target)
        for inputs, expected in cases:
            got = module(*inputs)
            is_half = got.dtype.itemsize == 2 and got.dtype.kind not in "iu"
            assert_close(got.astype("float32") if is_half else got, expected, tolerance)
    for architecture in ARCHITECTURES:
        is_same = module.origin.executable.gpu == architecture
        check_assembles(module if is_same else make(f"cuda:{architecture}"))
    return module


def check_assembles(module):
    """Whatever fills tiles in shared memory, as each contraction does, must not spill."""
    kernels = assemble(module.source(), module.origin.executable.gpu)
    tiled = [launch.symbol for launch in launches_of(module) if launch.shared_bytes > 4096]
    assert not {name: kernels[name] for name in tiled if kernels[name]["spills"]}


def launches_of(module):
    return list(module.origin.executable.code.launches.values())
