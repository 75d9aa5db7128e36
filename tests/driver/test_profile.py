"""`module.profile`: what it counts is exact, and the module is left as it was."""

import itertools
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import tensmith as ts
from support import assert_close, normal
from support.compilers import C
from support.kernels import matmul
from support.models import Model
from tensmith.driver.profiling import timing, units

HEADER = '<ir_version: 10, opset_import: ["" : 20]>'


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 9)


def layers():
    """A look-up, three equal layers, and a wide one."""
    m = Model()
    x = m.Gather(normal(1000, 64), m.input("ids", ["n"], "int64"))
    for seed in range(3):
        x = m.Relu(m.MatMul(x, normal(64, 64, seed=seed)))
    return m.finish(m.MatMul(x, normal(64, 4096)))


@pytest.mark.parametrize("target", ["cpu", C])
def test_each_kernel_has_its_runs_work_and_sources(target):
    module, ids = ts.compile(layers(), target=target), np.arange(48)
    profile = module.profile(ids=ids)
    kernels = {kernel.name: kernel for kernel in profile.kernels}
    assert {name: (x.runs, x.operations, x.bytes) for name, x in kernels.items()} == {
        "Gather": (1, 0, 48 * 8 + 2 * 48 * 64 * 4),
        "MatMul + Relu": (3, 3 * 48 * 64 * (2 * 64 + 1), 3 * 4 * (2 * 48 * 64 + 64 * 64)),
        "MatMul": (1, 2 * 48 * 64 * 4096, 4 * (48 * 64 + 64 * 4096 + 48 * 4096)),
    }
    assert [place.sources for place in kernels["MatMul + Relu"].places] == [
        (f"MatMul node {n}", f"Relu node {n + 1}") for n in (1, 3, 5)
    ]
    assert kernels["MatMul"].result == "float32[48, 4096]"
    assert profile.sizes == {"n": 48}
    seconds = [kernel.seconds for kernel in profile.kernels]
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < min(seconds) <= sum(seconds) <= profile.seconds
    assert ".vectorize(" in kernels["MatMul"].schedule
    assert "vectorized for" in kernels["MatMul"].loops
    assert ("ret" in kernels["MatMul"].assembly) == (target == "cpu")
    assert "tensmith_fail:" not in kernels["Gather"].assembly
    assert "MatMul + Relu -> float32[48, 64]" in str(profile)
    assert profile.table(1).splitlines()[-2].endswith("2 more")


def test_the_modules_own_code_has_no_clock():
    module, ids = ts.compile(layers()), np.arange(5)
    source, before = module.source(), module(ids)
    module.profile(ids)
    assert module.source() == source
    assert "clock" not in source
    assert "@mark" not in source
    np.testing.assert_array_equal(module(ids), before)


def test_intermediates_that_live_together_do_not_overlap():
    memory = ts.compile(layers()).profile(np.arange(48)).memory
    stored = [x for x in memory.intermediates if x.type == "float32[48, 64]"]
    assert [x.writer.name for x in stored] == ["Gather"] + ["MatMul + Relu"] * 3
    assert {x.bytes for x in stored} == {48 * 64 * 4}
    assert memory.arena == 2 * 48 * 64 * 4
    assert memory.weights >= 4 * 64 * (1000 + 3 * 64 + 4096)
    for a, b in itertools.pairwise(stored):
        assert set(a.steps) & set(b.steps)
        assert abs(a.offset - b.offset) >= a.bytes


def test_a_kernel_shows_the_schedule_that_it_was_given():
    A, B, P = matmul(ts.dim("n"), 32, 16)
    s = ts.Schedule([P])
    s[P].vectorize(s[P].axes[1], 8)
    (kernel,) = ts.compile([A, B, P], schedule=s).profile(normal(7, 32), normal(32, 16)).kernels
    assert (kernel.schedule, kernel.operations) == (str(s), 2 * 7 * 32 * 16)


