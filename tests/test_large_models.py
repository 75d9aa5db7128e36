"""Real models from both of PyTorch's exporters, against ONNX Runtime: `make test-large`."""

# ruff: noqa: RUF001 (phonemes look like letters)

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tensmith as ts
from support import assert_close, normal, relative_error
from support.models import check_model

pytestmark = pytest.mark.large


def exported(name):
    from tools import export_models

    return export_models.exported(name, os.environ.get("MODELS", ".models"))


def tokens(batch, length, *names):
    random = np.random.default_rng(length)
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    return {
        "input_ids": random.integers(0, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        **{name: random.integers(0, 2, (batch, length)) for name in names},
    }


TEXTS = [(1, 128), (3, 17), (1, 1), (2, 200)]
PICTURES = [{"pixel_values": normal(batch, 3, 224, 224)} for batch in (1, 3)]
FEEDS = {
    "bert": [tokens(*size, "token_type_ids") for size in TEXTS],
    "vit": PICTURES,
    "distilgpt2": [tokens(*size) for size in TEXTS],
    "wav2vec2": [{"input_values": normal(*size)} for size in [(1, 32000), (2, 5003), (1, 400)]],
    "mobilenet": PICTURES,
}


def check_once(path, feeds):
    """One compile serves all the sizes."""
    module = check_model(path, *feeds, tolerance=1e-4)
    assert not module._variants


@pytest.mark.parametrize("exporter", ["", "-traced"])
@pytest.mark.parametrize("name", FEEDS)
def test_an_export(name, exporter):
    check_once(exported(name + exporter), FEEDS[name])


# Phonemes, and how slowly to say them.
SPEECH = [
    ("həlˈoʊ.", 1),
    ("ðə kˈæt sˈæt ɔnðə mˈæt.", 1.3),
    ("ðə nˈaɪt tɹˈeɪn lˈiːvz fɹʌm plˈætfɔːɹm fˈoːɹ.", 1),
    ("ɐ kəmpˈaɪlɚ tˈɜːnz sˈoːɹs kˈoʊd ˌɪntʊ məʃˈiːn ɪnstɹˈʌkʃənz, ænd ðˈɛn ɹˈʌnz ðˌɛm.", 0.8),
]


def speech_feeds():
    from huggingface_hub import hf_hub_download

    from tools.export_models import VOICE

    with open(hf_hub_download(VOICE[0], VOICE[1] + ".json"), encoding="utf-8") as file:
        numbers = json.load(file)["phoneme_id_map"]
    for phonemes, slowness in SPEECH:
        ids = [number for sign in "_".join(f"^{phonemes}$") for number in numbers[sign]]
        # The other two scales are of noise, which is off so that two engines can be compared.
        scales = np.float32([0, slowness, 0])
        yield {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


@pytest.fixture(scope="module")
def voice():
    return ts.compile(exported("piper")), onnxruntime.InferenceSession(exported("piper"))


def test_a_voice_whose_sizes_depend_on_data(voice):
    """The model magnifies rounding about a hundredfold, so there is little margin here.

    The reference is ONNX Runtime as it comes; with its optimiser off, it moves by up to 7e-5.
    """
    module, session = voice
    for feed in speech_feeds():
        assert_close(module(**feed), session.run(None, feed)[0], 1e-4)
    assert not module._variants


def in_float64(path):
    model, kinds = onnx.load(path), onnx.TensorProto
    attributes = [each for node in model.graph.node for each in node.attribute]
    for tensor in (*model.graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == kinds.FLOAT:
            wide = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    for each in attributes:
        if each.name in ("to", "dtype") and each.i == kinds.FLOAT:
            each.i = kinds.DOUBLE
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == kinds.FLOAT:
            value.type.tensor_type.elem_type = kinds.DOUBLE
    return model


def test_the_voice_is_about_as_near_to_float64_as_onnx_runtime_is(voice):
    """On random phonemes too, where the two are further apart than 1e-4."""
    (module, session), exact = voice, ts.compile(in_float64(exported("piper")))
    feeds, random, errors = list(speech_feeds()), np.random.default_rng(0), []
    for length in (20, 30, 45, 60):
        ids = {"input": random.integers(1, 100, (1, length)), "input_lengths": np.array([length])}
        feeds.append(feeds[0] | ids)
    for feed in feeds:
        ours, (theirs,) = module(**feed), session.run(None, feed)
        truth = exact(**feed | {"scales": feed["scales"].astype(np.float64)})
        errors.append(
            [relative_error(*x) for x in [(ours, truth), (theirs, truth), (ours, theirs)]]
        )
    means = np.exp(np.log(errors).mean(0))
    print("ours, theirs, apart: geometric mean", means, "largest", np.max(errors, 0))
    assert means[0] < min(1e-4, 2 * means[1])


@pytest.mark.parametrize("name", ["bert", "distilgpt2"])
def test_a_model_that_onnx_runtime_has_optimised(name, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    kind, path = "bert" if name == "bert" else "gpt2", tmp_path / "optimised.onnx"
    optimised = optimize_model(str(exported(f"{name}-traced")), kind, 12, 768, opt_level=0)
    optimised.save_model_to_file(str(path))
    assert any(node.domain == "com.microsoft" for node in optimised.model.graph.node)
    check_once(path, FEEDS[name])


def test_generation_gives_the_tokens_that_transformers_does():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from examples.generate import CACHE, REPOSITORY, greedy

    model = ts.compile(exported("distilgpt2-cached"), state=CACHE)
    network = AutoModelForCausalLM.from_pretrained(REPOSITORY)
    assert model.in_place == list(CACHE)
    own_bytes = sum(weight.nbytes for weight in network.parameters())
    assert model.origin.executable.weights.nbytes < 1.01 * own_bytes

    text = AutoTokenizer.from_pretrained(REPOSITORY).encode(ts.compile.__doc__ * 20)
    for prompt, count in [(text[:1], 80), (text[:12], 40), (text[:900], 124)]:
        settings = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
        wanted = network.generate(torch.tensor([prompt]), **settings)[0, len(prompt) :].tolist()
        assert list(greedy(model, prompt, count)) == wanted


def test_the_generation_example():
    command = [sys.executable, "examples/generate.py", "One, two, three, four,", "--tokens", "4"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "One, two, three, four, five, six," in printed
