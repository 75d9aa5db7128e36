"""Times each precision, and models that were quantised beforehand, and measures their errors."""

import argparse
import logging
import re
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

from benchmarks import engines, workloads
from benchmarks.worker import Worker, new_process, relative_error, take_turns

MINILM = "Xenova/all-MiniLM-L6-v2"


class Mode:
    """An engine. If `emulated`, it does Zen's arithmetic in this processor's instructions."""

    def __init__(self, precision, *, emulated=False):
        self.precision, self.emulated = precision, emulated
        self.__name__ = f"{precision} as on Zen" if emulated else precision

    def __call__(self, workload, threads):
        from tensmith.te.intrinsics import DotIntrinsic, dot_bf16

        with ExitStack() as stack:
            for patch in self.emulated * [
                mock.patch.object(DotIntrinsic, "is_fast_on", lambda dot, *_: dot is dot_bf16),
                mock.patch("tensmith.algorithms.pairing.has_idle_adders", return_value=True),
            ]:
                stack.enter_context(patch)
            return engines.tensmith(workload, threads, precision=self.precision)


def openvino_bfloat16(workload, threads):
    return engines.openvino(workload, threads, "bf16")


def _as_published(workload, path):
    """The reference stays the float model, so the error is mostly the quantisation's."""
    return replace(
        workload, model=path, ours=[engines.tensmith], peers=[engines.onnxruntime]
    ), workload


def minilm_dynamic(folder):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    return _as_published(workloads.minilm(folder), Path(path))


def minilm_4bit(folder):
    # Importing the quantiser switches on every library's log.
    logging.disable(logging.INFO)
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    workload, path = workloads.minilm(folder), Path(folder, "minilm-4bit.onnx")
    if not path.exists():
        model = onnx.load(workload.model)
        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return _as_published(workload, path)


def resnet50_static(folder, form):
    from onnxruntime import quantization

    workload, path = workloads.resnet50(folder), Path(folder, f"resnet50-{form.lower()}.onnx")

    class Reader(quantization.CalibrationDataReader):
        get_next = staticmethod([None, workload.inputs].pop)

    if not path.exists():
        quantization.quantize_static(
            workload.model,
            path,
            Reader(),
            quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return _as_published(workload, path)


QUANTIZED = {
    "minilm-dynamic": minilm_dynamic,
    "minilm-4bit": minilm_4bit,
    "resnet50-qdq": partial(resnet50_static, form="QDQ"),
    "resnet50-qlinear": partial(resnet50_static, form="QOperator"),
}


def in_each_mode(make, options, folder):
    import tensmith as ts

    workload = make(folder)
    if options.emulate:
        ours, peers = [Mode(x, emulated=True) for x in ("fast", "bfloat16")], []
    else:
        ours = [Mode(x) for x in ("float32", "fast", "bfloat16", "int8")]
        peers = [engines.onnxruntime, engines.openvino]
        peers += [openvino_bfloat16] * ts.Target().has("avx512bf16")
    return replace(workload, ours=ours, peers=peers), workload


def race(name, make, options):
    with new_process() as process:
        workload, original = process.submit(make, options.models).result()
        expected = Worker(process, engines.onnxruntime, original, options.threads).result
    with ExitStack() as stack:
        workers = [
            Worker(stack.enter_context(new_process()), engine, workload, options.threads)
            for engine in (*workload.ours, *workload.peers)
        ]
        for _ in range(0 if options.emulate else options.rounds):
            take_turns(workers, options.seconds)
    for worker in workers:
        error = relative_error(worker.result, expected)
        time = f"{1e3 * median(worker.times):8.2f} ms" if worker.times else ""
        print(f"{name:18}{worker.name:20}{time}  error {error:.1e}", flush=True)


def sentence_cosines(precision, count=256):
    """Between MiniLM's embeddings and float32's, on sentences from Python's language reference."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    import tensmith as ts

    found = re.findall(
        r"[A-Z][a-z]* [a-zA-Z, -]{20,200}\.", " ".join(" ".join(topics.values()).split())
    )
    sentences = sorted(set(found))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences[:: len(sentences) // count][:count])
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)

    def embeddings(precision):
        model = ts.compile(hf_hub_download(MINILM, "onnx/model.onnx"), precision=precision)
        tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        vectors = (tokens * mask[:, :, None]).sum(axis=1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return (embeddings(precision) * embeddings("float32")).sum(axis=1)


def main():
    from tensmith.runtime.threads import thread_count

    names = [*workloads.MODELS, *QUANTIZED, "sentences"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help=", ".join(names))
    parser.add_argument("--emulate", action="store_true", help="the errors of Zen's arithmetic")
    parser.add_argument("--threads", type=int, default=thread_count(None))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn")
    parser.add_argument("--models", type=Path, default=Path(".models"), help="keeps the exports")
    options = parser.parse_args()
    if not (chosen := [x for x in names if any(fnmatch(x, each) for each in options.names)]):
        parser.error(f"no workload matches {' '.join(options.names)}")
    options.models.mkdir(exist_ok=True)
    for name in chosen:
        if name in workloads.MODELS:
            race(name, partial(in_each_mode, workloads.MODELS[name], options), options)
        elif name in QUANTIZED and not options.emulate:
            race(name, QUANTIZED[name], options)
        elif not options.emulate:
            cosines = sentence_cosines("int8")
            print(f"{name:18}int8 cosine: least {cosines.min():.4f}, mean {cosines.mean():.4f}")


if __name__ == "__main__":
    main()
