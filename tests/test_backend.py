import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import tensmith as ts
from support import normal
from support.models import Model
from tensmith import backend


def test_onnxs_own_runner_drives_it():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        runner = onnx.backend.test.BackendTest(backend)
    runner.include(r"^test_(add_bcast|reduce_sum_keepdims_example|split_equal_parts_2d)_cpu$")
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) == 3


def test_inputs_and_outputs_go_by_number_or_by_name():
    m, x = Model(), normal(3)
    prepared = backend.prepare(m.finish(m.Neg(m.input("x", [3])), "x"), threads=1)
    for inputs in (x, [x], {"x": x}):
        results = prepared.run(inputs)
        np.testing.assert_array_equal([results[0], results["x"]], [-x, x])


def test_one_node_in_a_chosen_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), normal(2, 3, 4)
    (old,), (new,) = backend.run_node(node, [x], opset_version=11), backend.run_node(node, [x])
    np.testing.assert_allclose([old.sum((1, 2)), new.sum(2).mean(1)], 1, rtol=1e-6)


def test_what_it_cannot_do():
    m = Model()
    assert not backend.is_compatible(m.finish(m.Unheard(m.input("x", [3]), domain="a")))
    assert backend.is_compatible(m.finish("x"))
    assert not backend.supports_device("CUDA:1")
    with pytest.raises(ts.UnsupportedError, match="CUDA"):
        backend.prepare(m.finish("x"), "CUDA")
