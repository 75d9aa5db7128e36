"""What is timed. Each workload names its engines; the first is Tensmith."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines


@dataclass
class Workload:
    """`reference` is the engine whose result the others must match."""

    inputs: dict
    operations: int
    engines: list
    reference: object
    model: Path | None = None
    features: str = ""


def _model(path, inputs, operations):
    peers = [engines.onnxruntime, engines.openvino]
    return Workload(inputs, operations, [engines.tensmith, *peers], engines.onnxruntime, path)


def _tokens(batch, length):
    ids = np.random.default_rng(0).integers(0, 30522, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _pixels():
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def _transformer_operations(layers, width, batch, length):
    """For each token: four projections, a feed-forward four times as wide, and attention."""
    return 2 * layers * batch * length * (12 * width**2 + 2 * length * width)


def _exported(name, folder):
    from tools.export_models import exported

    return exported(name, folder)


def minilm(folder, batch=1, length=128):
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return _model(path, _tokens(batch, length), _transformer_operations(6, 384, batch, length))


def bert(folder):
    operations = _transformer_operations(12, 768, 1, 128)
    return _model(_exported("bert", folder), _tokens(1, 128), operations)


def distilgpt2(folder):
    inputs = {name: x for name, x in _tokens(1, 64).items() if name != "token_type_ids"}
    operations = _transformer_operations(6, 768, 1, 64) + 2 * 64 * 768 * 50257
    return _model(_exported("distilgpt2", folder), inputs, operations)


def vit(folder):
    operations = _transformer_operations(12, 768, 1, 197) + 2 * 196 * 768 * 768
    return _model(_exported("vit", folder), _pixels(), operations)


def resnet50(folder):
    import onnx

    from examples.classify_image import export

    path = Path(folder, "resnet50.onnx")
    if not path.exists():
        export(path)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    sizes = {
        value.name: math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.value_info, *graph.output)
    }
    depths = {weight.name: math.prod(weight.dims[1:]) for weight in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    operations = sum(2 * sizes[node.output[0]] * depths[node.input[1]] for node in products)
    return _model(path, _pixels(), operations)


def matmul(folder, rows=1024, depth=1024, columns=1024, features=""):
    random = np.random.default_rng(0)
    inputs = {
        "a": random.standard_normal((rows, depth), np.float32),
        "b": random.standard_normal((depth, columns), np.float32),
    }
    # The peers cannot be held to the same instructions, so with `features` only the peak counts.
    peers = [] if features else [engines.numpy_matmul, engines.torch_matmul]
    operations = 2 * rows * depth * columns
    ours = engines.tensmith_matmul
    return Workload(inputs, operations, [ours, *peers], engines.exact_matmul, features=features)


WORKLOADS = {
    "minilm-1x128": minilm,
    "minilm-1x16": partial(minilm, length=16),
    "minilm-8x77": partial(minilm, batch=8, length=77),
    "bert-1x128": bert,
    "distilgpt2-1x64": distilgpt2,
    "vit": vit,
    "resnet50": resnet50,
    "matmul-1024": matmul,
    "matmul-1000x777x555": partial(matmul, rows=1000, depth=777, columns=555),
    "matmul-1024-avx2": partial(matmul, features="-avx512f"),
}
