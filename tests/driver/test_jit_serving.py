"""`ts.jit` in a server: threads, other processes, memory and Ctrl-C."""

import gc
import subprocess
import sys
import textwrap
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.jit import assert_same
from support.load import THREADS, assert_flat, lead_a_group, on_threads, press_ctrl_c_in
from support.processes import PATIENCE, alone
from tensmith.driver import jit
from tensmith.driver.profiling import timing
from tensmith.runtime import routes

SETTINGS = types.SimpleNamespace(shift=0.25, bias=np.arange(4.0))


def scaled(x, a):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1) * a + SETTINGS.shift


def picked(x, a):
    kept = np.zeros(4)
    kept += x[x[:, 0] > 0].sum(0) + SETTINGS.bias
    return kept if (a > 1) is True else -kept


def looped(x, a):
    return ts.fori_loop(0, 3, lambda i, total: total + x[i % 2] * a, np.zeros(4))


def test_sixteen_threads_trace_compile_and_call_while_others_run_numpy():
    compiled = list(map(ts.jit, (scaled, picked, looped)))

    def work(number):
        for step in range(30):
            f, dtype = compiled[(number + step) % 3], "f4" if step < 20 else "f8"
            x = normal(2 + (number * step) % 11, 4, dtype=dtype)
            assert_same(f(x, step / 9).astype("f4"), f.function(x, step / 9).astype("f4"))
            assert type(np.zeros(2)) is type(SETTINGS.bias) is np.ndarray
            assert sys.gettrace() is hook

    hook = threading.gettrace()
    on_threads(work)
    # Two fixed sizes and a symbolic one, and then a version for each type and outcome.
    assert all(f.compilations <= most for f, most in zip(compiled, (4, 6, 4), strict=True))


def test_another_thread_sees_nothing_at_any_step_of_a_trace():
    """The trace is held at each line of the user's code, while a second thread looks round."""
    scale, layer = np.ones(4), types.SimpleNamespace(w=np.ones(4), sizes=[1, 2])

    def f(x, step=0.5):
        layer.w += x * scale * step
        with np.errstate(all="ignore"):
            return picked(x[None] * layer.sizes[1], 2.0), len(x)

    def look():
        spaces = (np, np.linalg, np.ndarray, sys.modules["builtins"], layer, SETTINGS, f)
        objects = [x for space in spaces for x in vars(space).values()]
        objects += [*globals().values(), *(x.cell_contents for x in f.__closure__)]
        objects += [f.__code__, *f.__defaults__, *layer.sizes]
        return list(map(id, objects)), layer.w.tolist(), np.geterr(), sys.gettrace()

    def watch(frame, event, _):
        if frame.f_code.co_filename == __file__ or frame.f_code.co_name == "dispatch":
            thread = threading.Thread(target=lambda: seen.append(look()))
            thread.start()
            thread.join()

    compiled, seen = ts.jit(f, target="interpreter"), []
    sys.setprofile(watch)
    try:
        compiled.module_for(np.ones(4))
    finally:
        sys.setprofile(None)
    assert len(seen) > 30
    assert all(each == seen[0] for each in seen)


def test_threads_may_write_their_own_parts_of_one_array():
    totals, counts = np.zeros((THREADS, 50)), np.zeros(THREADS, int)

    @ts.jit
    def add(row, x):
        totals[row] += x
        counts[row] += 1

    on_threads(lambda row: [add(np.int64(row), np.ones(50)) for _ in range(300)])
    assert (totals == 300).all()
    assert (counts == 300).all()


def test_threads_profile_a_function_while_others_call_it(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 9)
    compiled, x = ts.jit(looped), normal(2, 4, dtype=float)
    runs = [kernel.runs for kernel in compiled.profile(x, 2.0).kernels]

    def work(number):
        if number % 4 == 0:
            assert sorted(each.runs for each in compiled.profile(x, 2.0).kernels) == sorted(runs)
        for _ in range(30):
            assert_same(compiled(x, 2.0), looped(x, 2.0))

    on_threads(work)


def test_a_setting_may_change_while_its_function_compiles(monkeypatch):
    settings, changes, compile = {"name": "a"}, ["abc", "ab"], jit.compile

    def compile_meanwhile(*args, **options):
        settings["name"] = changes.pop() if changes else settings["name"]
        return compile(*args, **options)

    monkeypatch.setattr(jit, "compile", compile_meanwhile)
    compiled = ts.jit(lambda x: x * len(settings["name"]), target="interpreter")
    assert compiled(np.ones(1)) == 3
    settings["name"], changes[:] = "new", "123456789"
    with pytest.raises(ts.ArgumentError, match="reads something that keeps changing"):
        compiled(np.ones(1))


