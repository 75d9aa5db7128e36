"""MiniLM from Hugging Face, in C programs, against ONNX Runtime."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from benchmarks import workloads
from support import assert_close
from support.compilers import STRICT, call_from_c, need, run
from support.models import reference_session

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    path = workloads.minilm(tmp_path_factory.mktemp("minilm")).model
    session = reference_session(path)
    names = [each.name for each in session.get_inputs()]

    def reference(ids):
        inputs = [ids, np.ones_like(ids), np.zeros_like(ids)]
        return inputs, session.run(None, dict(zip(names, inputs, strict=True)))[0]

    return path, reference


def test_the_c_example_scores_sentences_as_the_reference_does(minilm, tmp_path):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    need("make", "cc")
    folder = shutil.copytree(Path(__file__).parent.parent / "examples/c_app", tmp_path / "app")
    run("make -B", f"PYTHON={sys.executable}", f"CFLAGS={STRICT}", cwd=folder, quiet=False)
    texts = ["How do I keep bread fresh?", "A loaf stays soft, unrefrigerated.", "Oil the chain."]
    scores = [float(line.split()[0]) for line in run("./similar", *texts, cwd=folder).splitlines()]

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    sums = [minilm[1](np.array([tokenizer.encode(text).ids]))[1][0].sum(0) for text in texts]
    question, *others = (each / np.linalg.norm(each) for each in sums)
    np.testing.assert_allclose(scores, np.array(others) @ question, atol=2e-4)


def test_minilm_in_c_has_no_warning_and_is_clean_under_the_sanitisers(minilm, tmp_path):
    path, reference = minilm
    inputs, expected = reference(np.random.default_rng(0).integers(0, 30522, (2, 19)))
    compiler = f"clang {STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all"
    assert_close(call_from_c(ts.compile(path), inputs, tmp_path, compiler, ".c"), expected, 1e-4)
