"""Exports the real models that `make test-large` checks, with both of PyTorch's exporters.

python -m tools.export_models FOLDER [NAME ...]
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from examples import generate

# The suffix of a file that the older exporter, which traces TorchScript, wrote.
TRACED = "-traced"
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


@dataclass
class Recipe:
    """`inputs` gives each one's shape, in which a name is a dynamic size, and its type."""

    load: object
    inputs: dict
    output: str


def _pretrained(kind, repository):
    return lambda: getattr(transformers, kind).from_pretrained(repository)


def _mobilenet():
    """Seeded random weights, with the statistics of its norms measured on noise."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000)
    network = transformers.MobileNetV2ForImageClassification(config).train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network(torch.randn(8, 3, 224, 224))
    return network


_TOKENS = (("batch", "length"), torch.int64)
_PIXELS = {"pixel_values": (("batch", 3, 224, 224), torch.float32)}
RECIPES = {
    "bert": Recipe(
        _pretrained("AutoModel", "google-bert/bert-base-uncased"),
        dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], _TOKENS),
        "last_hidden_state",
    ),
    "vit": Recipe(
        _pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        _PIXELS,
        "logits",
    ),
    "distilgpt2": Recipe(
        _pretrained("AutoModelForCausalLM", generate.REPOSITORY),
        dict.fromkeys(["input_ids", "attention_mask"], _TOKENS),
        "logits",
    ),
    "wav2vec2": Recipe(
        _pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h"),
        {"input_values": (("batch", "samples"), torch.float32)},
        "logits",
    ),
    "mobilenet": Recipe(_mobilenet, _PIXELS, "logits"),
}
# These are published as ONNX, or exported by an example.
_OTHERS = {
    "minilm": Recipe(
        _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        RECIPES["bert"].inputs,
        "last_hidden_state",
    ),
    "resnet50": Recipe(
        _pretrained("AutoModelForImageClassification", "microsoft/resnet-50"), _PIXELS, "logits"
    ),
}
_EXAMPLE_SIZES = {"batch": 2, "length": 9, "samples": 16000}


class _ByPosition(torch.nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.network, self.recipe = recipe.load(), recipe

    def forward(self, *inputs):
        named = dict(zip(self.recipe.inputs, inputs, strict=True))
        return self.network(**named)[self.recipe.output]


def network(name):
    """The model in PyTorch. It takes its inputs in order, and returns one tensor."""
    return _ByPosition((RECIPES | _OTHERS)[name]).eval()


def _export(recipe, path, traced):
    examples, axes = [], {}
    for name, (shape, dtype) in recipe.inputs.items():
        examples.append(torch.ones([_EXAMPLE_SIZES.get(x, x) for x in shape], dtype=dtype))
        axes[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
    dynamic = {"dynamic_axes": axes} if traced else {"dynamic_shapes": (tuple(axes.values()),)}
    names = {"input_names": list(axes), "output_names": [recipe.output]}
    module = _ByPosition(recipe).eval()
    torch.onnx.export(
        module, tuple(examples), path, dynamo=not traced, verbose=False, **names, **dynamic
    )


NAMES = [*RECIPES, "distilgpt2-cached", *(name + TRACED for name in RECIPES), "piper"]


def exported(name, folder):
    """The model's path. It is made if it is not there yet."""
    path = Path(folder, f"{name}.onnx")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if name == "piper":
            shutil.copy(hf_hub_download(*VOICE), path)
        elif name == "distilgpt2-cached":
            generate.export(path)
        else:
            _export(RECIPES[name.removesuffix(TRACED)], path, name.endswith(TRACED))
    return path


if __name__ == "__main__":
    for name in sys.argv[2:] or NAMES:
        print(exported(name, sys.argv[1]))
