"""Ctrl-C, and other signals, while compiling and during native calls."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import timeit
import warnings

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from support import normal
from support.kernels import counting, matmul
from support.processes import PATIENCE, alone, outcome, start, wait_until
from tensmith.abi import ENTRY

FOR_EVER = np.array(2**62)
X = np.zeros(3)


def when_busy(number):
    """Sends the signal once this thread has worked for long enough to be inside a call."""
    clock = time.pthread_getcpuclockid(threading.get_ident())
    end = time.clock_gettime(clock) + 0.1

    def send():
        wait_until(lambda: time.clock_gettime(clock) > end)
        os.kill(os.getpid(), number)

    threading.Thread(target=send).start()


@pytest.mark.parametrize("target", ["cpu", "c", "interpreter"])
@alone
def test_ctrl_c_stops_an_endless_loop_and_leaves_the_function_usable(target):
    count = counting(target=target)
    # By the third time, calls take the native route.
    for _ in range(3):
        np.testing.assert_array_equal(count(X, np.array(5)), X + 5)
        when_busy(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            count(X, FOR_EVER)


@alone
def test_a_handler_that_returns_lets_the_call_finish_and_one_that_raises_is_heard():
    count, nested = counting(), []
    for _ in range(3):
        count(X, np.array(1))

    def call_again(*_):
        nested.append(count(X, np.array(7)))
        if len(nested) == 2:
            raise TimeoutError
        when_busy(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, call_again)
    when_busy(signal.SIGUSR1)
    with pytest.raises(TimeoutError):
        count(X, FOR_EVER)
    np.testing.assert_array_equal(nested, [X + 7] * 2)

    signal.signal(signal.SIGALRM, lambda *_: nested.append(None))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    np.testing.assert_array_equal(count(X, np.array(10**8)), X + 10**8)
    signal.setitimer(signal.ITIMER_REAL, 0)


LOOPS = """
    <ir_version: 10, opset_import: ["" : 20]>
    nested (float[n] x, int64 outer, int64 inner) => (float[n] y, int64[1, ?] places) {
        places = NonZero(x)
        y = Loop(outer, "", x) <body = g (int64 i, bool go, float[n] a) => (on, b) {
            on = Identity(go)
            b = Loop(inner, "", a) <body = h (int64 j, bool c, float[n] u) => (d, v) {
                d = Identity(c)
                v = Neg(u)
            }>
        }>
    }"""


@alone
def test_ctrl_c_stops_a_models_loops_whichever_is_endless():
    module, x = ts.compile(onnx.parser.parse_model(LOOPS)), normal(5)
    for counts in ((FOR_EVER, np.array(0)), (FOR_EVER, np.array(999)), (np.array(1), FOR_EVER)):
        when_busy(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            module(x, *counts)
        np.testing.assert_array_equal(module(x, np.array(3), np.array(3))[0], -x)


@alone
def test_a_handler_can_read_and_reset_the_state_of_the_module_that_it_interrupts():
    module, x = ts.compile(onnx.parser.parse_model(LOOPS), state={"x": "y"}), normal(5)
    module.reset({"x": x})
    one, seen = np.array(1), []

    def look(*_):
        seen.append(module.state["x"])
        module(one, one)

    signal.signal(signal.SIGUSR1, look)
    when_busy(signal.SIGUSR1)
    with pytest.raises(ts.UnsupportedError, match="during its own call"):
        module(FOR_EVER, one)
    module(one, one)
    np.testing.assert_array_equal([*seen, module.state["x"]], [x, -x])

    # The call that was under way must not undo it.
    kernel = module[ENTRY].kernel
    run = kernel.run
    kernel.run = lambda *args: (signal.raise_signal(signal.SIGUSR1), run(*args))
    signal.signal(signal.SIGUSR1, lambda *_: module.reset({"x": 2 * x}))
    module(one, one)
    np.testing.assert_array_equal(module.state["x"], 2 * x)


def sums_of_sines(**options):
    n = ts.dim("n")
    A, k = ts.placeholder((n,), name="A"), ts.reduce_axis(n)
    return ts.compile([A, ts.compute((n,), lambda i: ts.sum(ts.sin(A[i] * A[k]), k))], **options)


@alone
def test_a_call_finishes_on_both_sides_of_a_fork_by_a_handler():
    warnings.filterwarnings("ignore", ".*multi-threaded")
    module, a, children = sums_of_sines(threads=3), normal(10_000), []

    def fork(*_):
        children.append(os.fork())
        signal.alarm(PATIENCE // 3)

    signal.signal(signal.SIGUSR1, fork)
    # Handlers run only once a call has lasted a tenth of a second.
    while timeit.timeit(lambda: module(a), number=1) < 0.3:  # noqa: B023
        a = normal(len(a) * 4 // 3)
    want = module(a)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    is_right = np.array_equal(module(a), want)
    wait_until(lambda: children)
    if children == [0]:
        os._exit(not is_right)
    assert is_right
    assert os.waitpid(children[0], 0)[1] == 0


@alone
def test_the_main_thread_stays_out_of_llvmlite_which_ctrl_c_could_leave_broken():
    modules, files = [ts.compile(matmul(3, 4, 5))], set()
    gc.collect()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    modules.append(sums_of_sines())
    sys.setprofile(None)
    assert any(name.endswith("linker.py") for name in files)
    assert not [name for name in files if name.endswith("llvmlite/binding/ffi.py")]


@alone
def test_ctrl_c_stops_a_kernel_that_would_take_hours():
    module = sums_of_sines()
    for module.threads in (1, 3):
        when_busy(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            module(np.ones(1 << 22, "f"))
        a = normal(3000)
        np.testing.assert_allclose(module(a), np.sin(np.outer(a, a)).sum(1), atol=1e-3)


def compile_for_ever():
    print(flush=True)
    while True:
        ts.compile(matmul(ts.dim("n"), 300, 200))


def loop_for_ever():
    count = counting()
    count(X, np.array(1))
    print(flush=True)
    count(X, FOR_EVER)


def wait_for_llvm():
    from tensmith.codegen.llvm import machine

    # One block of this length would keep LLVM busy for many minutes.
    steps = "".join(f"%v{n + 1} = udiv i64 %v{n}, %v{n // 2}\n" for n in range(400_000))
    source = f"define i64 @f(i64 %v0) {{\n{steps}ret i64 %v400000\n}}"
    print(flush=True)
    machine.compile_to_object(source, ts.Target())


@pytest.mark.parametrize("program", [compile_for_ever, loop_for_ever, wait_for_llvm])
def test_ctrl_c_ends_a_script_as_it_would_any_other(program):
    process = start(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    status, errors = outcome(process)
    assert status == -signal.SIGINT
    assert errors.endswith("\nKeyboardInterrupt\n")
    assert errors.count("Traceback") == 1


@alone
def test_no_python_runs_when_a_node_dies_since_ctrl_c_would_be_dropped_there():
    garbage = [ts.lower(ts.auto_schedule(t[-1:]), t) for t in [list(matmul(37, 41, 43))]]
    garbage.append(ts.compile(onnx.parser.parse_model(LOOPS)).graph())
    gc.collect()
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    garbage.clear()
    gc.collect()
    sys.setprofile(None)
    assert not calls
