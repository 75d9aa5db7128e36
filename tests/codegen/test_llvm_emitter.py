"""The LLVM emitter, piece by piece: constants, operators, memory, functions and scopes."""

import operator
from types import SimpleNamespace

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

import tensmith as ts
from support import normal
from support.packed import call_packed
from tensmith import abi
from tensmith.codegen.llvm.scopes import Scopes
from tensmith.codegen.llvm.text import register_type
from tensmith.codegen.llvm.values import Values
from tensmith.dtypes import INT32
from tensmith.loops.build import apply, const, load
from tensmith.loops.expr import Buffer, Dim
from tensmith.loops.operators import ADD
from tensmith.loops.polynomial import as_index
from tensmith.loops.stmt import Allocate, Call, Function, Store, block
from tensmith.te.value import as_value

bfloat16 = ml_dtypes.bfloat16
LLVM_TYPES = {
    "bool": "i1", "int32": "i32", "uint32": "i32", "int64": "i64", "float32": "float",
    "float16": "i16", "bfloat16": "i16",
}  # fmt: skip


def assert_emitted_as_constant(value, want):
    """No instruction comes out, and LLVM reads the operand as exactly `want`."""
    scopes = Scopes()
    operand, kind = (
        Values(scopes, SimpleNamespace(target=ts.Target())).of(value.expr),
        register_type(value.dtype),
    )
    assert scopes.top.lines == []
    assert value.dtype.numpy == want.dtype
    assert kind == LLVM_TYPES[want.dtype.name]
    parsed = llvm.parse_assembly(f"define {kind} @f() {{ ret {kind} {operand} }}")
    (returned,) = next(next(parsed.get_function("f").blocks).instructions).operands
    # The half types travel as their bits.
    number = want.view(np.uint16) if want.itemsize == 2 else want
    assert returned.get_constant_value() == number


@pytest.mark.parametrize(
    "number",
    [np.int32(10), np.uint32(5), np.int64(2**40), np.float32(2.5), np.float16(2.5), bfloat16(2.5)],
    ids=lambda number: number.dtype.name,
)
def test_a_constant_keeps_its_type(number):
    assert_emitted_as_constant(as_value(number), number)


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("kind", [np.int32, np.uint32, np.int64, np.float32, np.float16, bfloat16])
@pytest.mark.parametrize(("a", "b"), [(25, 7), (6, 6), (6, 4)])
def test_an_operator_on_constants_is_a_constant_of_the_right_type(kind, a, b):
    a, b = kind(a), kind(b)
    divide = operator.floordiv if a.dtype.kind in "iu" else operator.truediv
    pairs = [(op, op) for op in (*ARITHMETIC, divide, *COMPARISONS)]
    for ours, theirs in (*pairs, (ts.minimum, np.minimum), (ts.maximum, np.maximum)):
        assert_emitted_as_constant(ours(as_value(a), as_value(b)), theirs(a, b))


@pytest.mark.parametrize("kind", [np.float32, np.float16, bfloat16])
def test_float_constants_subtract_below_zero(kind):
    assert_emitted_as_constant(as_value(kind(2.5)) - kind(3.5), kind(-1))


@pytest.mark.parametrize("source", list(LLVM_TYPES)[1:])
@pytest.mark.parametrize("to", list(LLVM_TYPES)[1:])
def test_a_cast_of_a_constant_is_a_constant(source, to):
    five = np.dtype(source).type(5)
    assert_emitted_as_constant(as_value(five).astype(to), np.dtype(to).type(5))


