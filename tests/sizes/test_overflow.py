"""Sizes whose product overflows are refused, and never wrap round to something small."""

import ctypes

import numpy as np
import pytest
from onnx import numpy_helper

import tensmith as ts
from support import normal
from support.compilers import CHECKING, C, built_with, need, run
from support.graphs import compile_graph
from support.models import Model
from support.packed import call_packed
from tensmith import abi
from tensmith.graph import control
from tensmith.graph.decompose import reductions
from tensmith.limits import MOST_ELEMENTS
from tensmith.te.reduction import SUM

N, M = ts.dim("n"), ts.dim("m")
NATIVE = pytest.mark.parametrize("target", ["cpu", C])


def sizes(*lengths):
    """Arrays that hold nothing, and give a size each."""
    return [np.empty((length, 0), np.uint8) for length in lengths]


def ints(*values):
    return np.array(values, np.int64)


def checked(module, target):
    """Any overflow in the C stops the process."""
    return built_with(CHECKING["gcc"], module) if target == "c" else module


def table(n, m, *, inside=False, copies=1):
    """The sum of a few elements of each of some stored tables of n by m."""
    given = [ts.placeholder((size, 0), "uint8", name) for size, name in [(n, "a"), (m, "b")]]
    tables = [
        ts.compute((2, n, m), lambda r, i, j, c=c: r + i + j + c, "huge") for c in range(copies)
    ]
    total = ts.compute((2,), lambda r: sum(x[r, 0, 0] + x[r, n - 1, m - 1] for x in tables))
    s = ts.Schedule([total])
    for x in tables if inside else ():
        s[x].compute_at(total, s[total].axes[0])
    s[total].parallel(s[total].axes[0])
    return [*given, total], s


def compiled_table(n=N, m=M, target="cpu", **options):
    tensors, s = table(n, m, **options)
    return checked(ts.compile(tensors, schedule=s, target=target), target)


@pytest.mark.parametrize("target", ["cpu", C, "interpreter"])
@pytest.mark.parametrize("inside", [False, True], ids=["arena", "scratch"])
def test_working_memory_that_would_wrap_is_refused(target, inside):
    module = compiled_table(target=target, inside=inside)
    for _ in range(3):
        # The first two come to 0 bytes, and to a few.
        for n, m in [(2**32, 2**32), (2**30, 2**31 + 1), (MOST_ELEMENTS, MOST_ELEMENTS)]:
            with pytest.raises(ts.SizeError, match=r"huge, of shape .* is too large"):
                module(*sizes(n, m))
        assert module(*sizes(3, 4)).tolist() == [5, 7]
    with pytest.raises(MemoryError):
        module(*sizes(2**22, 2**22))


@pytest.mark.parametrize("inside", [False, True], ids=["arena", "scratch"])
def test_buffers_that_wrap_only_together_are_refused(inside):
    module = compiled_table(inside=inside, copies=32)
    with pytest.raises(ts.SizeError):
        module(*sizes(2**27, 2**28))


def test_scratch_memory_is_counted_for_every_thread():
    module = compiled_table(inside=True)
    module.threads = abi.MAX_THREADS
    with pytest.raises(ts.SizeError):
        module(*sizes(2**26, 2**27))


def test_fixed_sizes_are_refused_when_compiling():
    with pytest.raises(ts.SizeError, match="x, of shape"):
        ts.placeholder((0, 2**40, 2**40), name="x")
    with pytest.raises(ts.SizeError, match="huge, of shape"):
        compiled_table(2**27, 2**28, copies=32)
    m = Model()
    model = m.finish(m.Relu(m.input("x", ["n", "m"])))
    with pytest.raises(ts.SizeError, match="too large"):
        ts.compile(model, shapes={"x": (2**32, 2**32)})
    k = [ts.reduce_axis(2**22) for _ in range(3)]
    with pytest.raises(ts.SizeError, match="overflow"):
        ts.compile([ts.compute((), lambda: ts.sum(1, k))])


