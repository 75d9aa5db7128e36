"""MiniLM and ResNet-50 from Hugging Face, against ONNX Runtime; and the examples that use them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensmith as ts
from benchmarks import workloads
from support.models import check_model

pytestmark = pytest.mark.models

ROOT = Path(__file__).parent.parent


def run(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def tokens(batch, length):
    random = np.random.default_rng(length)
    lengths = random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


@pytest.mark.parametrize("features", ["", "-avx512f"])
def test_minilm_serves_every_size_from_one_compile(tmp_path, features):
    feeds = [tokens(*size) for size in [(1, 128), (1, 1), (3, 17), (2, 129), (1, 512)]]
    path, target = workloads.minilm(tmp_path).model, ts.Target(features=features)
    model = check_model(path, *feeds, tolerance=1e-4, target=target)

    assert model(**{name: ids[:0] for name, ids in tokens(1, 5).items()}).shape == (0, 5, 384)
    with pytest.raises(ts.ArgumentError, match="sequence_length = 513"):
        model(**tokens(1, 513))
    with pytest.raises(ts.BoundsError, match=r"index 30522 is outside .*word_embeddings"):
        model(**{**tokens(1, 4), "input_ids": np.full((1, 4), 30522)})


def test_resnet50(tmp_path):
    workload = workloads.resnet50(tmp_path)
    check_model(workload.model, workload.inputs, tolerance=1e-4)


def test_the_search_example_finds_the_sentence_about_bread():
    assert (
        "A loaf" in run("examples/sentence_search.py", "how do I keep bread fresh?").split("\n")[0]
    )


def test_the_classifier_example_agrees_with_pytorch(tmp_path):
    import torch
    from PIL import Image
    from transformers import AutoModelForImageClassification

    from examples.classify_image import REPOSITORY, read_pixels

    picture = tmp_path / "picture.png"
    Image.effect_mandelbrot((400, 300), (-2, -1.2, 1, 1.2), 50).save(picture)
    network = AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    best = network(torch.tensor(read_pixels(picture))).logits.argmax().item()
    assert (
        network.config.id2label[best] in run("examples/classify_image.py", picture).split("\n")[0]
    )
