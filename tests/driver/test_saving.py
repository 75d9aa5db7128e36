import copy
import ctypes
import os
import pickle
import signal
import subprocess
import sys
from collections import Counter

import llvmlite.binding as llvm
import numpy as np
import pytest

import tensmith as ts
from fuzz.programs import Program
from fuzz.test_random_programs import random_schedule
from support import assert_close, normal
from support.kernels import matmul
from support.models import Model
from support.shipping import classifier, classify, python
from tensmith.codegen.llvm.module import compile_module
from tensmith.runtime import archive

IDS = np.array([3, 49, 0, 7, 7])


@pytest.fixture(scope="module")
def module():
    return ts.compile(classifier())


@pytest.fixture
def saved(module, tmp_path):
    module.save(tmp_path / "model.tsm")
    return tmp_path / "model.tsm"


def reloaded(module, tmp_path):
    module.save(str(tmp_path / "again.tsm"))
    return ts.load(str(tmp_path / "again.tsm"))


def test_a_loaded_module_is_the_same_module(module, saved):
    loaded = ts.load(saved, threads=1)
    assert_close(loaded(ids=IDS), classify(IDS))
    np.testing.assert_array_equal(loaded(IDS), module(IDS))
    assert (loaded.inputs, loaded.outputs) == (module.inputs, module.outputs)
    assert (loaded.function_names, loaded.source()) == (module.function_names, module.source())
    assert loaded.threads == 1
    loaded.threads = 2
    assert_close(loaded(np.tile(IDS, 200)), classify(np.tile(IDS, 200)))
    with pytest.raises(ts.BoundsError, match="index 50 is outside"):
        loaded(np.array([50]))


def test_loading_needs_neither_onnx_nor_a_compiler(saved):
    program = """
import sys; sys.modules["onnx"] = None
import numpy as np, tensmith as ts
print(*ts.load(sys.argv[1])(np.array([3]))[0])"""
    printed = python(program, saved, env={**os.environ, "PATH": ""})
    assert_close(np.array(printed.split(), "f"), classify([3])[0])


def test_the_weights_are_mapped_and_outlive_the_files_name(saved):
    loaded = ts.load(saved)
    with open("/proc/self/maps") as maps:
        assert str(saved) in maps.read()
    ts.compile(matmul(2, 2, 2)).save(saved)
    assert_close(loaded(IDS), classify(IDS))
    loaded.save(saved)
    assert_close(ts.load(saved)(IDS), classify(IDS))


@pytest.mark.parametrize("features", ["", "-avx"])
def test_each_weight_is_stored_once_and_the_graph_comes_back(tmp_path, features):
    dense, kernel, scale = normal(300, 1001), normal(37, 40, 3, 3), normal(1001)
    m = Model()
    outputs = [
        m.Mul(m.MatMul(m.input("x", ["n", 300]), dense), m.Exp(scale)),
        m.Conv(m.input("image", [1, 40, 6, 6]), kernel),
    ]
    module = ts.compile(m.finish(*outputs), target=ts.Target(features=features))
    loaded = reloaded(module, tmp_path)
    assert (tmp_path / "again.tsm").stat().st_size < 1.4 * (dense.nbytes + kernel.nbytes)
    arrays = [op.array for op in loaded.graph().walk() if hasattr(op, "array")]
    assert {x.tobytes() for x in arrays} == {x.tobytes() for x in (dense, kernel, scale)}
    inputs = normal(5, 300), normal(1, 40, 6, 6)
    again = ts.compile(loaded.graph(), target=ts.Target(features=features))
    for got, want in zip(again(*inputs), module(*inputs), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("seed", range(12))
def test_the_loops_come_back_as_they_were(tmp_path, seed):
    random = np.random.default_rng(seed)
    program = Program(random)
    inputs, outputs = ([pair[0] for pair in pairs] for pairs in (program.inputs, program.outputs))
    tensors = [*inputs, *outputs]
    module = ts.build(ts.lower(random_schedule(random, outputs, tensors, Counter()), tensors))
    (staged,) = reloaded(module, tmp_path).origin.stages()
    again = compile_module([(staged.main, staged.resident)], ts.Target(), staged.main.name)
    assert again.source == module.source()


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_several_functions_with_constants(tmp_path, target):
    def scaled(name, factors):
        X, W = ts.placeholder((3,)), ts.constant(np.float32(factors))
        Y = ts.compute((3,), lambda i: X[i] * W[i])
        return ts.lower(ts.Schedule([Y]), [X, Y], name=name)

    module = ts.build(scaled("b", [1, 2, 3]), scaled("a", [4, 5, 6]), target=target, entry="b")
    for again in (reloaded(module, tmp_path), pickle.loads(pickle.dumps(module))):
        assert again(np.ones(3, "f")).tolist() == [1, 2, 3]
        assert again["a"](np.ones(3, "f")).tolist() == [4, 5, 6]


def test_the_same_model_gives_the_same_file_in_another_process(saved, tmp_path):
    (tmp_path / "model.onnx").write_bytes(classifier().SerializeToString())
    program = "import sys, tensmith as ts; ts.compile(sys.argv[1]).save(sys.argv[2])"
    python(program, tmp_path / "model.onnx", tmp_path / "other.tsm")
    assert (tmp_path / "other.tsm").read_bytes() == saved.read_bytes()


def test_nothing_from_the_heap_gets_into_a_file(monkeypatch):
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, 0x5A, dtype))
    W = ts.constant(np.float32([1, 2, 3]))
    assert b"ZZZZ" not in pickle.dumps(ts.compile([ts.compute((3,), lambda i: W[i] + i)]))