def test_of_several_functions_it_takes_the_entry():
    X = ts.placeholder((8,))
    functions = []
    for name, count in (("a", 1), ("b", 100)):
        T, k = ts.constant(normal(count)), ts.reduce_axis(count)
        Y = ts.compute((8,), lambda i, T=T, k=k: ts.sum(X[i] * T[k], k))
        functions.append(ts.lower(ts.Schedule([Y]), [X, Y], name=name))
    assert ts.build(*functions, entry="b").profile(normal(8)).operations == 8 * 100 * 2
    with pytest.raises(ts.ArgumentError, match="no entry"):
        ts.build(*functions).profile(normal(8))


def test_loops_branches_and_sizes_from_data_are_counted_as_they_run():
    @ts.jit
    def f(x, steps):
        x = ts.fori_loop(0, steps, lambda _, y: np.sqrt(y), x)
        x = ts.cond(x[0] < 0, lambda: np.tanh(x), lambda: np.exp(x))
        return np.cos(x[x > np.e])

    profile = f.profile(np.float32([0.5, 2, 3, 4, 0.1]), np.array(6))
    counts = {x.name: (x.runs, x.operations) for x in profile.kernels}
    assert (counts["sqrt"], counts["tanh"], counts["exp"]) == ((6, 30), (0, 0), (1, 5))
    assert [operations for name, (_, operations) in counts.items() if "cos" in name] == [3]
    assert profile.memory.grows
    assert [x.result for x in profile.kernels if "cos" in x.name] == ["float32[3]"]
    assert all(__file__ in source for source in profile.kernels[0].sources)


def test_a_loaded_module_has_the_same_profile(tmp_path):
    module = ts.compile(layers())
    module.save(tmp_path / "m.tsm")
    ours, loaded = (
        {
            (x.name, x.operations, x.sources, x.schedule, x.loops)
            for x in m.profile(np.arange(9)).kernels
        }
        for m in (module, ts.load(tmp_path / "m.tsm"))
    )
    assert ours == loaded


def test_a_file_from_before_there_were_notes_still_has_times():
    module = ts.load(Path(__file__).with_name("formats") / "version-1.tsm")
    if module.origin.executable.machine.obstacle():
        pytest.skip("the sample is for x86-64")
    profile = module.profile(np.arange(50) % 10)
    assert len(profile.kernels) > 2
    assert all(x.seconds > 0 and not x.sources for x in profile.kernels)


def test_state_is_used_and_left_alone():
    model = onnx.parser.parse_model(f"""{HEADER}
        step (float[n, 4] x, float[past, 4] seen) => (float[1, 4] best, float[?, 4] all)
        <int64[1] axes = {{0}}> {{
            all = Concat<axis = 0>(seen, x)  best = ReduceMax(all, axes) }}""")
    module = ts.compile(model, state={"seen": "all"})
    module(normal(10, 4))
    assert module.profile(normal(1, 4)).sizes["past"] == 10
    assert_close(module.state["seen"], normal(10, 4))


def test_a_model_that_is_compiled_for_each_call_profiles_that_calls_code():
    model = onnx.parser.parse_model(f"""{HEADER}
        total (float[n, 4] x, int64[1] axes) => (float[?] y)
        {{ y = ReduceSum<keepdims = 0>(x, axes) }}""")
    module = ts.compile(model)
    results = [module.profile(normal(9, 4), np.array([n])).kernels[0].result for n in (0, 1)]
    assert results == ["float32[4]", "float32[9]"]


def test_what_cannot_be_timed_says_so():
    with pytest.raises(ts.ArgumentError, match="ids: expected dtype int64"):
        ts.compile(layers()).profile(normal(3))
    with pytest.raises(ts.BoundsError, match="index 1000"):
        ts.compile(layers()).profile(np.array([1000]))
    foreign = ts.Target("x86_64-pc-windows-msvc")
    for target, reason in (("interpreter", "interpreter"), (foreign, "windows")):
        with pytest.raises(ts.UnsupportedError, match=reason):
            ts.compile(matmul(2, 2, 2), target=target).profile(normal(2, 2), normal(2, 2))


def test_units():
    times = [units.duration(x) for x in (2.5e-7, 0.0009996, 0.01234, 0.09996, 4321)]
    assert times == ["0.250 µs", "1.00 ms", "12.3 ms", "100 ms", "4,321 s"]
    sizes = [units.size(x) for x in (0, 999, 1536, 5 << 30)]
    assert sizes == ["0 B", "999 B", "1.50 KiB", "5.00 GiB"]
