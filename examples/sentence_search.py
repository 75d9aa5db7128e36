"""Finds the sentences nearest in meaning to a question, with MiniLM.

pip install ".[examples]"
python examples/sentence_search.py "how do I keep bread fresh?"
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensmith as ts

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A loaf stays soft for longer in a closed box at room temperature.",
    "The night train to Vienna leaves from platform four.",
    "Tomatoes need six hours of direct sun a day.",
    "A compiler turns source code into machine instructions.",
    "Pump the tyres before a long ride, and oil the chain after rain.",
    "Interest on the loan is worked out daily and charged monthly.",
]

parser = argparse.ArgumentParser(description="Sentence search with MiniLM.")
parser.add_argument("question")
parser.add_argument("--file", type=Path, help="search this UTF-8 file, one sentence to a line")
options = parser.parse_args()
lines = options.file.read_text("utf-8-sig").splitlines() if options.file else SENTENCES
sentences = [line for line in lines if line.strip()]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.enable_padding()
tokenizer.enable_truncation(256)
# Batch and length stay symbolic, so this one compile serves every call below.
model = ts.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed(texts):
    """Unit vectors, each along the mean of its text's tokens."""
    encoded = tokenizer.encode_batch(texts)
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)
    tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    vectors = (tokens * mask[:, :, None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


question = embed([options.question])[0]
batches = (sentences[start : start + 32] for start in range(0, len(sentences), 32))
scores = [score for batch in batches for score in embed(batch) @ question]
for score, sentence in sorted(zip(scores, sentences, strict=True), reverse=True)[:3]:
    print(f"{score:5.2f}  {sentence}")
