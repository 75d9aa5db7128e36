"""Each engine prepares a workload, and returns the call to time. It imports only its library."""

import sys
import tempfile
from functools import partial


def _compiled(workload, threads, path, **options):
    import tensmith as ts

    options.setdefault("target", ts.Target(features=workload.features))
    return ts.compile(path, threads=threads, **options)


def _call(module, workload):
    return partial(module, *(workload.inputs[spec.name] for spec in module.inputs))


def tensmith(workload, threads, **options):
    return _call(_compiled(workload, threads, workload.model, **options), workload)


def pinned(workload, threads):
    shapes = {name: array.shape for name, array in workload.inputs.items()}
    return tensmith(workload, threads, shapes=shapes)


def symbolic(workload, threads):
    return _call(_compiled(workload, threads, workload.symbolic_model), workload)


def loaded(workload, threads):
    import tensmith as ts

    with tempfile.TemporaryDirectory() as folder:
        _compiled(workload, threads, workload.model).save(f"{folder}/saved.tsm")
        return _call(ts.load(f"{folder}/saved.tsm", threads=threads), workload)


def c(workload, threads):
    return tensmith(workload, threads, target="c")


def tensors(workload, threads):
    """A matrix product, as a tensor expression."""
    import tensmith as ts

    a, b = workload.inputs.values()
    A = ts.placeholder(a.shape, a.dtype, name="A")
    B = ts.placeholder(b.shape, b.dtype, name="B")
    k = ts.reduce_axis(len(b), name="k")
    # Left to itself, a sum of integers would widen to 64 bits.
    total = partial(ts.sum, axis=k, dtype=a.dtype if a.dtype.kind == "i" else None)
    C = ts.compute((len(a), b.shape[1]), lambda i, j: total(A[i, k] * B[k, j]), name="C")
    return partial(_compiled(workload, threads, [A, B, C]), a, b)


def onnxruntime_session(model, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options)


def onnxruntime(workload, threads):
    session = onnxruntime_session(workload.model, threads)
    return lambda: session.run(None, workload.inputs)[0]


def openvino(workload, threads, precision="f32"):
    # Without this package OpenVINO sends no usage reports.
    sys.modules["openvino_telemetry"] = None
    import openvino

    # Left to itself it would compute in bfloat16 where it can.
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(workload.model, "CPU", settings).create_infer_request()
    return lambda: request.infer(workload.inputs, share_inputs=True, share_outputs=True)[0]
