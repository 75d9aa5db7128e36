"""Adds an operator to Tensmith from outside, and compiles an ONNX model that uses it."""

import shutil

import numpy as np
import onnx.parser

import tensmith as ts
from tensmith import ir
from tensmith.graph import Fusion, TensorOp


class Swish(TensorOp):
    name = "demo.swish"
    fusion = Fusion.POINTWISE
    operand_count = 1
    beta = ir.Attribute[float]()

    def infer(self, x):
        self.expect(x.dtype.is_float, "the operand must be floating-point")
        return x

    def compute(self, index, x):
        return x[index] / (1 + ts.exp(-self.beta * x[index]))


@ir.pattern(Swish)
def flat_swish_is_half(swish, b):
    return b.apply("mul", swish.operands[0], 0.5) if swish.beta == 0 else None


class Demo(ir.Dialect):
    name = "demo"
    operations = (Swish,)
    patterns = (flat_swish_is_half,)


def translate_swish(b, node):
    return b.emit(Swish, node[0], beta=node.attributes.get("beta", 1.0))


MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
    layer (float[n, 64] x, float[64, 32] w) => (float[n, 32] y) {
        product = MatMul(x, w)
        gated = com.example.Swish<beta = 1.5>(product)
        halved = com.example.Swish<beta = 0.0>(gated)
        y = Tanh(halved)
    }""")
EXTENSION = {"dialects": [Demo], "translators": {"com.example.Swish": translate_swish}}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(8, 64), (64, 32)])
    want = np.tanh(x @ w / (1 + np.exp(-1.5 * (x @ w))) / 2)
    for target in ["cpu", *["c"] * bool(shutil.which("cc")), "interpreter"]:
        module = ts.compile(MODEL, target=target, **EXTENSION)
        np.testing.assert_allclose(module(x, w), want, atol=1e-5)
        print(f"{target}: matches NumPy")
    # The one kernel is named after all that was fused into it.
    print(module.source())
