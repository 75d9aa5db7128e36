"""BERT, ViT, GPT-2 and ResNet-50 from Hugging Face through `torch.compile`, against eager mode."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.torch_models import MODELS, inputs, load
from support import assert_close

pytestmark = [
    pytest.mark.torch_models,
    pytest.mark.filterwarnings("error::tensmith.driver.torch_backend.FallbackWarning"),
]


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(name, **options):
    return torch.compile(load(name), backend="tensmith", fullgraph=True, **options)


def check(name, fast, given):
    got, want = (
        [x for x in tree_leaves(run(**given)) if isinstance(x, torch.Tensor)]
        for run in (fast, load(name))
    )
    assert got
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours.numpy(), theirs.numpy(), 1e-4)
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_stride=True)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_one_graph_with_nothing_left_to_pytorch(name, freeze):
    check(name, compiled(name, options={"freeze": freeze}), inputs(name))


@pytest.mark.parametrize("name", MODELS)
def test_one_compile_serves_every_batch_and_size(name):
    fast = compiled(name, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length in [(2, 17), (5, 40), (4, 3)]:
            given = inputs(name, batch, length)
            if "attention_mask" in given:
                given["attention_mask"][1, length // 2 :] = 0
            if name == "resnet50":
                given["pixel_values"] = given["pixel_values"][
                    ..., length:, : 4 * length + 99
                ].clone()
            check(name, fast, given)


def test_gpt2_generates_the_same_text(monkeypatch):
    model, given = load("gpt2"), inputs("gpt2", length=9)
    options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    want = model.generate(**given, **options)
    monkeypatch.setattr(model, "forward", torch.compile(model.forward, backend="tensmith"))
    assert torch.equal(model.generate(**given, **options), want)
