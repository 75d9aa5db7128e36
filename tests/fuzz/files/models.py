"""A changed ONNX model is compiled and called, and its results are compared with the oracles'."""

import re
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from fuzz.files import seeds
from fuzz.files.changes import CHANGES, Unsuited, damaged, messages
from fuzz.files.comparing import agree, compile_and_call
from support.nodes import runtime
from tensmith.driver import sources
from tensmith.frontends.onnx import skimming

onnxruntime.set_default_logger_severity(4)


def changed(random, folder):
    """What to compile; its file; and the inputs of the model that it was made from."""
    model, feeds = seeds.pick(random)
    count, data = random.choice([0, 1, 1, 1, 1, 1, 1, 2, 2, 3]), None
    for _ in range(count):
        while True:
            (change,) = random.choices(list(CHANGES), CHANGES.values())
            try:
                data = change(random, model) or data
                break
            except Unsuited:
                continue
    content, path = model.SerializeToString(), folder / "model.onnx"
    path.write_bytes(content if count else damaged(random, content))
    (folder / "data").write_bytes(data or b"")
    source = random.choice([path, content, model]) if count and not data else path
    return source, path, feeds


class Optional(OpRun):
    """The evaluator's own makes a list of the value, and nothing takes it out again."""

    def _run(self, x=None, type=None):
        return (x,)


def evaluate(model, feeds):
    return ReferenceEvaluator(model, new_ops=[Optional]).run(None, feeds)


def in_float32(run, dtypes, model, feeds):
    """ONNX Runtime lacks many kernels for other floats, and the evaluator rounds halves often."""
    own = next(x.dtype for x in feeds.values() if x.dtype.name.endswith(("float16", "float64")))
    for each in (*model.graph.input, *model.graph.output):
        if each.type.tensor_type.elem_type == onnx.helper.np_dtype_to_tensor_dtype(own):
            each.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    results = run(model, {k: x.astype("f") if x.dtype == own else x for k, x in feeds.items()})
    pairs = zip(results, dtypes, strict=True)
    return [x.astype(own) if x.dtype == "f" and dtype == own else x for x, dtype in pairs]


def oracles(path, feeds, dtypes):
    """What each one that takes the model gives."""
    plain = {"ONNX Runtime": runtime, "the evaluator": evaluate}
    narrow = {
        f"{name}, in float32": partial(in_float32, run, dtypes) for name, run in plain.items()
    }
    for name, run in {**plain, **narrow}.items():
        try:
            wanted = run(onnx.load(path), feeds)
        except Exception:
            continue
        yield name, wanted


def rounds_what_no_integer_is(operators, path, feeds, dtypes):
    """Runtimes differ on which integer a NaN or an infinity becomes. A scale of 0 makes those."""
    if operators == ["Cast"] and dtypes[0].kind == "u":
        # Nor does the standard say what a negative float becomes.
        return any(x.dtype.kind not in "biu" and (x <= -1).any() for x in feeds.values())
    graph = onnx.load(path).graph
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    scales = [arrays.get(x.input[1], 1) for x in graph.node if x.op_type == "QuantizeLinear"]
    is_finite = all(np.isfinite(x).all() for x in arrays.values()) and all(map(np.all, scales))
    return not is_finite and any(re.search("QLinear|^Quantize|Roi", name) for name in operators)


def trial(random, folder, enter):
    given = changed(random, folder)
    with ExitStack() as patches:
        if random.random() < 0.3:
            # The file is read as a large one is.
            patches.enter_context(mock.patch.object(sources, "_MOST_KEPT_BYTES", 0))
            patches.enter_context(mock.patch.object(skimming, "_LEAST_SKIPPED_BYTES", 0))
        return judge(*given, enter)


def judge(source, path, feeds, enter):
    if isinstance(outcome := compile_and_call(source, feeds, enter), str):
        return outcome
    feeds, results = outcome
    parts = messages(onnx.load(path, load_external_data=False))
    operators = [x.op_type for x in parts if isinstance(x, onnx.NodeProto)]
    if any(name.startswith(("Random", "Bernoulli", "Multinomial")) for name in operators):
        return "a result that is random"
    enter("asking the oracles", "a result, and an oracle died")
    others, dtypes = [], [x.dtype for x in (results if isinstance(results, tuple) else [results])]
    for name, wanted in oracles(path, feeds, dtypes):
        # ONNX Runtime truncates interpolated integers. The evaluator rounds them, as Tensmith does.
        if agree(results, wanted, is_rounded=operators in (["Resize"], ["Upsample"])):
            return f"the result of {name}"
        others.append(name)
    if others and rounds_what_no_integer_is(operators, path, feeds, dtypes):
        return "a result that rounds a float which no integer is near"
    assert not others, f"{operators} differs from {others}"
    return "a result, where no oracle takes the model"
