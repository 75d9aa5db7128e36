"""Generates text with distilgpt2, whose key-value cache stays inside the compiled module.

pip install ".[examples]"
python examples/generate.py "The best way to learn a language is"
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import tensmith as ts

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE, LONGEST = 6, 12, 64, 1024
# Each input of the cache, and the output that feeds it at the next call.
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


def greedy(model, prompt, count):
    """The likeliest next token, so many times. Each call takes only the tokens that are new."""
    model.reset(room=len(prompt) + count)
    fresh = prompt
    for _ in range(count):
        fresh = [int(model(np.array([fresh], np.int64)).argmax())]
        yield fresh[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Text generation with distilgpt2.")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    prompt = tokenizer.encode(options.prompt) or [tokenizer.bos_token_id]
    if not 0 < options.tokens <= LONGEST - len(prompt):
        parser.error(f"add at least one token, and keep the whole text within {LONGEST}")

    with tempfile.TemporaryDirectory() as folder:
        export(Path(folder, "distilgpt2.onnx"))
        model = ts.compile(Path(folder, "distilgpt2.onnx"), state=CACHE)

    start = time.perf_counter()
    tokens = list(greedy(model, prompt, options.tokens))
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"({len(tokens) / seconds:.0f} tokens a second)")
