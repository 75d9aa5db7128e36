"""Writes minilm.o, minilm.h, minilm.weights and vocab.txt into the current folder."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download

import tensmith as ts

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

ts.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx")).export("minilm.o")

tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
ids = tokenizer["model"]["vocab"]
Path("vocab.txt").write_text("".join(f"{token}\n" for token in sorted(ids, key=ids.get)), "utf-8")
