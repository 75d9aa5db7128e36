"""Compiles a small transformer encoder, checks it against NumPy, and times both.

Run it with `python -m tensmith.demo`. The weights are random, so nothing is downloaded.
"""

from __future__ import annotations

import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray

import tensmith as ts

LAYERS, WIDTH, HEADS, LENGTH = 4, 256, 8, 128
HEAD = WIDTH // HEADS
TOLERANCES = {"float32": 1e-4, "fast": 1e-4, "bfloat16": 1e-2, "int8": 5e-2}

Array = NDArray[np.float32]
Layer = dict[str, Array]

_LAYER = f"""
<domain: "demo", opset_import: ["" : 20]>
Layer (x, query, key, value, merge, up, down) => (y) {{
    heads = Constant <value_ints = [0, 0, {HEADS}, {HEAD}]> ()
    joined = Constant <value_ints = [0, 0, {WIDTH}]> ()
    scale = Constant <value_float = {HEAD**-0.5}> ()
    one = Constant <value_floats = [1.0]> ()
    q0 = MatMul (x, query)  q1 = Reshape (q0, heads)  q = Transpose <perm = [0, 2, 1, 3]> (q1)
    k0 = MatMul (x, key)    k1 = Reshape (k0, heads)  k = Transpose <perm = [0, 2, 3, 1]> (k1)
    v0 = MatMul (x, value)  v1 = Reshape (v0, heads)  v = Transpose <perm = [0, 2, 1, 3]> (v1)
    s0 = MatMul (q, k)      s1 = Mul (s0, scale)      s = Softmax (s1)
    a0 = MatMul (s, v)      a1 = Transpose <perm = [0, 2, 1, 3]> (a0)  a = Reshape (a1, joined)
    h0 = MatMul (a, merge)  h1 = Add (h0, x)          h = LayerNormalization (h1, one)
    f0 = MatMul (h, up)     f = Gelu <approximate = "tanh"> (f0)
    y0 = MatMul (f, down)   y1 = Add (y0, h)          y = LayerNormalization (y1, one)
}}"""


def random_layers() -> list[Layer]:
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(("query", "key", "value", "merge"), (WIDTH, WIDTH))
    shapes.update(up=(WIDTH, 4 * WIDTH), down=(4 * WIDTH, WIDTH))
    return [
        {name: random.standard_normal(s, np.float32) * s[0] ** -0.5 for name, s in shapes.items()}
        for _ in range(LAYERS)
    ]


def encoder_in_onnx(layers: list[Layer]) -> onnx.ModelProto:
    """Batch and length are left symbolic."""
    weights = [
        [onnx.numpy_helper.from_array(array, f"{name}{i}") for name, array in layer.items()]
        for i, layer in enumerate(layers)
    ]
    calls = "\n".join(
        f"x{i + 1} = demo.Layer (x{i}, {', '.join(weight.name for weight in layer)})"
        for i, layer in enumerate(weights)
    )
    tensor = f"float[batch, length, {WIDTH}]"
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20, "demo" : 1]>'
        f"encoder ({tensor} x0) => ({tensor} x{len(layers)}) {{ {calls} }} {_LAYER}"
    )
    model.graph.initializer.extend(weight for layer in weights for weight in layer)
    return onnx.inliner.inline_local_functions(model)


def encoder_in_numpy(layers: list[Layer], x: NDArray[Any]) -> NDArray[Any]:
    def heads(y: Any) -> Any:
        return y.reshape(*y.shape[:2], HEADS, HEAD).swapaxes(1, 2)

    def normalize(y: Any) -> Any:
        return (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)

    for w in layers:
        scores = heads(x @ w["query"]) @ heads(x @ w["key"]).mT * HEAD**-0.5
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        attended = scores / scores.sum(-1, keepdims=True) @ heads(x @ w["value"])
        x = normalize(attended.swapaxes(1, 2).reshape(x.shape) @ w["merge"] + x)
        f = x @ w["up"]
        f = 0.5 * f * (1 + np.tanh((2 / np.pi) ** 0.5 * (f + 0.044715 * f * f * f)))
        x = normalize(f @ w["down"] + x)
    return x


def _milliseconds(call: Callable[[], object]) -> float:
    # Lets the threads of whatever ran last go to sleep.
    time.sleep(0.3)
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=50))


def main(
    target: ts.Target | str = "cpu", precision: str = "float32", threads: int | None = None
) -> None:
    layers = random_layers()
    x = np.random.default_rng(1).standard_normal((1, LENGTH, WIDTH), np.float32)
    start = time.perf_counter()
    model = ts.compile(encoder_in_onnx(layers), target=target, precision=precision, threads=threads)
    print(f"Compiled {LAYERS} layers of width {WIDTH} in {time.perf_counter() - start:.1f} s.")

    expected = encoder_in_numpy(layers, x)
    error = np.linalg.norm(model(x) - expected) / np.linalg.norm(expected)
    print(f"Relative error against NumPy on {LENGTH} tokens: {error:.1e}")
    if not error <= TOLERANCES[precision]:
        sys.exit(f"That is more than {TOLERANCES[precision]}.")
    ours = _milliseconds(lambda: model(x))
    theirs = _milliseconds(lambda: encoder_in_numpy(layers, x))
    print(f"Tensmith {ours:6.2f} ms\nNumPy    {theirs:6.2f} ms, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
