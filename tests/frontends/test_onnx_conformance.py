"""ONNX's own cases for each operator that we translate: the right answer, or a refusal."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import tensmith as ts
from tensmith.frontends.onnx.node import TRANSLATORS

# The inputs that decide a shape, and so must be known when compiling.
FIRST_STATIC_INPUT = {
    "ConstantOfShape": 0, "Expand": 1, "Pow": 1, "Range": 0, "ReduceMax": 1, "ReduceMean": 1,
    "ReduceMin": 1, "ReduceProd": 1, "ReduceSum": 1, "Reshape": 1, "Slice": 1, "Split": 1,
    "Squeeze": 1, "Unsqueeze": 1,
}  # fmt: skip


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, wanted = ([as_array(value) for value in values] for values in case.data_sets[0])
    first = FIRST_STATIC_INPUT.get(model.graph.node[0].op_type, len(inputs))
    for declared, value in list(zip(model.graph.input, inputs, strict=True))[first:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, declared.name))
    results = ts.compile(model)(*inputs[:first])
    for got, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
        np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name, strict=True)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]


def test_each_operator_passes_its_cases_or_refuses_them(cases):
    passed = Counter()
    for case in cases:
        operator = case.model.graph.node[0].op_type
        if operator in TRANSLATORS:
            try:
                run(case)
            except ts.UnsupportedError:
                continue
            except Exception as error:
                error.add_note(case.name)
                raise
            passed[operator] += 1
    assert set(passed) == set(TRANSLATORS)
