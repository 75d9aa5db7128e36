"""`ts.tune`. So that there is surely something to win, the scheduler is made to choose badly."""

import ctypes
import itertools
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.caches import use_empty_cache
from support.kernels import matmul
from support.load import has_children, lead_a_group, press_ctrl_c
from support.models import Model
from support.processes import alone, wait_until
from tensmith.autoschedule import variants
from tensmith.autoschedule.wins import Choice
from tensmith.driver import wins
from tensmith.driver.artifact import Stored
from tensmith.driver.profiling import timing
from tensmith.tuning import dispatch, elsewhere, jobs, search, trials
from tensmith.tuning.jobs import Job, Outcome, Trial

SIDE = 512


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 9)
    monkeypatch.setattr(dispatch, "_JOB_SECONDS", 0.5)
    return use_empty_cache(monkeypatch, tmp_path / "cache")


@pytest.fixture
def column_by_column(monkeypatch):
    def choose(schedule, *_, **__):
        for stage in list(schedule.stages.values()):
            is_output = stage.tensor in schedule.outputs
            stage.reorder(*stage.axes[::-1]) if is_output else stage.inline()
        return set()

    monkeypatch.setattr(variants, "choose_primitives", choose)


def doubling(name="X"):
    X = ts.placeholder((SIDE, SIDE), name=name)
    return [X, ts.compute(X.shape, lambda i, j: X[i, j] + X[i, j], name=name.lower())]


def adding(name):
    m = Model()
    return m.finish(m.Add(m.input(name, [SIDE, SIDE]), normal(SIDE, SIDE, seed=len(name))))


def tune_until(is_enough, source, *arguments, **options):
    """Presses Ctrl-C as soon as the results are enough, however long that takes."""
    seen = []

    def watch(result):
        seen.append(result)
        if is_enough(result):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ts.tune(source, 240, *arguments, progress=watch, threads=1, **options)
    return seen[-1]


def has_won(result):
    return result.speedup > 1


def schedule_in(module):
    (kernel,) = module.profile(normal(SIDE, SIDE)).kernels
    return kernel.schedule


def store(arguments, steps=None):
    """Stores row-by-row loops, or these steps, as the win over column-by-column ones."""
    ours, theirs = ts.Schedule(arguments[-1]), ts.Schedule(arguments[-1])
    theirs[arguments[-1]].reorder(*theirs[arguments[-1]].axes[::-1])
    ours[arguments[-1]].vectorize(ours[arguments[-1]].axes[1], 8)
    path = wins.folder_for(ts.Target(), make=True) / f"{Choice(theirs, arguments).key()}.win"
    wins.write(path, steps or ours.trace.steps)
    return path


@pytest.mark.usefixtures("column_by_column")
def test_a_models_win_outlasts_an_interruption_and_serves_other_models():
    before = schedule_in(ts.compile(adding("x")))
    (kernel,) = tune_until(has_won, adding("x")).kernels
    assert (kernel.name, kernel.wrong, kernel.crashed) == ("Add", 0, 0)
    assert schedule_in(ts.compile(adding("x"))) == str(kernel.schedule) != before
    other = ts.compile(adding("other"))
    assert schedule_in(other) == str(kernel.schedule)
    assert_close(other(normal(SIDE, SIDE)), normal(SIDE, SIDE) + normal(SIDE, SIDE, seed=5))
    assert schedule_in(ts.compile(adding("x"), target=ts.Target().plainest)) == before


@pytest.mark.usefixtures("column_by_column")
def test_a_dask_cluster_takes_the_jobs():
    from distributed import Client, get_task_stream

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**options, dashboard_address=None) as client, get_task_stream(client) as stream:
        result = tune_until(has_won, doubling(), client)
    assert len({task["worker"] for task in stream.data}) == 2
    assert schedule_in(ts.compile(doubling())) == str(result.kernels[0].schedule)