def test_a_padded_layout_counts_with_its_padding():
    X = ts.placeholder((N, 0), "uint8")
    padded = ts.compute((N, 1), lambda i, j: i, "padded")
    last = ts.compute((), lambda: padded[N - 1, 0])
    s = ts.Schedule([last])
    s[padded].align_storage(2**30)
    module = ts.compile([X, last], schedule=s)
    with pytest.raises(ts.SizeError, match="padded"):
        module(*sizes(2**31))


@NATIVE
def test_an_output_that_would_wrap_is_refused(target):
    given = [ts.placeholder((size, 0), "uint8") for size in (N, M)]
    outer = ts.compute((N, M), lambda i, j: (i + j).astype("uint8"), "outer")
    module = checked(ts.compile([*given, outer], target=target), target)
    for _ in range(3):
        assert module(*sizes(1, 2)).tolist() == [[0, 1]]
    for n, m in [(2**32, 2**32), (2**29, 2**30)]:
        with pytest.raises(ts.SizeError, match="outer, of shape"):
            module(*sizes(n, m))
    with pytest.raises(MemoryError):
        module(*sizes(2**25, 2**25))
    out, address = np.zeros(2, np.uint8), module.address("kernel")
    for n, m in [(2**32, 2**32), (2**63 - 1, 2**63 - 1), (2**63 - 1, 0), (-1, -2)]:
        assert call_packed(address, (out, (n, 0)), (out, (m, 0)), (out, (n, m)))
    assert not out.any()


