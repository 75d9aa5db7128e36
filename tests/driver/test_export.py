import ctypes
import os
import pickle
import re

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.compilers import FILES, STRICT, call_from_c, need, run
from support.graphs import assert_equal, build_graph
from support.kernels import matmul
from support.shipping import SECOND, classifier, classify, pick, picking
from tensmith import abi

IDS = np.arange(700) % 50
SANITIZED = f"{STRICT} -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
WAYS = {
    "object": (f"cc {STRICT}", ".o"),
    "library": (f"cc {STRICT}", ".so"),
    "gcc": (f"gcc {SANITIZED} -fopenmp -march=native", ".c"),
    "clang": (f"clang {SANITIZED}", ".c"),
    "tcc": ("tcc -std=c11 -Wall -Werror", ".c"),
}


@pytest.fixture(scope="module")
def module():
    return ts.compile(classifier())


def symbols(path, option):
    need("nm")
    return {line.split()[-1].split("@")[0] for line in run(f"nm {option}", path).splitlines()}


@pytest.mark.parametrize(("compiler", "suffix"), WAYS.values(), ids=WAYS)
def test_a_c_program_gets_the_models_answers(module, tmp_path, compiler, suffix):
    assert_close(call_from_c(module, [IDS], tmp_path, compiler, suffix), classify(IDS))


@pytest.mark.parametrize(
    ("compiler", "suffix"), [(f"gcc {SANITIZED}", ".o"), WAYS["gcc"], WAYS["tcc"]]
)
def test_sizes_from_data_leak_nothing_whether_or_not_the_call_fails(tmp_path, compiler, suffix):
    module, x = ts.compile(picking()), normal(90)
    good, bad = (
        call_from_c(module, [x, np.array(place)], tmp_path, compiler, suffix) for place in (2, 90)
    )
    assert_equal(good, pick(x, 2))
    assert bad.startswith("an index is outside")


def test_weights_that_no_export_wrote_are_kept(module, tmp_path):
    (tmp_path / "net.weights").write_bytes(b"a model's external data")
    with pytest.raises(ts.ArgumentError, match=r"net\.weights exists"):
        module.export(tmp_path / "net.c")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"a model's external data"]


@pytest.mark.parametrize("name", ["net.weights", "net.h"])
def test_only_an_earlier_exports_own_files_are_replaced(module, tmp_path, name):
    ts.compile(picking()).export(tmp_path / "net.c")
    module.export(tmp_path / "net.c")
    (tmp_path / name).write_bytes(b"the user's own")
    with pytest.raises(ts.ArgumentError, match=f"{name} exists"):
        module.export(tmp_path / "net.c")
    assert (tmp_path / name).read_bytes() == b"the user's own"


