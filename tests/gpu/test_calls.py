"""The runtime: memory, graphs, streams, other libraries' tensors, errors and saved files."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import tensmith as ts
from support import Foreign, assert_close, normal
from support.gpu import INTERPRETER, stand_in
from support.gpu_modules import expected, lookup, network, shifted
from support.models import Model


def test_one_module_serves_all_sizes_again_and_again(gpu):
    module = network()
    for seed, rows in enumerate([5, 5, 5, 1, 70, 5, 0, 70, 70]):
        x = normal(rows, 16, seed=seed)
        assert_close(module(x), expected(x))
    out = np.empty((16, 5), np.float32).T
    assert module(x=np.asfortranarray(normal(5, 16)), out=out) is out
    assert_close(out, expected(normal(5, 16)))


def test_a_model_stays_on_the_device_and_replays_as_a_graph(driver):
    module, x = network(), normal(5, 16)
    module(x)
    module(x)
    driver.calls.clear()
    assert_close(module(x), expected(x))
    busy = {
        name: count
        for name, count in driver.calls.items()
        if not name.startswith(("cuCtx", "cuEvent", "cuStreamIs", "cuStreamWait"))
    }
    assert busy == {
        "cuMemcpyHtoDAsync": 1, "cuGraphLaunch": 1, "cuMemcpyDtoHAsync": 1,
        "cuStreamSynchronize": 1,
    }  # fmt: skip


def test_tensors_on_the_device_are_not_copied_and_nothing_waits(driver):
    import cupy

    module, arrays = network(), [normal(5, 16, seed=n) for n in range(4)]
    given = list(map(cupy.asarray, arrays))
    results = [module(x) for x in given[:2]]
    driver.calls.clear()
    results += [module(x) for x in given[2:]]
    assert not re.search("Memcpy|Synchronize|Alloc", " ".join(driver.calls))
    # Only the first and the last kernel touch the caller's memory.
    assert (driver.calls["cuGraphLaunch"], driver.calls["cuGraphExecKernelNodeSetParams"]) == (2, 4)
    for result, x in zip(results, arrays, strict=True):
        assert_close(result.get(), expected(x))


def test_work_is_queued_on_the_callers_stream(cupy):
    module, results = network(), []
    for seed in range(4):
        with (stream := cupy.cuda.Stream(non_blocking=True)):
            results.append((stream, module(x := cupy.asarray(normal(40, 16, seed=seed))), x))
    for seed, (stream, result, _) in reversed(list(enumerate(results))):
        with stream:
            assert isinstance(result, cupy.ndarray)
            assert_close(result.get(), expected(normal(40, 16, seed=seed)))


def test_calls_on_two_streams_take_turns_with_the_arena(driver):
    import cupy

    module, x = network(), cupy.asarray(normal(5, 16))
    module(x)
    with cupy.cuda.Stream():
        module(x).get()
    assert not driver.queues[0]


def test_awkward_tensors_on_the_device(cupy):
    module, x = shifted(), normal(41)
    there = cupy.asarray(x)
    assert_close(module(there[1:]).get(), x[:0:-1] + 1)
    assert_close(module(there[::2]).get(), x[::-2] + 1)
    assert module(there[:0]).get().shape == (0,)
    assert module(there, out=there) is there
    assert_close(there.get(), x[::-1] + 1)
    module(x[:40], out=there[1:])
    assert_close(there.get()[1:], x[39::-1] + 1)


def test_another_librarys_tensors_are_done_with_when_the_call_returns(cupy):
    module, x = shifted(), normal(9)
    with cupy.cuda.Stream(non_blocking=True):
        there, out = cupy.asarray(x), cupy.asarray(0 * x)
        module(Foreign(there), out=Foreign(out))
        assert_close(out.get(), x[::-1] + 1)


def test_the_first_known_library_gives_the_stream_and_the_results(driver):
    import cupy

    X, Y = (ts.placeholder((9,)) for _ in "xy")
    module = ts.compile([X, Y, ts.compute((9,), lambda i: X[i] - Y[i])], target="cuda")
    with cupy.cuda.Stream():
        got = module(Foreign(cupy.asarray(normal(9))), cupy.asarray(normal(9, seed=1)))
        assert driver.calls["cuStreamSynchronize"] == 1
        assert_close(got.get(), normal(9) - normal(9, seed=1))


def test_a_call_during_the_callers_capture_is_refused_before_it_queues_anything(driver):
    import cupy

    module, x = network(), cupy.asarray(normal(5, 16))
    for _ in ("before loading", "after"):
        with cupy.cuda.Stream():
            driver.capturing.add(cupy.cuda.get_current_stream().ptr)
            driver.calls.clear()
            with pytest.raises(ts.UnsupportedError, match="cannot be captured"):
                module(x)
            assert not re.search("Synchronize|Mem|Event|Launch|Module", " ".join(driver.calls))
        assert_close(module(x).get(), expected(normal(5, 16)))


def test_the_variants_of_a_model_take_tensors_on_the_device(driver):
    import cupy

    m = Model()
    model = m.finish(m.Add(m.input("x", ["a", 4]), m.input("y", ["b", 4])))
    module, x, y = ts.compile(model, target="cuda"), normal(3, 4), normal(1, 4, seed=1)
    for other in (x, y, y):
        assert_close(module(cupy.asarray(x), cupy.asarray(other)).get(), x + other)
    assert not re.search("Memcpy", " ".join(driver.calls))
    with pytest.raises(ts.ArgumentError, match="a = 3, b = 2"):
        module(cupy.asarray(x), cupy.asarray(x[:2]))
    with pytest.raises(ts.ArgumentError, match="y: expected dtype float32, got int64"):
        module(cupy.asarray(x), cupy.asarray(np.ones((1, 4), "int64")))


def test_an_input_whose_value_decides_the_graph_is_read_from_the_device(cupy):
    m = Model()
    model = m.finish(m.ReduceSum(m.input("x", [3, 4]), m.input("axes", [1], "int64"), keepdims=0))
    module, x = ts.compile(model, target="cuda"), normal(3, 4)
    with cupy.cuda.Stream(non_blocking=True):
        for axis in (0, 1, 0):
            assert_close(module(cupy.asarray(x), cupy.asarray(np.array([axis]))).get(), x.sum(axis))


def test_calls_that_take_only_host_arrays_say_so(cupy):
    m, there = Model(), cupy.asarray(normal(2, 4))
    past = m.Concat(m.input("past", ["p", 4]), m.input("x", ["n", 4]), axis=0)
    model = m.finish(m.ReduceSum(past, np.array([0])), past)
    on_cpu = ts.compile(model)
    for call in (
        ts.jit(lambda x: x + 1, target="cuda"),
        ts.compile(model, state={"past": past}, target="cuda"),
        lambda x: on_cpu(normal(1, 4), x),
    ):
        with pytest.raises(ts.Error, match="x: it is on a GPU, but this call takes arrays on the"):
            call(there)


def test_any_producer_of_dlpack_is_waited_for(cupy):
    module, x = shifted(), normal(9)
    with cupy.cuda.Stream(non_blocking=True):
        assert_close(module(Foreign(cupy.asarray(x))), x[::-1] + 1)
        with pytest.raises(ts.ArgumentError, match="X: on a GPU it must be contiguous"):
            module(Foreign(cupy.asarray(x)[::2]))


def test_wrong_tensors_are_named(cupy):
    module, there = shifted(), cupy.asarray(normal(8))
    for arguments, options, problem in [
        ([cupy.asarray(np.arange(8))], {}, "X: expected dtype float32, got int64"),
        ([cupy.asarray(normal(2, 4))], {}, r"X: expected shape \(n,\)"),
        ([there], {"out": there[:4]}, r"expected shape \(8,\), got \(4,\)"),
        ([there], {"out": normal(8)}, "must be on the GPU"),
        ([there], {"out": [there, there]}, "has 1 outputs, got 2"),
    ]:
        with pytest.raises(ts.ArgumentError, match=problem):
            module(*arguments, **options)


def test_each_gpu_gets_its_own_copy(driver):
    import cupy

    module, table, keys = lookup(), normal(5, 8), np.array([4, 0], "int32")
    first = cupy.asarray(table)
    with cupy.cuda.Device(1):
        second, far = cupy.asarray(table), cupy.asarray(keys)
    assert [module(x, keys).ordinal for x in (first, second)] == [0, 1]
    assert driver.calls["cuModuleLoadData"] == 2
    with pytest.raises(ts.ArgumentError, match=r"several GPUs, \[0, 1\]"):
        module(first, far)


@pytest.mark.parametrize("target", ["cuda", INTERPRETER])
def test_a_bad_index_is_an_error_that_leaves_the_module_usable(gpu, target):
    module, table = lookup(target), normal(5, 8)
    for _ in range(2):
        with pytest.raises(ts.BoundsError, match=r"index 7 is outside axis 0 of T .* size 5"):
            module(table, np.array([1, 7, 2], "int32"))
        assert_close(module(table, np.array([1, 4, 2], "int32")), table[[1, 4, 2]])
    with pytest.raises(ts.BoundsError, match="has size 0"):
        module(table[:0], np.array([0], "int32"))


def test_a_size_from_data_on_the_device(cupy):
    m = Model()
    module = ts.compile(m.finish(m.NonZero(m.input("x", ["n"]))), target="cuda")
    for x in (np.maximum(normal(50), 0), np.zeros(3, "float32")):
        np.testing.assert_array_equal(module(cupy.asarray(x)).get(), x.nonzero())
        np.testing.assert_array_equal(module(x), x.nonzero())


def test_a_function_that_the_driver_lacks(driver):
    def missing(*_):
        raise RuntimeError("Function not found")

    driver.module.cuModuleLoadData = missing
    with pytest.raises(ts.UnsupportedError, match="cuModuleLoadData: Function not found"):
        shifted()(normal(4))


def test_a_kernel_with_more_parameters_than_ptx_allows_is_refused():
    inputs = [ts.placeholder(()) for _ in range(512)]
    total = ts.compute((), lambda: sum(X[()] for X in inputs))
    with pytest.raises(ts.UnsupportedError, match="uses 513 tensors and sizes"):
        ts.compile([*inputs, total], schedule=ts.Schedule([total]), target="cuda:sm_90")


def test_saving_pickling_and_the_cache(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSMITH_CACHE_MB", "10")
    x, module = normal(5, 16), network("cuda:sm_80")
    module.save(tmp_path / "model.tsm")
    for copy in (
        ts.load(tmp_path / "model.tsm"),
        pickle.loads(pickle.dumps(module)),
        network("cuda:sm_80"),
    ):
        assert copy.source() == module.source()
        assert_close(copy(x), expected(x))
    assert ".target sm_90" in network("cuda:sm_90").source()
    with pytest.raises(ts.UnsupportedError, match="cannot be exported"):
        module.export(tmp_path / "model.o")


def test_a_module_with_state(gpu):
    m = Model()
    past = m.Concat(m.input("past", ["p", 4]), m.input("x", ["n", 4]), axis=0)
    total = m.ReduceSum(past, np.array([0]))
    module = ts.compile(m.finish(total, past), state={"past": past}, target="cuda")
    steps = [normal(n, 4) for n in (3, 1, 80)]
    for count, x in enumerate(steps, 1):
        assert_close(module(x)[0], np.concatenate(steps[:count]).sum(0))


def test_code_for_a_later_gpu_is_refused():
    with stand_in(86):
        assert ts.Target(backend="cuda").gpu == "sm_86"
        with pytest.raises(ts.UnsupportedError, match=r"compiled for sm_90, .* an sm_86"):
            shifted("cuda:sm_90")(normal(4))
    with stand_in(75), pytest.raises(ts.UnsupportedError, match="'sm_75' is not one of"):
        shifted()


def test_with_no_gpu_a_named_architecture_compiles_and_a_call_says_why_not(no_gpu, monkeypatch):
    module = shifted("cuda:sm_90")
    assert ".target sm_90" in module.source()
    with pytest.raises(ts.UnsupportedError, match=r"compiled for sm_90: .* no usable NVIDIA GPU"):
        module(normal(4))
    with pytest.raises(ts.UnsupportedError, match='name an architecture, as in "cuda:sm_90"'):
        shifted("cuda")
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(ts.UnsupportedError, match="needs cuda-bindings"):
        module(normal(4))


@pytest.mark.parametrize("target", ["cuda:", "cuda:90", "cpu:sm_90", "c:sm_90"])
def test_bad_targets(target):
    with pytest.raises(ts.UnsupportedError, match=r"is not one of|does not compile for a GPU"):
        shifted(target)


def test_a_c_function_cannot_be_called():
    X, cosine = ts.placeholder((4,), "float64"), ts.external("cos", "float64", ["float64"])
    with pytest.raises(ts.UnsupportedError, match="a GPU cannot call the C function 'cos'"):
        ts.compile([X, ts.compute((4,), lambda i: cosine(X[i]))], target="cuda:sm_90")


def test_compiling_for_the_cpu_loads_none_of_this():
    code = (
        "import sys, numpy, tensmith; tensmith.jit(numpy.exp)(numpy.ones(3)); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not [name for name in loaded.stdout.split() if {"gpu", "cuda"} & {*name.split(".")}]