def test_a_thousand_functions_leave_nothing_behind(monkeypatch):
    """They share one module, since it is what tracing leaves that is counted here."""
    module = ts.jit(lambda x, w: x + w).module_for(normal(3), normal(3))
    monkeypatch.setattr(jit, "compile", lambda *_, **__: module)

    def use(number):
        w = np.full(3, number, np.float32)
        compiled = ts.jit(lambda x: x + w)
        for _ in range(3):
            assert compiled(w + 1)[0] == 2 * number + 1

    assert_flat(use, warm=200, more=800)


def test_ever_new_shapes_and_values_leave_memory_flat(monkeypatch):
    monkeypatch.setattr(routes, "_MOST_REMEMBERED", 16)
    monkeypatch.setattr(routes, "_MOST_ROUTES", 1)
    compiled = ts.jit(lambda x, a, n: x * a + n)

    def use(number):
        for _ in range(3):
            assert compiled(np.ones(number + 2), number / 2, number)[0] == 1.5 * number

    assert_flat(use, warm=1536, more=1024)
    assert compiled.compilations == 3


@pytest.mark.filterwarnings("ignore:.*keeps changing")
def test_only_the_latest_versions_keep_their_code(monkeypatch):
    monkeypatch.setattr(jit, "MOST_VERSIONS", 4)
    compiled, modules = ts.jit(lambda x, name: x * len(name)), weakref.WeakSet()
    for number in range(12):
        for _ in range(3):
            compiled(normal(3), "a" * number)
        modules.add(compiled.module_for(normal(3), "a" * number))
    gc.collect()
    assert len(modules) == 4


class Holder:
    def __init__(self, w):
        self.w = w

    def __call__(self, x):
        return x * self.w


@pytest.mark.parametrize(
    ("function", "wrap"),
    [
        (lambda x: x[1:], lambda w: w),
        (lambda x: x.__setitem__(0, 1), lambda w: w),
        (lambda x: {"a": x["w"][0] + 1, "b": x}, lambda w: {"w": [w]}),
        (lambda f: f(2), Holder),
        (lambda f: f(2), lambda w: Holder(w).__call__),
        (lambda f: f(2), lambda w: lambda x: x * w),
        (lambda f: f(2), lambda w: ts.jit(lambda x: x * w)),
        (lambda f: f(2), lambda w: np.errstate(all="ignore")(lambda x: x * w)),
        (lambda x: x + x[1:], lambda w: w),
    ],
)
def test_it_keeps_neither_its_arguments_nor_itself_alive(function, wrap):
    compiled, w = ts.jit(function), normal(5)
    for _ in range(3):
        try:
            compiled(wrap(w))
        except ts.ArgumentError:
            assert not compiled.compilations
    argument, itself = weakref.ref(w), weakref.ref(compiled)
    del w
    gc.collect()
    assert argument() is None
    assert compiled.compilations <= 1
    del compiled
    gc.collect()
    assert itself() is None


def test_it_works_in_children_that_are_forked_or_spawned(tmp_path):
    script = """
        import multiprocessing, threading, warnings
        import numpy as np
        import tensmith as ts
        from tensmith.driver import jit

        @ts.jit
        def total(x):
            return np.sqrt(x).sum()

        def use(function, dtype):
            return function(np.full(1 << 18, 4, dtype)), function.compilations

        def compile_slowly(*args, **options):
            jit.compile = ts.compile
            has_begun.set()
            may_end.wait()
            return ts.compile(*args, **options)

        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)
            use(total, "f4")
            # The fork comes while another thread is compiling this very function.
            jit.compile, has_begun, may_end = compile_slowly, threading.Event(), threading.Event()
            (other := threading.Thread(target=use, args=(total, "f8"), daemon=True)).start()
            has_begun.wait()
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    tasks = [(total, dtype) for dtype in ("f4", "f8", "f8")]
                    results = pool.starmap_async(use, tasks, 1).get(120)
                    assert results == [(1 << 19, 1), (1 << 19, 2), (1 << 19, 2)], results
            may_end.set()
            other.join()
    """
    (path := tmp_path / "script.py").write_text(textwrap.dedent(script))
    subprocess.run([sys.executable, path], check=True, timeout=PATIENCE)


@alone
def test_ctrl_c_stops_a_trace_or_a_compile_and_leaves_the_function_usable():
    def f(x):
        def body(i, y):
            x[0] += 1
            return y + x

        try:
            return ts.fori_loop(0, 2, body, x)
        except Exception:
            return None

    lead_a_group()
    for number, name in enumerate(["trace_call", ".body", "Results.recipe", "compile_to_object"]):
        compiled, x = ts.jit(f), np.zeros(2)
        press_ctrl_c_in(name, to_group=number % 2)
        with pytest.raises(KeyboardInterrupt):
            compiled(x)
        assert (compiled.compilations, x.tolist()) == (0, [0, 0])
        # Another thread would wait for ever if a lock were still held.
        with ThreadPoolExecutor(1) as pool:
            assert [*pool.submit(compiled, x).result(), *x] == [3, 0, 2, 0]
