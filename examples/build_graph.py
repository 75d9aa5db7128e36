"""Builds a classifier's head with the graph builder, prints it, reads it back and runs it."""

import numpy as np

import tensmith as ts
from tensmith import ir
from tensmith.graph import GraphBuilder, TensorDialect, tensor_type
from tensmith.graph.decompose import norms, products

random = np.random.default_rng(0)
weights = random.standard_normal((4, 3), np.float32)
bias = random.standard_normal(3, np.float32)

b = GraphBuilder({"x": tensor_type(["batch", 2, 2], "float32")})
rows = b.reshape(b.inputs["x"], ["batch", 4])
scores = b.apply("add", products.matmul(b, rows, b.constant(weights)), b.constant(bias))
graph = b.finish("classify", {"probabilities": norms.softmax(b, scores, axes=[1])})

context = ir.Context(TensorDialect)
text = ir.to_text(graph, context)
print(text)

x = random.standard_normal((5, 2, 2), np.float32)
want = np.exp(x.reshape(5, 4) @ weights + bias)
want /= want.sum(axis=1, keepdims=True)
for source in (graph, ir.parse(text, context)):
    np.testing.assert_allclose(ts.compile(source)(x), want, atol=1e-6)
print("the graph and its text both match NumPy")