def test_candidates_that_crash_spin_or_are_wrong_are_passed_over(monkeypatch):
    arguments = X, _ = doubling()
    abort = ts.external("abort", "int32", [])
    k = ts.reduce_axis(1 << 40)
    elements = [
        lambda i, j: X[i, j] + abort().astype("float32"),
        lambda i, j: X[i, j] + ts.where((i == 77) & (j == 5), X[i, j] + 1, X[i, j]),
        lambda i, j: ts.sum(X[i, k % SIDE], k),
        lambda i, j: 2 * X[i, j],
    ]
    outputs = [ts.compute(X.shape, element) for element in elements]
    plain = [(s := ts.Schedule(Y), ts.lower(s, [X, Y])) for Y in outputs]
    queue = iter([search.Candidate(*pair) for pair in plain])
    monkeypatch.setattr(search.Search, "_novelties", lambda self: queue)
    monkeypatch.setattr(dispatch, "_JOB_SECONDS", 100)
    (kernel,) = tune_until(lambda _: True, arguments).kernels
    assert (kernel.tried, kernel.crashed, kernel.wrong, kernel.speedup) == (4, 2, 1, 1)
    assert not wins.stored_wins(ts.Target())


def test_a_win_must_be_right_and_not_much_slower_at_other_sizes(monkeypatch):
    n = ts.dim("n")
    X = ts.placeholder((n, 64))

    def doubled(element):
        Y = ts.compute(X.shape, element)
        return Y, ts.Schedule(Y)

    k = ts.reduce_axis(n // 100 * 500)
    made = [
        doubled(lambda i, j: X[i, j] + X[i, j]),
        doubled(lambda i, j: X[i, j] + ts.where(i < 100, X[i, j], 0)),
        doubled(lambda i, j: 2 * X[i, j] + 0 * ts.sum(X[i, k % 64], k)),
    ]
    Y, plain = doubled(lambda i, j: 2 * X[i, j])
    blank = Job(b"", 0, (), {"n": 64}, ts.Target().machine, "llvm", 1, None, 0)
    monkeypatch.setattr(elsewhere, "_GROWTHS", (2,))
    searching = search.Search(Choice(plain, [X, Y]), blank, None)
    batch = [search.Candidate(s, ts.lower(s, [X, Z])) for Z, s in made]
    monkeypatch.setattr(searching, "unconfirmed", lambda: batch)
    # All three win where they are timed, and only a far greater loss than noise counts.
    monkeypatch.setattr(trials, "race", lambda *_: Trial("timed", 1.5, 1.4))
    monkeypatch.setattr(trials, "_LEAST_ELSEWHERE", 0.05)
    monkeypatch.setattr(trials.signal, "setitimer", lambda *_: None)
    job, _ = searching.next_job(60, explores=False)
    assert job.other_sizes == ({"n": 129}, {"n": 9})
    _, good, wrong, slow = trials.run_trials(job, float("inf"))
    assert (good, wrong) == (("timed", 1.5, 1.4), Trial("wrong"))
    assert (slow.verdict, slow.least) == ("timed", 0)


@pytest.mark.parametrize("threads", [1, 8])
def test_tuning_on_one_thread_does_not_take_the_others_work_away(monkeypatch, threads):
    monkeypatch.setattr(elsewhere.os, "cpu_count", lambda: 8)
    arguments = _, Y = doubling()

    def in_pieces(count):
        s = ts.Schedule(Y)
        s[Y].parallel(s[Y].split(s[Y].axes[0], SIDE // count)[0])
        return s

    blank = Job(b"", 0, (), {}, ts.Target().machine, "llvm", threads, None, 0)
    searching = search.Search(Choice(in_pieces(64), arguments), blank, None)
    allowed = [searching._is_plausible(ts.lower(in_pieces(n), arguments)) for n in (1, 2, 8)]
    assert allowed == [threads == 8, threads == 8, True]


class Scripted(ThreadPoolExecutor):
    """In place of a clock: each candidate is as fast as `speeds(how often it has run)` says."""

    def __init__(self, speeds):
        super().__init__(1)
        self.speeds, self.seen = speeds, []

    def submit(self, _, job):
        return super().submit(self.answer, job)

    def answer(self, job):
        sections = trials.archive.unpack(trials.archive.as_bytes(job.functions), "")
        outcome = Outcome([], 1.0)
        for text in map(str, trials.records.read(sections[-1], sections)[1:]):
            outcome.trials.append(Trial("timed", *self.speeds(self.seen.count(text))))
            self.seen.append(text)
        return outcome


@pytest.mark.parametrize(
    ("speeds", "is_kept"),
    [
        (lambda runs: (1.5, 1.4) if runs == 0 else (1.1, 1.05), True),
        (lambda runs: (1.5, 1.4) if runs < 2 else (1.0, 0.95), False),
        (lambda runs: (1.5, 0.9), False),
        (lambda runs: (1.01, 1.005), False),
    ],
    ids=["steady", "lucky twice", "noisy", "tiny"],
)
def test_only_gains_beyond_the_noise_are_kept(speeds, is_kept):
    executor = Scripted(speeds)
    result = tune_until(lambda _: len(executor.seen) > 20, matmul(64, 64, 64), executor)
    assert len(wins.stored_wins(ts.Target())) == is_kept
    assert result.kernels[0].speedup == pytest.approx(1.1 if is_kept else 1)


def test_a_second_run_goes_on_from_the_first():
    first, second = Scripted(lambda _: (1.2, 1.1)), Scripted(lambda _: (0.5, 0.4))
    answered = []
    won = tune_until(lambda x: answered.append(x) or has_won(x), matmul(64, 64, 64), first)
    again = tune_until(lambda _: len(second.seen) > 8, matmul(64, 64, 64), second)
    assert str(again.kernels[0].schedule) == str(won.kernels[0].schedule)
    assert again.kernels[0].speedup == pytest.approx(1.2)
    assert first.seen[0] not in second.seen


def test_a_win_is_dropped_if_it_loses_at_other_sizes():
    arguments = matmul(ts.dim("n"), 64, 64)
    tune_until(has_won, arguments, Scripted(lambda _: (1.2, 1.1)), sizes={"n": 100})
    losing = Scripted(lambda _: (0.5, 0.4))
    tune_until(lambda _: len(losing.seen) > 12, arguments, losing, sizes={"n": 30})
    assert not wins.stored_wins(ts.Target())


@pytest.mark.parametrize("rows", [1, 40])
def test_a_jitted_function_is_tuned_for_the_loops_that_its_call_runs(rows):
    product = ts.jit(lambda a, b: a @ b)
    a, b = normal(rows, 48), normal(48, 32)
    result = tune_until(has_won, product, Scripted(lambda _: (1.2, 1.1)), inputs=(a, b))
    for tuned in (result.module, product):
        assert_close(tuned(a, b), a @ b)
        assert str(result.kernels[0].schedule) in tuned.profile(a, b).kernels[0].schedule


def test_indices_from_data_and_logarithms_get_data_that_suits_them():
    X, Ids = ts.placeholder((3, 64)), ts.placeholder((ts.dim("n"),), "int32")
    Y = ts.compute((Ids.shape[0], 64), lambda i, j: ts.log(X[Ids[i], j]))
    (kernel,) = tune_until(lambda _: True, [X, Ids, Y]).kernels
    assert (kernel.problem, kernel.wrong, kernel.crashed) == (None, 0, 0)
    assert kernel.tried > 0


def test_a_size_that_comes_from_data_is_tuned_at_its_value():
    f = ts.jit(lambda x, n: np.tanh(x[: n[0]]))
    result = tune_until(lambda _: True, f, inputs=(normal(900, 64), np.array([700])))
    kernel = result.kernels[0]
    assert (kernel.result, kernel.problem) == ("float32[700, 64]", None)
    assert kernel.tried > 0


def test_a_kernel_that_calls_back_into_python_is_reported_and_left():
    f = ts.external(ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(abs), "float32", ["float32"])
    X = ts.placeholder((64,))
    result = ts.tune([X, ts.compute((64,), lambda i: f(X[i]))], 200)
    assert "only in this process" in str(result) or "no library" in str(result)
    assert result.speedup == 1


@pytest.mark.usefixtures("column_by_column")
def test_wins_are_part_of_the_caches_key(monkeypatch):
    arguments = doubling()
    plain = schedule_in(ts.compile(arguments))
    path = store(doubling("Other"))
    assert "lanes=8" in schedule_in(ts.compile(arguments))
    assert isinstance(ts.compile(arguments).origin, Stored)
    with monkeypatch.context() as patch:
        patch.setenv("TENSMITH_CACHE_MB", "0")
        assert schedule_in(ts.compile(arguments)) == plain
    path.unlink()
    assert schedule_in(ts.compile(arguments)) == plain


@pytest.mark.usefixtures("column_by_column")
@pytest.mark.parametrize(
    "steps",
    [
        7,
        "print('text')",
        {"a": 1},
        [[["stage", ["tensor", 1]], "renamed_since", [], {}, 0]],
        [[["stage", ["tensor", 1]], "inline", [], {}, 0]],
        [
            [
                ["stage", ["tensor", 1]],
                "transform_layout",
                [["lambda", 2, ["index", 1], ["index", 0]]],
                {},
                0,
            ]
        ],
        None,
    ],
)
def test_a_damaged_or_outdated_win_breaks_nothing(steps, capsys):
    arguments = doubling()
    plain, path = schedule_in(ts.compile(arguments)), store(arguments, steps)
    if steps is None:
        path.write_bytes(path.read_bytes().replace(b'"lanes": 8', b'"lanes": 4'))
    wins.write(path.with_suffix(".search"), steps)
    assert schedule_in(ts.compile(arguments)) == plain
    assert tune_until(has_won, arguments, Scripted(lambda _: (1.2, 1.1))).speedup > 1
    assert json.loads(*wins.stored_wins(ts.Target()).values()) != steps
    assert not capsys.readouterr().out


def test_with_the_cache_off_the_result_still_has_the_wins(monkeypatch, cache):
    monkeypatch.setenv("TENSMITH_CACHE_MB", "0")
    with pytest.warns(UserWarning, match="the cache is off"):
        result = tune_until(has_won, doubling(), Scripted(lambda _: (1.2, 1.1)))
    assert schedule_in(result.module) == str(result.kernels[0].schedule)
    assert not cache.exists()


def test_a_worker_with_another_processor_says_so():
    machine = replace(ts.Target().machine, cpu="future")
    with pytest.raises(ts.UnsupportedError, match=r"a worker cannot time .* not future"):
        jobs.run_job(Job(b"", 1, (), {}, machine, "llvm", 1, None, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "seconds must be a positive number"),
        ({"seconds": "60"}, "seconds must be a positive number"),
        ({"executor": 4}, "executor must be"),
        ({"sizes": {"m": 3}}, r"no size is called 'm'; the inputs have \['n'\]"),
        ({"inputs": [normal(3, 8)]}, "missing B"),
        ({"target": "interpreter"}, "interpreter"),
        ({"source": ts.jit(np.exp)}, "give its arguments"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ts.Error, match=message):
        ts.tune(**{"source": matmul(ts.dim("n"), 8, 8), **options})


def test_results_agree_up_to_the_order_of_a_sum():
    want = np.float32([1, np.nan, np.inf, 3])
    assert trials.agrees(want * np.float32(1 + 1e-6), want)
    for wrong in ([1.001, np.nan, np.inf, 3], [1, 0, np.inf, 3], [np.nan, np.nan, np.inf, 3]):
        assert not trials.agrees(np.float32(wrong), want)
    assert not trials.agrees(np.array([10**9 + 1]), np.array([10**9]))


@pytest.mark.parametrize("count", [9, 21, 61])
def test_the_bound_on_a_median_seldom_passes_it(count):
    samples = np.random.default_rng(0).lognormal(0, 0.1, (4000, count))
    assert 0 < np.mean([trials.least_median(row) > 1 for row in samples]) < 0.015


@alone
def test_ctrl_c_leaves_no_process_behind_and_the_cache_whole():
    def press(has_progressed, to_group):
        has_progressed.wait()
        wait_until(has_children)
        time.sleep(0.1)
        press_ctrl_c(to_group=to_group)

    lead_a_group()
    timing._MOST_CALLS, dispatch._JOB_SECONDS, search._MOST_IN_A_JOB = 9, 100, 2
    product, a = ts.jit(lambda a: a @ a, threads=1), normal(24, 24)
    for to_group, executor in itertools.product((False, True), (None, ThreadPoolExecutor(1))):
        event = threading.Event()
        threading.Thread(target=press, args=(event, to_group), daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            ts.tune(product, 250, executor, inputs=(a,), progress=lambda _, e=event: e.set())
        assert not has_children()
        assert_close(product(a), a @ a)
    documents = list(map(wins.read, wins.folder_for(ts.Target()).iterdir()))
    assert documents
    assert None not in documents


def test_a_candidate_is_not_blamed_for_ctrl_c(monkeypatch):
    X, _ = arguments = doubling()
    interrupt = ts.external("raise", "int32", ["int32"])
    Y = ts.compute(X.shape, lambda i, j: X[i, j] + interrupt(signal.SIGINT.value).astype(X.dtype))
    queue = iter([search.Candidate(s := ts.Schedule(Y), ts.lower(s, [X, Y]))])
    monkeypatch.setattr(search.Search, "_novelties", lambda self: queue)
    # A shell's background job starts with Ctrl-C ignored, which a child would inherit.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ts.tune(arguments, 200, progress=lambda _: pytest.fail("it was counted"))
    finally:
        signal.signal(signal.SIGINT, before)
