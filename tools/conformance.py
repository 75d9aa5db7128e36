"""Runs ONNX's own cases for the default domain whose inputs and outputs are plain tensors.

    python -m tools.conformance [PATTERN]

Each must pass at its own tolerance or be refused with an UnsupportedError. Every input stays an
input. The exit status is 1 if any gives a wrong value or another error.
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import tensmith as ts
from tensmith.dtypes import STORABLE
from tensmith.runtime.module import as_tuple

_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in STORABLE}
# The values that these expect come from one particular generator of random numbers.
_RANDOM = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")
# These expect 2e-7, an error of NumPy's float32 FFT, where the transform is exactly 0. They are
# held to their own tolerance of the same FFT in float64, and are not counted as passed.
_MISTAKEN = re.compile("test_dft_inverse")


def plain_cases():
    def is_plain(graph):
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        return types <= _TYPES and all(node.domain in ("", "ai.onnx") for node in graph.node)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if is_plain(case.model.graph)]


def outcome(case, target="cpu"):
    """How it fared, in a few words. A wrong result raises."""
    is_random, is_mistaken = _RANDOM.match(case.name), _MISTAKEN.match(case.name)
    try:
        module = ts.compile(case.model, target=target)
        for inputs, outputs in case.data_sets:
            results = as_tuple(module(*map(_as_array, inputs)))
            for got, want in zip(results, map(_as_array, outputs), strict=True):
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                if is_mistaken:
                    exact = np.fft.ifft(inputs[0].astype(np.float64).view(np.complex128), axis=1)
                    _compare(got, exact.view(np.float64), case)
                elif not is_random:
                    _compare(got, want, case)
    except ts.UnsupportedError as error:
        return "refused: " + re.sub(r" \(first at .*", "", str(error).splitlines()[-1]).strip()
    return (
        "random" if is_random else "equal to float64, not to the case" if is_mistaken else "passed"
    )


def _as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _compare(got, want, case):
    if want.dtype.name == "bfloat16":
        # As ONNX's own runner does: NumPy cannot compare these, and they have eight bits.
        got, want = got.astype(np.float32), want.astype(np.float32)
        np.testing.assert_allclose(got, want, max(case.rtol, 2**-6), case.atol)
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, case.rtol, case.atol)
    else:
        np.testing.assert_array_equal(got, want)


def main(pattern=""):
    counts = Counter()
    for case in plain_cases():
        if re.search(pattern, case.name):
            try:
                counts[outcome(case)] += 1
            except Exception as error:
                print(f"{case.name}: {type(error).__name__}: {error}", flush=True)
                counts["wrong"] += 1
    for name, count in counts.most_common():
        print(f"{count:5} {name}")
    print(f"{counts.total():5} in all")
    return "wrong" in counts


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