def test_any_cut_or_change_is_a_format_error(saved):
    data = saved.read_bytes()
    places = [*range(130), *range(130, len(data), len(data) // 97), len(data) - 1]
    damaged = [data[:place] for place in places] + [data + b"\0"]
    damaged += [data[:x] + bytes([data[x] ^ 1]) + data[x + 1 :] for x in places]
    for variant in damaged:
        saved.write_bytes(variant)
        with pytest.raises(ts.FormatError, match=saved.name):
            ts.load(saved)


def test_what_is_not_a_module_is_named(saved, tmp_path):
    data = saved.read_bytes()
    saved.write_bytes(data[:8] + (99).to_bytes(4, "little") + data[12:])
    with pytest.raises(ts.FormatError, match="format version 99"):
        ts.load(saved)
    archive.write(saved, archive.pack([archive.as_bytes(b'[["Unheard"]]')] * 2))
    with pytest.raises(ts.FormatError, match="cannot be read"):
        ts.load(saved)
    saved.write_bytes(classifier().SerializeToString())
    with pytest.raises(ts.FormatError, match="not a saved Tensmith module"):
        ts.load(saved)
    with pytest.raises(ts.FormatError, match="folder"):
        ts.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        ts.load(tmp_path / "absent.tsm")
    with pytest.raises(ts.ArgumentError, match="path"):
        ts.load(data)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"batch",9]', '"batch",-9]', "-9 is no size"),
        ('"batch",9]', '"rows",9]', "the size rows does not follow from its inputs"),
        ('"batch",9]', '"batch",null]', "the field shape of a TensorSpec is of the wrong type"),
        ('"batch",0,0,1,0]', '"batch",0,1,1,0]', "from no axis of an input"),
        ('["numpy","int64"]', '["numpy","(,"]', "not the name of a type"),
        ('["section",0]', '["section",99]', "there is no section 99"),
        ('["Executable","llvm"', '["Executable","c"', "its code is not its back end's"),
        ('["Executable"', '["tuple"', "holds something else"),
        ('_packed"', '_state"', "a symbol is misnamed"),
    ],
)
def test_records_that_are_wrong_under_a_right_checksum(saved, old, new, cause):
    sections = archive.unpack(archive.as_bytes(saved.read_bytes()), "it")
    sections[-2] = archive.as_bytes(sections[-2].tobytes().replace(old.encode(), new.encode()))
    archive.write(saved, archive.pack(sections))
    with pytest.raises(ts.FormatError, match=f"{saved.name} cannot be read.*{cause}"):
        ts.load(saved)


def test_code_that_this_processor_lacks_is_refused(tmp_path):
    lacking = [name for name, on in llvm.get_host_cpu_features().items() if not on]
    for target, cause in [
        (ts.Target(features=f"+{lacking[0]}"), f"needs .*{lacking[0]}"),
        (ts.Target("arm64-apple-darwin"), "is for aarch64-apple"),
    ]:
        module = ts.compile(classifier(), target=target)
        for refused in (module, pickle.loads(pickle.dumps(module))):
            with pytest.raises(ts.UnsupportedError, match=cause):
                refused(IDS)
        with pytest.raises(ts.UnsupportedError, match=cause):
            reloaded(module, tmp_path)


