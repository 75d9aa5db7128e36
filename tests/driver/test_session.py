"""The same code, run with ONNX Runtime's names and with ours."""

import subprocess
import sys

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import tensmith as ts
from support import normal

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20], producer_name: "tests", doc_string: "two outputs",
     model_version: 3, metadata_props: ["labels" : "a, b"]>
    pair (float[batch, 3] x, int64[?] out, float[3] scale = {1, 2, 3})
        => (float[batch, 3] y, double[?] z, bool[] w) {
        y = Mul(x, scale)
        z = Cast<to = 11>(out)
        w = Less(x, y)
    }""")
FEED = {"x": normal(2, 3), "out": np.arange(4)}


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def ordinary(ort, source):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in ort.get_available_providers() if name.startswith("CPU")]
    session = ort.InferenceSession(source, sess_options=options, providers=providers)
    meta = session.get_modelmeta()
    yield ort.get_device(), session.get_providers(), session.get_provider_options()
    yield session.get_session_options().intra_op_num_threads
    yield meta.producer_name, meta.graph_name, meta.description, meta.version, meta.domain
    yield meta.custom_metadata_map
    yield described(session.get_inputs()), described(session.get_overridable_initializers())
    yield described(session.get_outputs())
    yield session.run(None, FEED)
    yield session.run([], FEED)
    yield session.run(["z", "y"], FEED, ort.RunOptions())
    yield session.run(["y"], {"x": [[1, 2, 3]], "out": [5], "scale": np.float32([2, 2, 2])})


def bound(ort, source):
    session = ort.InferenceSession(source)
    values = {name: ort.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in FEED.items()}
    for value in session.run_with_ort_values(["y", "z"], values):
        yield value.numpy(), value.shape(), value.data_type(), value.device_name()
    binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
    binding.bind_cpu_input("out", FEED["out"])
    binding.bind_input("x", "cpu", 0, np.float32, [2, 3], values["x"].data_ptr())
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        yield binding.copy_outputs_to_cpu(), y.copy()
        values["x"].update_inplace(y)


def pinned(ort, source):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(source, options)
    yield described(session.get_inputs()), session.run(None, FEED)


@pytest.mark.parametrize("program", [ordinary, bound, pinned])
@pytest.mark.parametrize("form", [bytes, str, None])
def test_a_program_sees_no_difference(tmp_path, program, form):
    path = tmp_path / "m.onnx"
    onnx.save(MODEL, path)
    source = {bytes: path.read_bytes(), str: str(path), None: path}[form]
    for got, want in zip(program(ts, source), program(onnxruntime, source), strict=True):
        assert repr(got) == repr(want)


def test_the_options_reach_the_module():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    assert ts.InferenceSession(MODEL, options).module.threads == 1


def test_what_cannot_be_honoured_is_warned_of():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        ts.InferenceSession(
            MODEL, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )
    with pytest.warns(UserWarning, match="enable_profiling"):
        ts.InferenceSession(MODEL, ts.SessionOptions(enable_profiling=True))


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (["v"], FEED, "'v' is not among the outputs"),
        (None, {**FEED, "v": 1}, "'v' is not among the inputs"),
        (None, {"x": FEED["x"]}, "missing out"),
        (None, {**FEED, "x": np.zeros((2, 3))}, "x: expected dtype float32"),
        (None, {**FEED, "x": normal(2, 4)}, "x: expected shape"),
    ],
)
def test_bad_calls(names, feed, cause):
    with pytest.raises(ts.ArgumentError, match=cause):
        ts.InferenceSession(MODEL).run(names, feed)


def test_importing_tensmith_does_not_load_onnx():
    code = "import sys, tensmith; tensmith.SessionOptions(); sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_bare_provider_and_lists_that_are_no_tensors(recwarn):
    session = ts.InferenceSession(MODEL, providers="CPUExecutionProvider")
    assert not recwarn
    with pytest.warns(UserWarning, match="^CUDAExecutionProvider is not"):
        session.set_providers("CUDAExecutionProvider")
    for bad in ({"x": [[1, 2, 3], [4]]}, {"x": [["a", 2, 3]]}, {"out": [2**70]}, {"out": [None]}):
        with pytest.raises(ts.ArgumentError, match=f"^{next(iter(bad))}: the list is no tensor"):
            session.run(None, FEED | bad)
