"""The division moves past a product only where each row's largest weight is 1."""

import numpy as np
import onnx.parser

import tensmith as ts
from support import assert_close, normal

BELOW_ONE_PEAK = """
<ir_version: 8, opset_import: ["" : 13]>
average (float[4, 64] x, float[64, 8] v) => (float[4, 8] y) {
    last = Constant<value = int64[1] {1}>()
    peak = ReduceMax(x)
    below = Sub(x, peak)
    weights = Exp(below)
    total = ReduceSum(weights, last)
    shares = Div(weights, total)
    y = MatMul(shares, v)
}
"""


def test_a_row_far_below_the_peak_of_all_rows_keeps_its_weights():
    x, v = np.zeros((4, 64), "float32"), normal(64, 8)
    x[0] = -88
    module = ts.compile(onnx.parser.parse_model(BELOW_ONE_PEAK))
    assert_close(module(x, v), np.tile(v.mean(0), (4, 1)))


def test_a_divisor_that_is_not_the_total_stays_where_it_was():
    def mix(x, v, divisor):
        return np.exp(x - x.max(-1, keepdims=True)) / divisor @ v

    v = np.float32([[2] * 8, [-1] * 8] * 8)
    got = ts.jit(mix)(np.zeros((4, 16), np.float32), v, np.zeros((4, 1), np.float32))
    assert np.isnan(got).all()
