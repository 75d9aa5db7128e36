"""A changed ONNX model is compiled and called, and its results are compared with the oracles'."""

from contextlib import ExitStack
from unittest import mock

import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from fuzz.files import seeds
from fuzz.files.changes import CHANGES, Unsuited, damaged, messages
from fuzz.files.comparing import agree, compile_and_call
from support.models import reference_session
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


def evaluate(path, feeds):
    return ReferenceEvaluator(onnx.load(path), new_ops=[Optional]).run(None, feeds)


def evaluate_halves(path, feeds):
    """The evaluator rounds each of an operator's steps to 16 bits, and Tensmith only the last."""
    half = next(x.dtype for x in feeds.values() if "float16" in x.dtype.name)
    wide = {name: x.astype("f") if x.dtype == half else x for name, x in feeds.items()}
    return [x.astype(half) if x.dtype == "f" else x for x in evaluate(path, wide)]


def oracles(path, feeds):
    """What each one that takes the model gives."""
    for name, run in {
        "ONNX Runtime": lambda: reference_session(str(path)).run(None, feeds),
        "the evaluator": lambda: evaluate(path, feeds),
        "the evaluator, in float32": lambda: evaluate_halves(path, feeds),
    }.items():
        try:
            wanted = run()
        except Exception:
            continue
        yield name, wanted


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
    operators = [
        x.op_type
        for x in messages(onnx.load(path, load_external_data=False))
        if isinstance(x, onnx.NodeProto)
    ]
    if any(name.startswith(("Random", "Bernoulli", "Multinomial")) for name in operators):
        return "a result that is random"
    enter("asking the oracles", "a result, and an oracle died")
    others = []
    for name, wanted in oracles(path, feeds):
        if agree(results, wanted):
            return f"the result of {name}"
        others.append(name)
    assert not others, f"{operators} differs from {others}"
    return "a result, where no oracle takes the model"
