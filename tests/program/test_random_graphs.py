"""Fusion, layouts and the memory plan, on graphs that nobody designed."""

import os

import numpy as np
import pytest

from support import normal
from support.models import Model, check_model


class RandomGraph:
    """Grows a graph of 4-d tensors, tracking their shapes. The batch size is left symbolic."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.m = Model()
        self.shape = tuple(int(size) for size in self.random.choice([1, 3, 7, 16, 20, 35], 3))
        self.values = [(self.m.input("x", ["n", *self.shape]), self.shape)]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape):
        return (self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("float32")

    def grow(self):
        x, shape = self.pick(self.values[-3:])
        steps = [
            self.unary, self.binary, self.convolve, self.project, self.normalize, self.transpose,
            self.reshape, self.concat, self.slice, self.pool, self.attend,
        ]  # fmt: skip
        self.values.append(self.pick(steps)(x, shape))

    def unary(self, x, shape):
        return getattr(self.m, self.pick(["Relu", "Tanh", "Sigmoid", "Gelu", "Neg"]))(x), shape

    def binary(self, x, shape):
        others = [y for y, other in self.values if other == shape]
        others += [self.weights(shape[0], 1, 1), self.m.ReduceMax(x, [self.pick([1, 2, 3])])]
        return getattr(self.m, self.pick(["Add", "Mul", "Max"]))(x, self.pick(others)), shape

    def convolve(self, x, shape):
        channels, height, width = shape
        size, stride, groups = self.pick([1, 3]), self.pick([1, 2]), self.pick([1, 1, channels])
        filters = self.pick([2, 16, 40]) if groups == 1 else channels
        weights = self.weights(filters, channels // groups, size, size)
        y = self.m.Conv(x, weights, pads=[size // 2] * 4, strides=[stride] * 2, group=groups)
        return y, (filters, -(-height // stride), -(-width // stride))

    def project(self, x, shape):
        width = self.pick([1, 5, 32, 50])
        return self.m.MatMul(x, self.weights(width, shape[2]).T), (*shape[:2], width)

    def normalize(self, x, shape):
        if self.pick([True, False]):
            return self.m.Softmax(x, axis=self.pick([1, 2, 3])), shape
        return self.m.LayerNormalization(x, 1 + self.weights(shape[2]), epsilon=1.0), shape

    def transpose(self, x, shape):
        order = self.random.permutation(3).tolist()
        y = self.m.Transpose(x, perm=[0, *(axis + 1 for axis in order)])
        return y, tuple(shape[axis] for axis in order)

    def reshape(self, x, shape):
        new = tuple(self.random.permutation(shape).tolist())
        return self.m.Reshape(x, [0, *new]), new

    def concat(self, x, shape):
        axis = int(np.argmin(shape))
        y = self.m.Concat(x, self.m.Abs(x), axis=axis + 1)
        return y, tuple(size * (1 + (number == axis)) for number, size in enumerate(shape))

    def slice(self, x, shape):
        step = self.pick([2, -1])
        y = self.m.Slice(x, [0 if step > 0 else -1], [step * 999], [3], [step])
        return y, (*shape[:2], -(-shape[2] // abs(step)))

    def pool(self, x, shape):
        operator = getattr(self.m, self.pick(["MaxPool", "AveragePool"]))
        return operator(x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def attend(self, x, shape):
        keys = self.m.Transpose(self.m.Tanh(x), perm=[0, 1, 3, 2])
        return self.m.MatMul(self.m.Softmax(self.m.MatMul(x, keys)), x), shape


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "40"))))
def test_a_random_graph_matches_onnx_runtime(seed):
    graph = RandomGraph(seed)
    for _ in range(10):
        graph.grow()
    model = graph.m.finish(*dict.fromkeys(name for name, _ in graph.values[-2:]))
    check_model(model, *({"x": normal(n, *graph.shape)} for n in (1, 3)), tolerance=1e-4)
