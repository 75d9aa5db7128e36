"""Writes small ONNX models, and compares Tensmith with ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tensmith as ts
from support import assert_close
from tensmith.runtime.module import as_tuple


class Model:
    """`model.Add(x, array)` adds a node and returns its output's name. Arrays become weights."""

    def __init__(self, opset=20):
        self.opset = opset
        self.inputs, self.nodes, self.weights = [], [], []

    def input(self, name, shape, dtype="float32"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, **attributes):
            names = [f"{op_type}{len(self.nodes)}_{number}" for number in range(outputs)]
            inputs = [self._name(operand) for operand in operands]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def finish(self, *outputs):
        results = [onnx.ValueInfoProto(name=self._name(output)) for output in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def check_model(model, *feeds, tolerance=1e-5, **options):
    """Compiles once, and checks each dict of inputs."""
    module, session = ts.compile(model, **options), reference_session(model)
    for feed in feeds:
        results = as_tuple(module(**feed))
        for got, want in zip(results, session.run(None, feed), strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, tolerance)
    return module
