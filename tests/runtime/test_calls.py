import gc

import numpy as np
import pytest

import tensmith as ts
from support import assert_close, normal
from support.kernels import matmul
from support.packed import call_packed
from tensmith import abi

A, B = normal(12, 12), normal(12, 12, seed=1)


@pytest.fixture(scope="module", params=["cpu", "interpreter"])
def product(request):
    return ts.compile(matmul(ts.dim("n"), 12, 12), target=request.param)


def unaligned(array):
    result = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    result[...] = array
    return result


def read_only(array):
    return np.broadcast_to(array, array.shape)


class Exported:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


LAYOUTS = [
    np.asfortranarray,
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.astype(">f4"),
    unaligned,
]


@pytest.mark.parametrize("layout", [*LAYOUTS, read_only, Exported])
def test_inputs_in_any_layout(product, layout):
    assert_close(product(layout(A), layout(B)), A @ B)


@pytest.mark.parametrize("layout", [np.copy, *LAYOUTS])
def test_out_in_any_layout(product, layout):
    out = layout(np.zeros_like(A))
    assert product(A, B, out=out) is out
    assert_close(out, A @ B)


def test_out_through_dlpack_and_over_an_input(product):
    a = A.copy()
    product(a, B, out=Exported(a))
    assert_close(a, A @ B)


def test_inputs_by_name_and_results_that_stay_the_callers(product):
    first = product(B=B, A=A)
    product(B, B=A)
    assert_close(first, A @ B)
    assert product.inputs[0] == abi.TensorSpec("A", ("n", 12), np.dtype("float32"))


@pytest.mark.parametrize(
    ("args", "named", "cause"),
    [
        ((A,), {}, "missing B"),
        ((A, B, B), {}, r"takes 2 inputs \(A, B\), got 3"),
        ((A, B), {"x": A}, "'x' is not one of them"),
        ((A, B), {"A": A}, "'A' was given twice"),
        ((A.astype("float64"), B), {}, "A: expected dtype float32, got float64"),
        ((A[0], B), {}, r"A: expected shape \(n, 12\), got \(12,\)"),
        ((A, B[:5]), {}, r"B: expected shape \(12, 12\), got \(5, 12\)"),
        ((A.tolist(), B), {}, "A: expected a float32 array, got list"),
        ((A, B), {"out": A[:5].copy()}, r"out for C: expected shape \(12, 12\)"),
        ((A, B), {"out": read_only(A)}, "read-only"),
        ((A, B), {"out": (A, A)}, "1 outputs, got 2"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_the_module_usable(product, args, named, cause):
    with pytest.raises(ts.ArgumentError, match=cause):
        product(*args, **named)
    assert_close(product(A, B), A @ B)


def test_sizes_that_disagree_between_arguments():
    module = ts.compile(matmul(2, ts.dim("depth"), 2))
    with pytest.raises(
        ts.ArgumentError, match=r"\(depth, 2\), got \(4, 2\); .* of A \(depth = 3\)"
    ):
        module(normal(2, 3), normal(4, 2))


def test_a_size_is_solved_from_a_shape_and_outputs_may_come_first():
    n = ts.dim("n")
    X = ts.placeholder((2 * n + 1,))
    odd = ts.compute((n,), lambda i: X[2 * i + 1])
    module = ts.compile([odd, X, ts.compute((n + 1,), lambda i: X[2 * i])])
    assert [part.tolist() for part in module(np.arange(5, dtype="f"))] == [[1, 3], [0, 2, 4]]
    with pytest.raises(ts.ArgumentError, match="expected shape"):
        module(normal(4))


def test_a_function_outlives_its_module():
    function = ts.compile(matmul(12, 12, 12))["kernel"]
    gc.collect()
    assert_close(function(A, B), A @ B)


def test_working_memory_that_cannot_be_had_is_a_memory_error():
    n = ts.dim("n")
    X, i, j = ts.placeholder((n, 0)), ts.reduce_axis(n), ts.reduce_axis(n)
    huge = ts.compute((n, n), lambda i, j: i + j)
    total = ts.compute((), lambda: ts.sum(huge[i, j], (i, j)))
    module = ts.compile([X, total], schedule=ts.Schedule([total]))
    with pytest.raises(MemoryError):
        module(np.empty((2**28, 0), np.float32))
    assert module(np.empty((3, 0), np.float32)) == 18


def test_the_c_interface_checks_its_own_arguments():
    module = ts.compile(matmul(ts.dim("n"), 12, 12))
    address, out = module.address("kernel"), np.zeros_like(A)
    for wrong in [(A, B), (A, B[:5], out), (A[:5], B, out), (A, B.view("i"), out), (A[0], B, out)]:
        assert call_packed(address, *wrong) != 0
    assert not out.any()
    assert call_packed(address, A, B, out) == 0
    assert_close(out, A @ B)


def test_several_functions_are_sorted_and_the_entry_comes_last():
    tensors = matmul(12, 12, 12)
    functions = [ts.lower(ts.Schedule(tensors[2]), tensors, name=name) for name in "bZa"]
    module = ts.build(*functions, entry="b")
    assert module.function_names == ["Z", "a", "b", "__tensmith_main__"]
    assert_close(module["Z"](A, B), A @ B)
    with pytest.raises(ts.ArgumentError, match="no entry"):
        ts.build(*functions)(A, B)
