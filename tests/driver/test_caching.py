import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensmith as ts
from support import assert_close, normal
from support.compilers import need
from support.kernels import matmul
from support.models import Model
from support.shipping import SECOND, classifier, classify, python
from tensmith import ir
from tensmith.driver import keys
from tensmith.driver.artifact import Stored
from tensmith.graph import GraphBuilder, TensorOp, ops, tensor_type
from tensmith.loops import operators

IDS = np.array([3, 49, 0])

# Compiles and checks the model, and prints whether that took the onnx package.
CLIENT = """
import sys, numpy as np, tensmith as ts
np.testing.assert_allclose(ts.compile(sys.argv[1])(np.array([3])).sum(), 1, 1e-5)
print("onnx" in sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSMITH_CACHE_MB")
    return tmp_path / "cache" / "modules"


@pytest.fixture
def path(tmp_path):
    onnx.save(classifier(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def is_hit(module):
    return isinstance(module.origin, Stored)


def adding(array, operation=None):
    b = GraphBuilder({"x": tensor_type(array.shape, "float32")})
    total = b.apply(operators.ADD, b.inputs["x"], b.constant(array))
    return b.finish("adding", {"y": b.emit(operation, total) if operation else total})


def test_a_second_compile_does_not_even_parse_the_model(path):
    assert [python(CLIENT, path).strip() for _ in range(2)] == ["True", "False"]


def test_every_kind_of_source_finds_the_one_entry(path, folder):
    assert not is_hit(ts.compile(path))
    for source in (path, path.read_bytes(), classifier()):
        module = ts.compile(source, threads=1)
        assert is_hit(module)
        assert_close(module(IDS), classify(IDS))
    assert sum(file.stat().st_size > 20_000 for file in folder.iterdir()) == 1


def test_a_hit_is_a_whole_module_even_once_the_model_is_gone(path, tmp_path):
    fresh, hit = ts.compile(path), ts.compile(path)
    path.unlink()
    shutil.rmtree(tmp_path / "cache")
    assert (hit.inputs, hit.outputs, hit.source()) == (fresh.inputs, fresh.outputs, fresh.source())
    hit.threads = 1
    hit.save(tmp_path / "model.tsm")
    for module in (
        ts.load(tmp_path / "model.tsm"), pickle.loads(pickle.dumps(hit)), ts.compile(hit.graph()),
    ):  # fmt: skip
        assert_close(module(IDS), classify(IDS))


def test_a_hit_still_specialises_at_the_call(tmp_path):
    m = Model()
    total = m.Add(m.input("x", [2]), np.float32([1, 2]))
    m.input("w0", [2])
    onnx.save(m.finish(total), tmp_path / "optional.onnx")
    ts.compile(tmp_path / "optional.onnx")
    hit, x = ts.compile(tmp_path / "optional.onnx"), np.float32([10, 20])
    assert is_hit(hit)
    for module in (hit, pickle.loads(pickle.dumps(hit))):
        assert module(x).tolist() == [11, 22]
        assert module(x, w0=x).tolist() == [20, 40]


def test_graphs_and_kernels_are_cached_by_their_constants_too():
    x, first, second = normal(3, 200)
    assert [is_hit(ts.compile(adding(array))) for array in (first, second)] == [False, False]
    for array in (first, second):
        module = ts.compile(adding(array.copy()))
        assert is_hit(module)
        assert_close(module(x), x + array)
    assert [is_hit(ts.compile(matmul(4, size, 4))) for size in (4, 5, 4)] == [False, False, True]


def test_each_option_that_decides_the_code_is_in_the_key(path):
    options = [
        {},
        {"shapes": {"ids": (3,)}},
        {"constants": {"ids": IDS}},
        {"constants": {"ids": IDS[::-1]}},
        {"target": ts.Target(features="-sse4.2")},
        {"target": "interpreter"},
    ]
    for expected in (False, True):
        assert [is_hit(ts.compile(path, **each)) for each in options] == [expected] * len(options)


def test_new_weights_under_the_same_name_size_and_time_are_noticed(path):
    ts.compile(path)
    status = path.stat()
    onnx.save(classifier(-SECOND), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_close(ts.compile(path)(IDS), classify(IDS, -SECOND))


@pytest.mark.parametrize("in_attribute", [False, True])
def test_external_data_is_in_the_key(tmp_path, in_attribute):
    m, x, weights = Model(), normal(300), normal(300, seed=1)
    added = m.Constant(value=onnx.numpy_helper.from_array(weights)) if in_attribute else weights
    model, path = m.finish(m.Add(m.input("x", [300]), added)), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", convert_attribute=True)
    assert [is_hit(ts.compile(path)) for _ in range(2)] == [False, True]
    (tmp_path / "data").write_bytes((-weights).tobytes())
    assert_close(ts.compile(path)(x), x - weights)
    (tmp_path / "data").unlink()
    with pytest.raises(ts.FormatError, match="missing"):
        ts.compile(path)


def test_a_change_to_the_compilers_source_is_a_miss(path, tmp_path):
    copy = shutil.copytree(Path(ts.__file__).parent, tmp_path / "source" / "tensmith")
    environment = {**os.environ, "PYTHONPATH": str(copy.parent)}
    ts.compile(path)
    assert python(CLIENT, path, env=environment).strip() == "False"
    with (copy / "ordering.py").open("a") as file:
        file.write("\n")
    assert python(CLIENT, path, env=environment).strip() == "True"


def test_source_that_changed_after_it_was_imported_keys_nothing(monkeypatch):
    monkeypatch.setattr(keys, "_IMPORTED_AT", -1.0)
    assert keys._compiler.__wrapped__() is None


def test_a_users_own_code_never_meets_a_stale_entry(path):
    x = normal(200)
    for factor in (2.0, 3.0):

        class Scale(TensorOp):
            name, operand_count, times = "user.scale", 1, factor

            def infer(self, operand):
                return operand

            def compute(self, index, operand):
                return operand[index] * self.times

        dialect = type("User", (ir.Dialect,), {"name": "user", "operations": (Scale,)})
        assert_close(ts.compile(adding(x, Scale), dialects=[dialect])(x), 2 * x * factor)

        def scaled(b, node, factor=factor):
            return b.apply(operators.MUL, node[0], b.constant(np.array(factor, "f")))

        m = Model()
        onnx.save(m.finish(m.Relu(m.input("x", [200]))), path)
        assert_close(ts.compile(path, translators={"Relu": scaled})(x), x * factor)

        X, k = ts.placeholder((3,)), ts.reduce_axis(3)
        total = ts.reducer(lambda a, b, factor=factor: a * factor + b, 0.0)
        module = ts.compile([X, ts.compute((), lambda X=X, k=k, total=total: total(X[k], axis=k))])
        assert module(np.ones(3, "f")) == factor**2 + factor + 1


def test_a_users_pattern_never_meets_a_stale_entry():
    x = normal(200)
    assert_close(ts.compile(adding(x))(x), x + x)

    @ir.pattern(ops.Elementwise)
    def multiply_instead(op, b):
        return b.apply(operators.MUL, *op.operands) if op.operator is operators.ADD else None

    assert_close(ts.compile(adding(x), patterns=[multiply_instead])(x), x * x)


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:]]
)
def test_a_damaged_entry_is_replaced(path, folder, damage):
    ts.compile(path)
    for file in list(folder.iterdir()):
        whole = file.read_bytes()
        file.write_bytes(damage(whole))
        assert_close(ts.compile(path)(IDS), classify(IDS))
        assert file.read_bytes() == whole


def test_processes_that_race_leave_one_whole_entry(path, folder):
    # Each waits until all are ready.
    program = f"import onnx, tensmith; print(flush=True); input()\n{CLIENT}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", program, path], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        os.write(racer.stdin.fileno(), b"\n")
    for racer in racers:
        racer.communicate()
        assert racer.returncode == 0
    # The module, the file's own key, and the support library.
    assert len(list(folder.iterdir())) == 3
    assert is_hit(ts.compile(path))


@pytest.mark.parametrize("outcome", ["killed", "disk is full"])
def test_a_write_that_stops_halfway_does_no_harm(path, folder, outcome):
    program = f"""
