"""The C back end against the LLVM one, whose own tests hold it to NumPy."""

import ctypes
import itertools
import os
import re

import numpy as np
import pytest

import tensmith as ts
from fuzz.expressions import DTYPES, awkward_values, is_float
from support import assert_close, normal
from support.compilers import CHECKING, built_with, need, run
from support.kernels import matmul
from support.models import Model
from support.shipping import classifier, classify, python
from tensmith.dtypes import as_dtype
from tensmith.graph.syntax import takes
from tensmith.loops import build, instructions, operators
from tensmith.loops.math import functions
from tensmith.te.value import Value

ENTRY = "__tensmith_main__"
AWKWARD_NAMES = ["int", "a-b", "a_b", "*/", "输入", "", "9", "NAN", "frame", "ts_fail", 'x"\\\n??/']


def operators_in(*modules):
    found = (x for module in modules for x in vars(module).values())
    return [x for x in found if isinstance(x, operators.Operator)]


def operand_count(operator):
    return next(count for count in (1, 2, 3) if takes(operator, count))


def everything(dtype, chosen, lanes):
    """A function that applies each operator, and each cast, to arrays of this type."""
    inputs = [ts.placeholder((ts.dim("n"),), dtype) for _ in range(3)]

    def element(i):
        args = [tensor[i].expr for tensor in inputs]
        results = [Value(build.apply(op, *args[: operand_count(op)])) for op in chosen]
        return (*results, *(inputs[0][i].astype(other) for other in DTYPES))

    outputs = ts.compute((ts.dim("n"),), element)
    s = ts.Schedule(outputs)
    for stage in s.stages.values() if lanes > 1 else ():
        stage.vectorize(*stage.axes, lanes)
    return ts.lower(s, [*inputs, *outputs], name=f"{dtype}_{lanes}")


def assert_same_as_llvm(compiler, cases):
    """Each case is a type, operators and a number of lanes."""
    need(compiler)
    lowered = [everything(*case) for case in cases]
    ours, theirs = built_with(compiler, ts.build(*lowered, target="c")), ts.build(*lowered)
    for function, (dtype, chosen, _) in zip(lowered, cases, strict=True):
        arrays = [awkward_values(np.random.default_rng(n), dtype, 999) for n in range(3)]
        results = (module[function.name](*arrays) for module in (ours, theirs))
        for what, got, want in zip([*chosen, *DTYPES], *results, strict=True):
            if is_float(want.dtype):
                got, want = (np.where(x != x, np.nan, x.astype("d")).view("q") for x in (got, want))
            np.testing.assert_array_equal(got, want, f"{function.name}: {what}", strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("compiler", "lanes"), [("gcc", 4), ("clang", 3), ("gcc", 1)])
def test_each_operator_and_cast_gives_the_same_bits_on_every_type(compiler, lanes):
    basic = [op for op in operators_in(operators) if op.name not in ("exp", "erf", "tanh")]
    cases = [(x, [op for op in basic if as_dtype(x).kind in op.kinds], lanes) for x in DTYPES]
    assert_same_as_llvm(CHECKING[compiler], cases)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("lanes", [1, 4])
def test_math_functions_and_instructions_give_the_same_bits(lanes):
    math = [operators.EXP, operators.ERF, operators.TANH, *operators_in(functions)]
    special = [op for op in operators_in(instructions) if "int" in op.kinds]
    cases = [(np.dtype("float32"), math, lanes), (np.dtype("int32"), special, lanes)]
    assert_same_as_llvm(CHECKING["gcc"], cases)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constants_keep_every_bit_whatever_numpys_print_options(dtype):
    need("cc")
    limits, X = np.finfo(dtype), ts.placeholder((1,), dtype)
    values = [1 + limits.eps, -limits.max, limits.smallest_subnormal, limits.dtype.type(2**24 - 1)]
    products = ts.compute((1,), lambda i: tuple(X[i] * value for value in values))
    with np.printoptions(legacy="1.13"):
        module = ts.compile([X, *products], target="c")
    assert [x[0] for x in module(np.ones(1, dtype))] == values


def test_a_product_is_not_fused_even_where_the_compiler_would_like_to():
    need("gcc")
    X = ts.placeholder((64,))
    outputs = ts.compute((64,), lambda i: (X[i] * X[i], X[i] * X[i] - 1))
    x = 1 + normal(64) / 4096
    module = built_with("gcc -ffp-contract=fast", ts.compile([X, *outputs], target="c"))
    np.testing.assert_array_equal(module(x)[1], x * x - 1)


@pytest.mark.parametrize("compiler", CHECKING.values(), ids=CHECKING)
def test_a_model_gives_llvms_answers_and_errors(compiler):
    need(compiler)
    module = built_with(compiler, ts.compile(classifier(), target="c", threads=2))
    for batch in (0, 1, 7, 3000):
        ids = np.arange(batch) % 50
        assert_close(module(ids), classify(ids))
    np.testing.assert_array_equal(module(ids), ts.compile(classifier())(ids))
    with pytest.raises(ts.BoundsError, match=r"index -51 is outside .*'w0'.* size 50"):
        module(np.concatenate([ids, [-51], ids]))
    with pytest.raises(ts.ArgumentError, match="expected dtype int64"):
        module(normal(3))


