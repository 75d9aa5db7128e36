"""Locks and threads that are safe across a fork, Ctrl-C and the interpreter's exit."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib._bootstrap
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from llvmlite.binding import ffi

T = TypeVar("T")
Lock = AbstractContextManager[Any]

_FIRST_PROCESS = os.getpid()


def is_forked() -> bool:
    """Whether this is a child of the process that imported Tensmith, with none of its threads."""
    return os.getpid() != _FIRST_PROCESS


def process_lock() -> Callable[[], Lock]:
    """Gives a lock for each process, since one that was held at a fork is never released.

    Its holder can take it again, as a signal's handler may.
    """
    locks: dict[int, Lock] = {}
    return lambda: locks.get(pid := os.getpid()) or locks.setdefault(pid, threading.RLock())


class cached_property(functools.cached_property[T]):
    """Without the lock that Python 3.11 has all of a class's objects share."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts `work` on another thread, and returns what waits for its result.

    If the process may have no more threads, what is returned does the work.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    def wait() -> T:
        thread.join()
        return outcome.result()

    # An executor would refuse work once the main thread has ended, while others may still compile.
    thread = threading.Thread(target=run, name="tensmith", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # A signal's handler may have raised it.
        if "new thread" not in str(error):
            raise
        return work
    return wait


# llvmlite holds it during every call into LLVM.
_llvm_lock = ffi.lib._lock._lock
_import_locks = vars(importlib._bootstrap)["_module_locks"]


def away_from_signals(work: Callable[[], T]) -> T:
    """Calls `work`, but not on the main thread, where Ctrl-C then stops only the wait for it.

    An exception between two of llvmlite's steps can leave its lock held, or free a module twice.
    """
    if threading.current_thread() is not threading.main_thread() or _llvm_lock._is_owned():
        return work()
    # It needs the stack that it would have had here, however small a server makes its threads'.
    chosen = threading.stack_size(0)
    try:
        wait = in_background(work)
    finally:
        threading.stack_size(chosen)
    return wait()


def _is_imported_elsewhere() -> bool:
    return any(
        getattr(lock(), "owner", None) not in (None, threading.get_ident())
        for name, lock in _import_locks.copy().items()
        if name.partition(".")[0] in ("tensmith", "onnx", "ml_dtypes")
    )


def _before_fork() -> None:
    """A child could finish neither another thread's import of a front end, nor its call of LLVM."""
    _llvm_lock.acquire()
    while _is_imported_elsewhere():
        _llvm_lock.release()
        time.sleep(0.01)
        _llvm_lock.acquire()


os.register_at_fork(
    before=_before_fork, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)


class _Exit:
    """LLVM's destructors would crash a daemon thread that is inside it, so the exit waits.

    It waits when it is dropped, after every exit handler has run, as those may join such a thread.
    """

    is_under_way = False

    def __call__(self) -> None:
        # A script that Ctrl-C ended is killed by the signal, and runs no destructors.
        was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        self.is_under_way = hasattr(sys, "ps1") or not was_interrupted

    def __del__(self) -> None:
        if self.is_under_way:
            _llvm_lock.acquire()


atexit.register(_Exit())
