"""Generates text with distilgpt2, whose key-value cache stays inside the compiled module.

pip install ".[examples]"
python examples/generate.py "The best way to learn a language is"
"""

import torch
from transformers import AutoModelForCausalLM, DynamicCache

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE, LONGEST = 6, 12, 64, 1024
# Each output that becomes an input of the next call.
CACHE = {
    f"past.{layer}.{part}": f"present.{layer}.{part}"
    for layer in range(LAYERS)
    for part in ("key", "value")
}


class Step(torch.nn.Module):
    """From new tokens and the cache, to the next token's logits and the longer cache."""

    def __init__(self):
        super().__init__()
        self.network = AutoModelForCausalLM.from_pretrained(REPOSITORY, attn_implementation="eager")

    def forward(self, input_ids, *past):
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.network(input_ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(path):
    past = [torch.zeros(1, HEADS, 5, HEAD_SIZE) for _ in CACHE]
    torch.onnx.export(
        Step().eval(),
        (torch.zeros(1, 3, dtype=torch.int64), *past),
        path,
        input_names=["input_ids", *CACHE],
        output_names=["logits", *CACHE.values()],
        dynamic_shapes=({1: "length"}, ({2: "past"},) * len(CACHE)),
        verbose=False,
    )
