"""A sample of each fuzzer in `fuzz.files`. FUZZ_PROGRAMS="start:stop" picks other seeds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def run(kind, seeds, *more_paths):
    paths = [str(TESTS), *map(str, more_paths), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "fuzz.files", kind, seeds]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("kind", "seeds", "right"),
    [
        ("models", "0:150", "the result of ONNX Runtime"),
        ("texts", "0:150", "the interpreter's result"),
        ("saved", "0:400", "file: the same results"),
    ],
)
def test_every_outcome_is_a_right_result_or_an_error(kind, seeds, right):
    done = run(kind, os.environ.get("FUZZ_PROGRAMS", seeds))
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert right in done.stdout
    assert "FormatError" in done.stdout


def test_signals_hangs_greed_and_other_errors_are_seen(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/unruly.py").write_text("""
import ctypes, random, sys
sys.modules["__main__"].SECONDS = 0.1
ways = ["ctypes.string_at(0)", "while True: pass", "bytearray(4 << 30)", "{}[0]", "pass"]
numbers = {random.Random(seed).random(): seed for seed in range(5)}
def trial(random, folder, enter):
    enter("trying")
    exec(ways[numbers[random.random()]])
    return "fine"
""")
    done = run("own.unruly", "0:5", tmp_path)
    starts = ["0: FAULT exit -11 while trying", "1: FAULT out of time", "2: FAULT MemoryError"]
    starts += ["3: FAULT KeyError", "4 FAULT", "1 fine"]
    lines = [line.strip() for line in done.stdout.splitlines()]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    assert done.returncode == 1