def test_a_module_that_was_pickled_or_is_in_c_exports_the_same_files(module, tmp_path):
    others = [pickle.loads(pickle.dumps(module)), ts.compile(classifier(), target="c")]
    files = []
    for each in (module, *others):
        each.export(tmp_path / "m.c")
        each.export(tmp_path / "m.o")
        files.append({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert sorted(files[0]) == ["m.c", "m.h", "m.o", "m.weights"]
    assert files[0] == files[1] == files[2]


TWO_MODELS = """
#include "first.h"
#include "second.h"

#define SHOW(model) { \\
  model##_context context = {0}; \\
  const int64_t id = 3; \\
  float scores[9]; \\
  context.weights = contents(#model ".weights", context.weights_bytes = model##_WEIGHTS_BYTES); \\
  context.arena = malloc(context.arena_bytes = model##_arena_bytes(1, 1)); \\
  if (model##_run(&context, 1, &id, scores)) return 1; \\
  for (int i = 0; i < 9; i++) printf("%.9g ", scores[i]); \\
}
int main(void) { SHOW(first) SHOW(second) }
"""


@pytest.mark.parametrize("suffix", [".o", ".c"])
def test_two_models_link_into_one_program(module, tmp_path, suffix):
    need("cc")
    module.export(tmp_path / f"first{suffix}")
    ts.compile(classifier(-SECOND)).export(tmp_path / f"second{suffix}")
    (tmp_path / "main.c").write_text(FILES + TWO_MODELS)
    run(f"cc {STRICT} main.c first{suffix} second{suffix} -lm -pthread -o main", cwd=tmp_path)
    scores = np.array(run("./main", cwd=tmp_path).split(), "f").reshape(2, 9)
    assert_close(scores, np.concatenate([classify([3]), classify([3], -SECOND)]))


def test_a_library_shows_only_its_prefix_and_needs_only_the_c_library(module, tmp_path):
    need("cc", "readelf")
    module.export(tmp_path / "libnet.so", prefix="Net")
    own = {f"Net_{name}" for name in ("run", "arena_bytes", "error_text", "free")}
    assert symbols(tmp_path / "libnet.so", "-D --defined-only") == own
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf -d", tmp_path / "libnet.so"))
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libpthread"}


def test_the_serial_c_form_allocates_only_if_a_size_depends_on_data(module, tmp_path):
    need("cc")
    harmless = {"memcpy", "memset", "memmove", "fmaf", "free", "__stack_chk_fail"}
    for each, wanted in ((module, set()), (ts.compile(picking()), {"aligned_alloc"})):
        each.export(tmp_path / "m.c")
        run("cc -c -O1 m.c", cwd=tmp_path)
        assert symbols(tmp_path / "m.o", "-u") - harmless == wanted


@pytest.fixture(scope="module", params=[".so", ".c"])
def library(request, module, tmp_path_factory):
    """Either back end's typed functions, and a context for up to 700 rows on two threads."""
    need("cc")
    folder = tmp_path_factory.mktemp("library")
    module.export(folder / f"m{request.param}")
    if request.param == ".c":
        run("cc -shared -fPIC m.c -o m.so -lm", cwd=folder)
    loaded = ctypes.CDLL(str(folder / "m.so"))
    loaded.m_error_text.restype, loaded.m_arena_bytes.restype = ctypes.c_char_p, ctypes.c_size_t
    loaded.m_arena_bytes.argtypes = [ctypes.c_int64] * 2
    loaded.m_run.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p]
    weights, size = np.fromfile(folder / "m.weights", np.uint8), loaded.m_arena_bytes(700, 2)

    def call(ids, batch=None, **changes):
        # The arena need not be aligned, and what lies past its end must stay as it is.
        arena, scores = np.full(size + 65, 7, np.uint8), np.empty((len(ids), 9), "f")
        context = abi.Context(weights.ctypes.data, weights.size, arena.ctypes.data + 1, size, 2)
        for name, value in changes.items():
            setattr(context, name, value)
        arguments = (batch or len(ids), ids.ctypes.data, scores.ctypes.data)
        status = loaded.m_run(ctypes.byref(context), *arguments)
        assert (arena[0], *arena[-64:]) == (7,) * 65
        return loaded.m_error_text(status).decode(), scores, context

    return loaded, call


def test_misuse_is_a_status_with_a_text(library):
    loaded, call = library
    assert call(IDS, batch=-1)[0] == "a size is negative"
    assert "weights_bytes" in call(IDS, weights_bytes=5)[0]
    assert "arena is too small" in call(IDS, arena_bytes=loaded.m_arena_bytes(700, 2) - 1)[0]
    text, _, context = call(np.array([1, 77]))
    assert re.match("an index is outside .*'w0'", text)
    assert (context.bad_index, context.extent) == (77, 50)
    assert loaded.m_error_text(-1) == loaded.m_error_text(999) == b"unknown status"
    for threads in (2, 0, -5):
        text, scores, _ = call(IDS, threads=threads)
        assert text == "success"
        assert_close(scores, classify(IDS))


def test_a_library_works_in_the_child_of_a_fork(library):
    _, call = library
    want = call(IDS)[1]
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(call(IDS)[1], want))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("suffix", [".o", ".c"])
def test_several_functions_share_one_file_of_weights(tmp_path, suffix):
    def scaled(name, factors):
        X, W = ts.placeholder((2,), "int32"), ts.constant(np.int32(factors))
        size = ts.external("abs", "int32", ["int32"])
        Y = ts.compute((2,), lambda i: size(X[i]) * W[i])
        return ts.lower(ts.Schedule([Y]), [X, Y], name=name)

    need("cc")
    ts.build(scaled("b", [1, 2]), scaled("a", [3, 4]), entry="b").export(tmp_path / f"m{suffix}")
    calls = "".join(f'm_{x}(&c, x, y); printf("%d %d ", y[0], y[1]);' for x in ("a", "b", "run"))
    program = f"""#include "m.h"{FILES}int main(void) {{
      m_context c = {{contents("m.weights", m_WEIGHTS_BYTES), m_WEIGHTS_BYTES, 0, 0, 1, 0, 0}};
      int32_t x[] = {{-10, 100}}, y[2]; {calls} }}"""
    (tmp_path / "main.c").write_text(program + "\n")
    run(f"cc {STRICT} main.c m{suffix} -lm -pthread -o main", cwd=tmp_path)
    assert run("./main", cwd=tmp_path) == "30 400 10 200 10 200 "


def test_what_cannot_be_exported_is_refused_before_any_file_is_written(
    module, tmp_path, monkeypatch
):
    with pytest.raises(ts.ArgumentError, match=r"\.so, \.o, \.obj, \.c; got 'm\.dll'"):
        module.export(tmp_path / "m.dll")
    for prefix in ("a-b", "9a", "", "ts", "tensmith_x", "a\n", 5):
        with pytest.raises(ts.ArgumentError, match="prefix"):
            module.export(tmp_path / "m.o", prefix=prefix)
    with pytest.raises(ts.UnsupportedError, match="interpreter"):
        ts.compile(matmul(2, 2, 2), target="interpreter").export(tmp_path / "m.o")
    callback = ts.external(ctypes.CFUNCTYPE(ctypes.c_float)(lambda: 1.0), "float32", [])
    with pytest.raises(ts.UnsupportedError, match="C function"):
        ts.compile([ts.compute((1,), lambda i: callback())]).export(tmp_path / "m.c")
    counter = build_graph(lambda b, x: [x, b.apply("add", x, 1)], x=([2], "int32"))
    with pytest.raises(ts.UnsupportedError, match="with state"):
        ts.compile(counter, state={"x": "y1"}).export(tmp_path / "m.c")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(ts.UnsupportedError, match=r"linking a \.so .* needs a C compiler"):
        module.export(tmp_path / "m.so")
    assert list(tmp_path.iterdir()) == []
    module.export(tmp_path / "m.o")
