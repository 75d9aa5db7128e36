"""Puts code under load: many threads, many rounds, and Ctrl-C."""

import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

THREADS = 16


def on_threads(work):
    """`work(number)` on sixteen threads, which start together and switch often."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(number):
        start.wait()
        return work(number)

    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def assert_flat(use, warm, more):
    """After `warm` rounds have filled the caches, `more` keep next to no Python objects."""

    def blocks_after(rounds):
        for number in rounds:
            use(number)
        gc.collect()
        # It keeps up to 4,096 names that were looked up.
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    before = blocks_after(range(warm))
    growth = blocks_after(range(warm, warm + more)) - before
    assert growth < more / 2, f"{growth} more objects after {more} rounds"


def lead_a_group():
    """As a shell's job does. A test that runs `alone` can then press Ctrl-C."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)


def press_ctrl_c(*, to_group):
    assert os.getpgrp() == os.getpid(), "the group must be this process's own"
    (os.killpg if to_group else os.kill)(os.getpid(), signal.SIGINT)


def press_ctrl_c_in(name, *, to_group):
    """Sends it when this thread next enters a Python function whose full name ends so."""

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_qualname.endswith(name):
            sys.setprofile(None)
            press_ctrl_c(to_group=to_group)

    sys.setprofile(watch)


def has_children():
    """Dead ones that nobody has waited for count too."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
