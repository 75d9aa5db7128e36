"""Real models in each precision, and as others quantised them."""

import pytest

import tensmith as ts
from benchmarks import precision, workloads
from support import relative_error
from support.models import reference_session

pytestmark = pytest.mark.models


def error_of(workload, original, **options):
    (want,) = reference_session(str(original.model)).run(None, original.inputs)
    return relative_error(ts.compile(workload.model, **options)(**workload.inputs), want)


def test_sentence_embeddings_survive_int8():
    assert precision.sentence_cosines("int8", count=64).min() > 0.99


@pytest.mark.parametrize(("mode", "most"), [("fast", 1e-4), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("make", [workloads.minilm, workloads.resnet50])
def test_the_error_of_a_mode(make, mode, most, tmp_path):
    workload = make(tmp_path)
    assert error_of(workload, workload, precision=mode) < most


@pytest.mark.parametrize("name", precision.QUANTIZED)
def test_a_quantised_model_is_as_near_the_float_one_as_in_onnx_runtime(name, tmp_path):
    """One rounding that falls the other way changes all that follows, so the two cannot agree."""
    workload, original = precision.QUANTIZED[name](tmp_path)
    theirs, want = (
        reference_session(str(x.model)).run(None, x.inputs)[0] for x in (workload, original)
    )
    assert error_of(workload, original) < 1.2 * relative_error(theirs, want)