import resource, signal, onnx, tensmith.frontends.onnx
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if outcome == "killed" else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)){CLIENT}"""
    status = subprocess.run([sys.executable, "-B", "-c", program, path]).returncode
    leftovers = [file for file in folder.iterdir() if file.suffix == ".partial"]
    assert (status, len(leftovers)) == ((-signal.SIGXFSZ, 1) if outcome == "killed" else (0, 0))
    assert [is_hit(ts.compile(path)) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("place", ["/proc/self/cache", "model.onnx/cache"])
def test_a_folder_that_cannot_be_made_costs_only_time(path, monkeypatch, place):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(path.parent / place))
    assert_close(ts.compile(path)(IDS), classify(IDS))


def test_a_read_only_cache_still_serves_what_it_has(path, monkeypatch):
    ts.compile(path)

    def refuse(*args, **kwargs):
        raise OSError(30, "Read-only file system")

    # Permissions would not stop root.
    for name in ("utime", "open", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    assert is_hit(ts.compile(path))
    assert_close(ts.compile(path, shapes={"ids": (3,)})(IDS), classify(IDS))


def test_the_least_recently_used_go_first_and_the_size_is_bounded(folder, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_MB", "3")
    a, b, c = map(adding, normal(3, 300_000))
    hits = []
    for graph in (a, b, a, c, a, b):
        hits.append(is_hit(ts.compile(graph)))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 3 << 20
    assert hits == [False, False, True, False, True, False]
    too_large = adding(normal(1 << 20))
    assert [is_hit(ts.compile(graph)) for graph in (too_large, too_large, b)] == [0, 0, 1]


def test_only_the_user_can_reach_it(path, folder):
    ts.compile(path)
    assert {file.stat().st_mode & 0o77 for file in (folder, *folder.iterdir())} == {0}
    for exposed in (folder, folder.parent):
        exposed.chmod(0o777)
        with pytest.warns(UserWarning, match="other users"):
            assert not is_hit(ts.compile(path))
        exposed.chmod(0o700)


def test_it_is_in_the_users_cache_folder_and_can_be_switched_off(path, tmp_path, monkeypatch):
    monkeypatch.delenv("TENSMITH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TENSMITH_CACHE_MB", "0")
    ts.compile(path)
    assert not (tmp_path / "home").exists()
    monkeypatch.setenv("TENSMITH_CACHE_MB", "lots")
    with pytest.raises(ts.ArgumentError, match="TENSMITH_CACHE_MB"):
        ts.compile(path)
    monkeypatch.delenv("TENSMITH_CACHE_MB")
    ts.compile(path)
    assert list((tmp_path / "home" / "tensmith" / "modules").iterdir())


def test_it_removes_no_file_that_it_did_not_write(path, folder, monkeypatch):
    folder.mkdir(0o700, parents=True)
    (folder / "package").mkdir()
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setenv("TENSMITH_CACHE_MB", "1")
    assert [is_hit(ts.compile(path)) for _ in range(2)] == [False, True]
    assert (folder / "notes.txt").read_text() == "mine"


def test_small_hits_hold_no_files_open(path):
    ts.compile(path)
    before = len(os.listdir("/proc/self/fd"))
    hits = [ts.compile(path) for _ in range(5)]
    assert len(os.listdir("/proc/self/fd")) <= before
    assert all(map(is_hit, hits))
    assert_close(hits[0](IDS), classify(IDS))


def test_a_user_with_no_home_does_without(path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", "~nobody-of-this-name/cache")
    assert_close(ts.compile(path)(IDS), classify(IDS))


def test_a_hit_in_c_saves_the_same_file_as_a_miss(path, tmp_path):
    need("cc")
    for name in ("miss", "hit"):
        ts.compile(path, target="c").save(tmp_path / name)
    assert (tmp_path / "hit").read_bytes() == (tmp_path / "miss").read_bytes()
    assert_close(ts.compile(ts.load(tmp_path / "hit").graph())(IDS), classify(IDS))