def test_a_save_that_fails_or_is_killed_leaves_the_old_file(saved, module):
    before = saved.read_bytes()
    program = """
import resource, signal, sys, tensmith as ts
module = ts.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
module.save(sys.argv[1])"""
    failed = subprocess.run([sys.executable, "-c", program, saved, "SIG_IGN"], capture_output=True)
    assert f"File too large: '{saved}'".encode() in failed.stderr
    assert list(saved.parent.iterdir()) == [saved]
    killed = subprocess.run([sys.executable, "-c", program, saved, "SIG_DFL"], cwd=saved.parent)
    assert killed.returncode == -signal.SIGXFSZ
    assert saved.read_bytes() == before
    with pytest.raises(FileNotFoundError, match=r"absent/model\.tsm"):
        module.save(saved.parent / "absent" / "model.tsm")


def test_saving_over_a_private_file_keeps_it_private(saved, module):
    saved.chmod(0o600)
    module.save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_c_function_is_saved_by_name_or_refused(tmp_path):
    def calling(function):
        X, external = ts.placeholder((2,), "int32"), ts.external(function, "int32", ["int32"])
        return ts.compile([X, ts.compute((2,), lambda i: external(X[i]))])

    assert reloaded(calling("abs"), tmp_path)(np.int32([-4, 5])).tolist() == [4, 5]
    callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(lambda x: x + 1)
    with pytest.raises(ts.UnsupportedError, match="C function"):
        reloaded(calling(callback), tmp_path)
    callback.__name__ = "abs"
    with pytest.raises(ts.UnsupportedError, match="'abs' exists only in this process"):
        pickle.dumps(calling(callback))


def test_a_pickle_keeps_a_chosen_thread_count_and_leaves_the_default_open(module, monkeypatch):
    chosen = copy.deepcopy(module)
    chosen.threads = 3
    data = [pickle.dumps(module), pickle.dumps(chosen)]
    monkeypatch.setenv("TENSMITH_NUM_THREADS", "5")
    assert [pickle.loads(each).threads for each in data] == [5, 3]
    assert_close(chosen(IDS), classify(IDS))


def test_a_model_and_a_jitted_function_map_over_batches_on_a_dask_cluster(module):
    from distributed import Client, LocalCluster

    batches = [np.arange(start, start + 3 + start % 4) for start in range(0, 40, 5)]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        assert os.getpid() not in client.run(os.getpid).values()
        scores = client.map(module, batches)
        surprises = client.map(ts.jit(lambda x: -np.log(x.max(axis=1))), scores)
        results = zip(batches, client.gather(scores), client.gather(surprises), strict=True)
    for batch, score, surprise in results:
        assert_close(score, classify(batch))
        np.testing.assert_allclose(surprise, -np.log(score.max(axis=1)), atol=1e-6)


def test_a_new_process_can_load_a_module_that_gives_bfloat16(tmp_path):
    X = ts.placeholder((2,))
    ts.compile([X, ts.compute((2,), lambda i: X[i].astype("bfloat16"))]).save(tmp_path / "half.tsm")
    program = (
        "import sys, numpy, tensmith; print(tensmith.load(sys.argv[1])(numpy.ones(2, 'f')).dtype)"
    )
    assert python(program, tmp_path / "half.tsm") == "bfloat16\n"


def test_a_jitted_function_from_a_notebook_reaches_a_process_that_lacks_it(tmp_path):
    notebook = """
import pickle, sys, cloudpickle, numpy as np, tensmith as ts
@ts.jit
def shifted(x, *, by=2): return np.abs(x) + by
assert pickle.loads(pickle.dumps(shifted))(np.ones(1)) == 3
open(sys.argv[1], "wb").write(cloudpickle.dumps(shifted))"""
    python(notebook, tmp_path / "function")
    assert pickle.loads((tmp_path / "function").read_bytes())(np.int32([-5])).tolist() == [7]


def test_saving_to_a_link_replaces_the_file_that_it_leads_to(module, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "latest.tsm").symlink_to("store/1.tsm")
    for _ in range(2):
        module.save(tmp_path / "latest.tsm")
        assert (tmp_path / "latest.tsm").is_symlink()
        assert_close(ts.load(tmp_path / "store/1.tsm")(IDS), classify(IDS))
