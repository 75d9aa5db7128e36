"""The smallest graphs that show faults which random ones found."""

import numpy as np
import onnx.parser
import pytest
from ml_dtypes import bfloat16

import tensmith as ts
from support import normal
from support.guarded import guarded
from support.models import Model, check_model


def test_a_host_packs_what_its_guest_makes_inside_the_guests_loop():
    """Planned again for a block of rows, the first product lays those rows along its lanes."""
    m, shape = Model(), ["n", 2, 3, "rows", 24]
    picked = m.GatherElements(m.input("x", shape), m.input("places", shape, "int64"), axis=1)
    hidden = m.MatMul(picked, m.Transpose(m.input("w", [5, 24])))
    model = m.finish(m.Relu(hidden), m.MatMul(hidden, normal(5, 3)))
    xs = [normal(2, 2, 3, rows, 24) for rows in (1, 48, 150)]
    check_model(model, *({"x": x, "places": np.int64(x > 0), "w": normal(5, 24)} for x in xs))


def test_a_constant_is_read_at_the_place_that_a_search_finds():
    m, table = Model(), normal(12, 6)
    peaks = m.GatherElements(table, m.ArgMax(table, axis=1), axis=1)
    check_model(m.finish(m.Concat(peaks, peaks, axis=1)), {})


def test_such_a_read_cannot_be_packed():
    X, k = ts.placeholder((12, 6), name="X"), ts.reduce_axis(6)
    Y = ts.placeholder((12, 6), name="Y")
    Z = ts.compute((12,), lambda i: Y[i, ts.argmax(X[i, k], k)])
    with pytest.raises(ts.ScheduleError, match="depends on the stage's reduction"):
        ts.Schedule([Z])[Z].pack(Y)


def test_a_copy_of_half_a_masked_load_does_not_abort_llvm():
    m = Model()
    x = m.input("x", [15])
    sums = m.CumSum(m.Pad(x, [-1, 1]), np.int64(0))
    target = ts.Target(features="-avx512f" * ts.Target().is_x86)
    check_model(m.finish(m.Concat(sums, sums, axis=0)), {"x": normal(15)}, target=target)


def test_c_reads_no_more_than_the_one_half_that_is_left():
    m = Model(22)
    x, table = m.input("x", [1, 9], bfloat16), m.input("table", [1, 9], bfloat16)
    rows = m.Mod(m.Cast(x, to=onnx.TensorProto.INT64), np.int64(1))
    module = ts.compile(m.finish(m.Gather(table, rows)), target="c")
    x = np.arange(9).reshape(1, 9).astype(bfloat16)
    np.testing.assert_array_equal(module(guarded(x), guarded(x)), np.broadcast_to(x, (1, 9, 9)))


def test_rows_of_a_loop_whose_limit_is_data_join_what_is_made_of_them():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
    main (int64 limit, float[3] x, float[3, 2] w) => (float[?, 5] y) <bool go = {1}> {
        last, rows = Loop(limit, go, x) <body = step (int64 i, bool c, float[3] a)
                => (bool more, float[3] next, float[3] row) {
            more = Identity(c)
            next = Add(a, a)
            row = Neg(a)
        }>
        bent = Erf(rows)
        narrow = MatMul(bent, w)
        y = Concat<axis = 1>(rows, narrow)
    }""")
    check_model(model, *({"limit": np.array(n), "x": normal(3), "w": normal(3, 2)} for n in (1, 4)))