def test_and_or_not_and_negation():
    yes, no = as_value(True), as_value(False)
    for value, want in ((yes & no, False), (yes | no, True), (~yes, False)):
        assert_emitted_as_constant(value, np.bool_(want))
    assert_emitted_as_constant(-as_value(np.float32(2.5)), np.float32(-2.5))
    X = ts.placeholder((4,), "int32")
    outputs = ts.compute(
        (4,), lambda i: ((X[i] > 0) & (X[i] < 2), (X[i] < 0) | (X[i] > 1), ~(X[i] > 0), -X[i])
    )
    x = np.arange(-1, 3, dtype=np.int32)
    wanted = [x == 1, (x == -1) | (x == 2), x <= 0, -x]
    for got, want in zip(ts.compile([X, *outputs])(x), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def at(*indices):
    return tuple(map(as_index, indices))


def test_allocate_store_load_and_call_use_row_major_addresses():
    given, result = Buffer("given", at(6), INT32), Buffer("result", at(), INT32)
    callee_body = Store(result, (), apply(ADD, load(given, at(4)), const(100, INT32)))
    callee = Function("callee", (given, result), frozenset([result]), callee_body)
    x, direct, called = Buffer("x", at(2, 3), INT32), *(Buffer(n, (), INT32) for n in "ab")
    steps = [Store(x, at(*index), const(-1, INT32)) for index in np.ndindex(2, 3)]
    steps += [Store(x, at(1, 1), const(5, INT32)), Store(direct, (), load(x, at(1, 1)))]
    body = Allocate(x, block([*steps, Call(callee, (x, called))]))
    module = ts.build(Function("f", (direct, called), frozenset([direct, called]), body))
    assert "alloca [64 x i8]" in module.source()
    # Element [1, 1] of a 2 by 3 array is the flat element 4.
    assert module() == (5, 105)


def test_working_memory_is_given_back_on_every_way_out():
    Index = ts.placeholder((1,), "int32")
    T = ts.compute((100_000,), lambda i: i)
    out = ts.compute((1,), lambda i: T[Index[i]])
    source = ts.compile([Index, out], schedule=ts.Schedule(out)).source()
    (body,) = (
        part for part in source.split("define ") if f"call void @{abi.ACQUIRE_ARENA}" in part
    )
    assert "call void @tensmith_fail" in body
    assert body.count("ret void") == 1
    assert f"call void @{abi.RELEASE_ARENA}" in body.split("\nexit:")[1]


def test_a_lowered_function_is_emitted_beside_the_runtime():
    a, b = (ts.placeholder((3, 2), name=name) for name in "ab")
    c = ts.compute((3, 2), lambda i, j: a[i, j] + b[i, j], name="c")
    module = ts.build(ts.lower(ts.Schedule(c), [a, b, c], name="add1"))
    parsed = llvm.parse_assembly(module.source())
    parsed.verify()
    is_declared = {function.name: function.is_declaration for function in parsed.functions}
    assert all(is_declared[name] for name in abi.MODULE_IMPORTS)
    assert any("add1" in name for name, declared in is_declared.items() if not declared)
    x, y = normal(3, 2), normal(3, 2, seed=1)
    np.testing.assert_array_equal(module["add1"](x, y), x + y)


def test_a_scope_counts_its_own_symbols_and_lookup_goes_outward():
    scopes, a, b = Scopes(), Dim("a"), Dim("b")
    assert (len(scopes.stack), len(scopes.current.symbols)) == (1, 0)
    with scopes.nested():
        scopes.define(a, "%a")
        assert len(scopes.current.symbols) == 1
        with scopes.nested():
            scopes.define(b, "%b")
            assert len(scopes.current.symbols) == 1
            assert (scopes.lookup(a), scopes.lookup(b)) == ("%a", "%b")
        assert scopes.lookup(a) == "%a"
        with pytest.raises(KeyError):
            scopes.lookup(b)


def aligned(array):
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, raw, -raw.ctypes.data % 64)
    copy[...] = array
    return copy


def test_eight_lanes_through_the_packed_interface():
    A, B = (ts.placeholder((1024,), name=name) for name in "AB")
    C = ts.compute((1024,), lambda i: A[i] + B[i], name="C")
    s = ts.Schedule([C])
    s[C].vectorize(s[C].axes[0], 8)
    module = ts.build(ts.lower(s, [A, B, C], name="fn"))
    for instruction in ("load", "fadd", "store"):
        assert f"{instruction} <8 x float>" in module.source()
    a, b, c = map(aligned, (normal(1024), normal(1024, seed=1), np.zeros(1024, np.float32)))
    assert call_packed(module.address("fn"), a, b, c[:-1]) == abi.STATUS_BAD_ARGUMENT
    assert call_packed(module.address("fn"), a, b) == abi.STATUS_BAD_ARGUMENT
    assert not c.any()
    assert call_packed(module.address("fn"), a, b, c) == 0
    np.testing.assert_array_equal(c, a + b)


def test_scalars_are_tagged_values_in_the_packed_interface():
    X, scale, shift = ts.placeholder((5,)), ts.scalar("float32"), ts.scalar("int8")
    Y = ts.compute((5,), lambda i: X[i] * scale + shift)
    module = ts.build(ts.lower(ts.Schedule(Y), [X, scale, shift, Y], name="f"))
    x, y = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    assert call_packed(module.address("f"), x, 0.5, -3, y) == 0
    np.testing.assert_array_equal(y, x * 0.5 - 3)
    assert call_packed(module.address("f"), x, 0.5, 3.0, y) == abi.STATUS_BAD_ARGUMENT