def test_parallel_loops_use_openmp_and_survive_a_fork():
    need("gcc")
    program = """
import os, numpy as np, tensmith as ts
X, who = ts.placeholder((1 << 16,), "uint64"), ts.external("pthread_self", "uint64", [])
Y = ts.compute(X.shape, lambda i: X[i] + who())
s = ts.Schedule([Y]); s[Y].parallel(*s[Y].axes)
module, x = ts.compile([X, Y], schedule=s, target="c", threads=3), np.zeros(1 << 16, "uint64")
print(len(set(module(x))), "libgomp" in open("/proc/self/maps").read(), flush=True)
print(len(set(module(x))), flush=True) if os.fork() == 0 else os.wait()
"""
    assert python(program, env={**os.environ, "CC": "gcc"}, timeout=100).split() == [
        "3",
        "True",
        "1",
    ]


def test_a_callback_is_called_only_for_the_lanes_that_are_picked():
    need("cc")
    seen = []
    callback = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8)(lambda x: seen.append(x) or -x)
    X, negate = ts.placeholder((8,), "int8"), ts.external(callback, "int8", ["int8"])
    Y = ts.compute((8,), lambda i: ts.where(X[i] > 4, negate(X[i]), X[i]))
    s = ts.Schedule([Y])
    s[Y].vectorize(*s[Y].axes)
    module = ts.compile([X, Y], schedule=s, target="c")
    assert module(np.arange(8, dtype="int8")).tolist() == [0, 1, 2, 3, 4, -5, -6, -7]
    assert seen == [5, 6, 7]


def adding(name, amount=1):
    X = ts.placeholder((4,))
    Y = ts.compute((4,), lambda i: X[i] + amount)
    return ts.lower(ts.Schedule([Y]), [X, Y], name=name)


@pytest.mark.parametrize("target", ["c", "cpu"])
def test_functions_are_sorted_by_name_and_the_entry_comes_last(target):
    names = ["op_1", "op_10", "op_2"]
    sources = set()
    for order in itertools.permutations(names):
        module = ts.build(*map(adding, order), target=target, entry="op_1")
        assert module.function_names == [*names, ENTRY]
        sources.add(module.source())
    (source,) = sources
    found = re.findall(rf"(op_\d+|{ENTRY})", source[: source.index(ENTRY) + len(ENTRY)])
    assert list(dict.fromkeys(found)) == [*names, ENTRY]
    assert source.count(ENTRY) == 1
    assert not re.search("op_10|op_2", source[source.index(ENTRY) :])
    assert ts.build(adding("z"), target=target).function_names == ["z", ENTRY]
    without = ts.build(adding("b"), adding("a"), target=target)
    assert (without.function_names, ENTRY in without.source()) == (["a", "b"], False)


def test_only_calling_needs_a_compiler(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.delenv("CC", raising=False)
        module = ts.compile(classifier(), target="c")
        assert ENTRY in module.source()
        module.save(tmp_path / "source.tsm")
        with pytest.raises(ts.UnsupportedError, match="needs a C compiler"):
            module(np.array([1]))
    need("cc")
    assert_close(ts.load(tmp_path / "source.tsm")(np.array([1])), classify([1]))
    module.save(tmp_path / "built.tsm")
    monkeypatch.setenv("PATH", "")
    assert_close(ts.load(tmp_path / "built.tsm")(np.array([1])), classify([1]))


def test_a_compiler_that_fails_is_quoted(monkeypatch):
    need("gcc")
    monkeypatch.setenv("CC", "gcc --no-such-flag")
    with pytest.raises(ts.UnsupportedError, match=r"(?s)failed:.*no-such-flag"):
        ts.compile(matmul(2, 2, 2), target="c")(normal(2, 2), normal(2, 2))


def test_the_same_input_gives_the_same_bytes_in_every_process(tmp_path):
    (tmp_path / "model.onnx").write_bytes(classifier().SerializeToString())
    program = (
        "import sys, tensmith as ts; print(ts.compile(sys.argv[1], target='c').source(), end='')"
    )
    for seed in "12":
        other = python(program, tmp_path / "model.onnx", env={**os.environ, "PYTHONHASHSEED": seed})
        assert other == ts.compile(classifier(), target="c").source()


def test_names_never_become_code(tmp_path):
    need("gcc", "g++")
    m, names = Model(), list(filter(None, AWKWARD_NAMES))
    total = m.Sum(*(m.input(name, [names[3], names[-1]]) for name in names))
    model = m.finish(m.Gather(total, m.input("main", [], "int64")))
    model.graph.node[-1].name = "*/ #error \\"
    module, x = built_with(CHECKING["gcc"], ts.compile(model, target="c")), normal(2, 3)
    assert_close(module(**dict.fromkeys(names, x), main=1), x[1] * len(names))
    assert module.source().isascii()

    functions = [adding(name, n) for n, name in enumerate([*AWKWARD_NAMES, "run", "free"])]
    several = built_with(CHECKING["gcc"], ts.build(*functions, target="c", entry="int"))
    assert [several[x.name](np.zeros(4, "f"))[0] for x in functions] == list(range(len(functions)))
    for each in (module, several):
        each.export(tmp_path / "3 输入.o")
        run("g++ -Wall -Werror -fsyntax-only -x c++", tmp_path / "3 输入.h")