@NATIVE
@pytest.mark.parametrize(
    ("element", "small", "large"),
    [
        (lambda X, k: X[ts.minimum((k + N - 4) * (k + N - 4), 3)], 12, 2**32),
        (lambda X, k: X[k] + (N * N * N > 100), 10, 2**21),
        (lambda X, k: (k + N) * 2654435761 % 1000, 2006, 2**32),
        (lambda X, k: (k + 2**16) // (N * N * N * N + 1), 24, 2**16),
    ],
)
def test_an_index_is_exact_or_refused(target, element, small, large):
    size, X, k = ts.placeholder((N, 0), "uint8"), ts.constant(np.arange(4)), ts.reduce_axis(4)
    total = ts.compute((), lambda: ts.sum(element(X, k), k))
    module = checked(ts.compile([size, total], target=target), target)
    assert module(*sizes(10)) == small
    with pytest.raises(ts.SizeError, match=f"overflow 64 bits .*n = {large}"):
        module(*sizes(large))


def test_loops_that_are_merged_cannot_wrap_to_no_steps():
    X, k = ts.placeholder((N, 0), "uint8"), [ts.reduce_axis(N) for _ in range(4)]
    module = ts.compile([X, ts.compute((), lambda: ts.sum(1, k))])
    assert module(*sizes(3)) == 81
    with pytest.raises(ts.SizeError):
        module(*sizes(2**16))


def test_sizes_that_a_machine_could_hold_are_not_refused():
    """Its stages nest, with loose bounds on their blocks."""
    m = Model()
    model = m.finish(m.GridSample(m.input("x", ["n", 3, 9, 9]), m.input("grid", ["n", 5, 6, 2])))
    module = ts.compile(model, shapes={"x": (2**33, 3, 9, 9)})
    assert module.outputs[0].shape == (2**33, 3, 5, 6)


@pytest.mark.parametrize("suffix", [".o", ".c"])
def test_exported_code_refuses_them(tmp_path, suffix):
    need("gcc")
    compiled_table(inside=True).export(tmp_path / f"m{suffix}")
    run(f"{CHECKING['gcc']} -shared -fPIC m{suffix} -o m.so -lm -pthread", cwd=tmp_path)
    library, out = ctypes.CDLL(str(tmp_path / "m.so")), np.zeros(2, np.int64)
    library.m_arena_bytes.restype, library.m_error_text.restype = ctypes.c_size_t, ctypes.c_char_p

    def outcome(*given):
        numbers = list(map(ctypes.c_int64, given))
        arena = np.empty(library.m_arena_bytes(*numbers, ctypes.c_int64(2)), np.uint8)
        context = abi.Context(None, 0, arena.ctypes.data, arena.size, 2)
        status = library.m_run(ctypes.byref(context), *numbers, None, None, out.ctypes)
        return arena.size, library.m_error_text(status).decode()

    for given in [(2**32, 2**32), (2**30, 2**31 + 1), (2**63 - 1, 2**63 - 1), (1, 2**61)]:
        size, text = outcome(*given)
        assert size == 0
        assert "too large" in text
    assert outcome(3, 4)[1] == "success"
    assert out.tolist() == [5, 7]


ONE = numpy_helper.from_array(np.ones(1, np.float32))
FROM_DATA = {
    "Expand": lambda m, x, n: m.Expand(m.ReduceSum(x), n),
    "ConstantOfShape": lambda m, x, n: m.ConstantOfShape(n, value=ONE),
    "Reshape": lambda m, x, n: m.Reshape(m.Slice(x, [0], [0]), n, allowzero=1),
    "Tile": lambda m, x, n: m.Tile(x, n),
    "Pad": lambda m, x, n: m.Pad(x, m.Concat(n, n, axis=0)),
    "Pad edge": lambda m, x, n: m.Pad(x, m.Concat(n, n, axis=0), mode="edge"),
    "Resize": lambda m, x, n: m.Resize(x, "", "", n, mode="linear"),
    "Resize by scales": lambda m, x, n: m.Resize(x, "", m.Cast(n, to=1)),
    "Range": lambda m, x, n: m.Mul(
        *(m.Unsqueeze(m.Range(0, m.Gather(n, axis), 1), [1 - axis]) for axis in (0, 1))
    ),
    "OneHot": lambda m, x, n: m.OneHot(m.Range(0, m.Gather(n, 0), 1), m.Gather(n, 1), [0, 1]),
    "TopK": lambda m, x, n: m.TopK(m.Tile(x, n), m.Slice(n, [1], [2]), outputs=2)[0],
}


@pytest.mark.parametrize("name", FROM_DATA)
@pytest.mark.parametrize("is_summed", [False, True], ids=["output", "summed"])
def test_sizes_from_data_are_refused(name, is_summed):
    m = Model()
    y = FROM_DATA[name](m, m.input("x", [2, 2]), m.input("n", [2], "int64"))
    module, x = ts.compile(m.finish(m.ReduceSum(y) if is_summed else y)), normal(2, 2)
    usual = ints(0, 3) if name == "Reshape" else ints(2, 3)
    results = [module(x, usual) for _ in range(3)]
    for n in [(2**32, 2**32), (2**62, 4), (2**63 - 1, 2**63 - 1), (1, 2**61)]:
        with pytest.raises(ts.ArgumentError if name == "Reshape" else ts.SizeError):
            module(x, ints(*n))
    if not is_summed and name != "Reshape":
        with pytest.raises(MemoryError):
            module(x, ints(2**23, 2**23))
    np.testing.assert_array_equal(module(x, usual), results[0])


def test_integers_too_large_for_a_size_are_never_taken_for_smaller_ones():
    m = Model()
    start, limit = (m.input(name, [], "int64") for name in ("start", "limit"))
    for step in (2, -(2**62)):
        module = ts.compile(m.finish(m.Range(start, limit, step)))
        for ends in [(2**62, 2**62 + 5), (2**63 - 1, -(2**63)), (5, 5), (-(2**63), -(2**63) + 1)]:
            assert module(*ends).tolist() == list(range(*ends, step))

    m = Model()
    padded = ts.compile(m.finish(m.Pad(m.input("x", [2]), m.input("pads", [2], "int64"))))
    with pytest.raises(ts.SizeError):
        padded(normal(2), ints(2**62, 3 - 2**62))

    m = Model()
    shape = ts.compile(m.finish(m.Shape(m.ConstantOfShape(m.input("n", [1], "int64")))))
    assert shape(ints(2**50)) == 2**50
    with pytest.raises(ts.SizeError):
        shape(ints(2**62))


def test_an_empty_result_is_refused_if_numpy_could_not_describe_it():
    m = Model()
    shape = m.Concat(m.input("n", [2], "int64"), [0], axis=0)
    module = ts.compile(m.finish(m.ConstantOfShape(shape)))
    for _ in range(3):
        assert module(ints(2**20, 2**20)).shape == (2**20, 2**20, 0)
    with pytest.raises(ts.SizeError):
        module(ints(2**40, 2**40))


def test_state_that_would_start_too_large_is_refused():
    m = Model()
    outer = m.MatMul(m.input("a", ["n", 0]), m.input("b", [0, "m"]))
    total = m.Add(m.input("kept", ["n", "m"]), outer)
    module = ts.compile(m.finish(m.ReduceSum(total), total), state={"kept": total})
    with pytest.raises(ts.SizeError, match="kept, of shape"):
        module(np.empty((2**40, 0), np.float32), np.empty((0, 2**40), np.float32))


def test_a_loop_may_have_the_largest_limit():
    def build(b, go):
        def body(step):
            return b.apply("lt", step, 2), [], [step]

        return control.loop(b, 2**63 - 1, go, [], body)

    assert compile_graph(build, go=([], "bool"))(True).tolist() == [0, 1, 2]


@NATIVE
def test_a_branch_checks_its_sizes_only_if_it_is_taken(target):
    def build(b, x, is_taken):
        def large():
            (n, _) = x.type.shape
            cube = b.broadcast(b.iota(n), [n, n, n, n])
            return [b.reshape(reductions.reduce(b, SUM, cube, range(4)), ())]

        return control.branch(b, is_taken, large, lambda: [b.constant(np.int64(-1))])

    module = compile_graph(build, target, x=(["n", 0], "uint8"), is_taken=([], "bool"))
    assert module(*sizes(3), True) == 81
    assert module(*sizes(2**16), False) == -1
    with pytest.raises(ts.SizeError):
        module(*sizes(2**16), True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.zeros((n, n), x.dtype),
        lambda x, n: np.tile(x, (n, n)),
        lambda x, n: np.broadcast_to(x[0], (n, n)).sum(),
        lambda x, n: np.cumsum(np.ones((n, n)) * x[0])[-1],
    ],
)
def test_jit_refuses_them(function):
    def of_size(x, size):
        return function(x, len(size))

    compiled, x = ts.jit(of_size), normal(2)
    for n in (2, 3, 3, 3):
        np.testing.assert_allclose(compiled(x, *sizes(n)), function(x, n), 1e-6)
    with pytest.raises(ts.SizeError):
        compiled(x, *sizes(2**32))


def test_fused_loops_of_uneven_length_are_not_taken_for_vast_ones():
    n = ts.dim("n")
    X = ts.placeholder((n, n))
    Y = ts.compute((n, n), lambda i, j: X[j, i] + (i + 2 * j))
    s = ts.Schedule([Y])
    io, jo, ii, ji = s[Y].tile(*s[Y].axes, 16, 16)
    (ioo, ioi), (joo, joi) = (s[Y].split(axis, 4, tail="shorten") for axis in (io, jo))
    s[Y].reorder(joo, ioo, joi, ioi, ii, ji)
    s[Y].fuse(joi, ioi)
    x, (i, j) = np.arange(4900, dtype="f").reshape(70, 70), np.indices((70, 70))
    np.testing.assert_array_equal(ts.compile([X, Y], schedule=s)(x), x.T + i + 2 * j)
