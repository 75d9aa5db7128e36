"""Each engine prepares a workload, and returns the call to time. It imports only its library."""

import sys

import numpy as np


def tensmith(workload, threads):
    import tensmith as ts

    model = ts.compile(workload.model, threads=threads)
    return lambda: model(**workload.inputs)


def onnxruntime(workload, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(workload.model, options)
    return lambda: session.run(None, workload.inputs)[0]


def openvino(workload, threads):
    # Without this package OpenVINO sends no usage reports.
    sys.modules["openvino_telemetry"] = None
    import openvino

    # Left to itself it would compute in bfloat16 where it can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(workload.model, "CPU", settings).create_infer_request()
    return lambda: request.infer(workload.inputs, share_inputs=True, share_outputs=True)[0]


def tensmith_matmul(workload, threads):
    import tensmith as ts

    a, b = workload.inputs.values()
    n, (depth, columns) = ts.dim("n"), b.shape
    A = ts.placeholder((n, depth), "float32", name="A")
    B = ts.placeholder((depth, columns), "float32", name="B")
    k = ts.reduce_axis(depth, name="k")
    C = ts.compute((n, columns), lambda i, j: ts.sum(A[i, k] * B[k, j], axis=k), name="C")
    kernel = ts.compile([A, B, C], target=ts.Target(features=workload.features), threads=threads)
    return lambda: kernel(a, b)


def numpy_matmul(workload, threads):
    a, b = workload.inputs.values()
    return lambda: a @ b


def torch_matmul(workload, threads):
    import torch

    torch.set_num_threads(threads)
    a, b = map(torch.from_numpy, workload.inputs.values())
    return lambda: (a @ b).numpy()


def exact_matmul(workload, threads):
    a, b = (array.astype(np.float64) for array in workload.inputs.values())
    return lambda: a @ b
