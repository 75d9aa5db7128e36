"""Runs tests in processes of their own, where a crash, a hang or a leak harms no other."""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path

# Only a hang takes this long.
PATIENCE = 300


def start(function, *args, **options):
    """Calls a function of a test file in a new interpreter."""
    path, name = function.__code__.co_filename, function.__name__
    program = f"import inspect, runpy; inspect.unwrap(runpy.run_path({path!r})[{name!r}])(*{args})"
    # A shell's background jobs inherit an order to ignore Ctrl-C.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {program}"
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths}
    return subprocess.Popen([sys.executable, "-c", program], env=environment, text=True, **options)


def outcome(process):
    """Its status, and what it wrote to a pipe for errors."""
    try:
        errors = process.communicate(timeout=PATIENCE)[1]
    finally:
        process.kill()
    return process.returncode, errors


def alone(test):
    """The test's process must also exit cleanly. Its parameters are plain values."""

    @functools.wraps(test)
    def run(**parameters):
        names = test.__code__.co_varnames[: test.__code__.co_argcount]
        process = start(test, *map(parameters.get, names), stderr=subprocess.PIPE)
        status, errors = outcome(process)
        assert (status, errors) == (0, ""), errors

    return run


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE / 2
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def thread_ids():
    return set(os.listdir("/proc/self/task"))
