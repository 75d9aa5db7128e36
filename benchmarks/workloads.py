"""What is timed. Each workload names the ways to run it in Tensmith, and its peers."""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines
from benchmarks import kernel_engines as code
from benchmarks.formulas import FORMULAS
from benchmarks.kernels import GROUPS, Kernel


@dataclass
class Workload:
    """`reference` is the engine whose result the others must match."""

    inputs: dict
    operations: int
    ours: list
    peers: list
    reference: object
    model: Path | None = None
    features: str = ""
    # A model's name among PyTorch's; or else what a kernel is made from.
    network: str | None = None
    symbolic_model: Path | None = None
    kernel: Kernel | None = None
    weights: list = field(default_factory=list)


def _model(name, path, inputs, operations):
    ours = [engines.tensmith, engines.pinned, code.backend, engines.loaded, engines.c]
    peers = [engines.onnxruntime, engines.openvino, code.inductor, code.eager]
    return Workload(inputs, operations, ours, peers, engines.onnxruntime, path, network=name)


def _tokens(batch, length):
    ids = np.random.default_rng(0).integers(0, 30522, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _pixels(batch=1):
    shape = (batch, 3, 224, 224)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _transformer_operations(layers, width, batch, length):
    """For each token: four projections, a feed-forward four times as wide, and attention."""
    return 2 * layers * batch * length * (12 * width**2 + 2 * length * width)


def _exported(name, folder):
    from tools.export_models import exported

    return exported(name, folder)


def minilm(folder, batch=1, length=128):
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    operations = _transformer_operations(6, 384, batch, length)
    return _model("minilm", path, _tokens(batch, length), operations)


def bert(folder):
    operations = _transformer_operations(12, 768, 1, 128)
    return _model("bert", _exported("bert", folder), _tokens(1, 128), operations)


def distilgpt2(folder):
    inputs = {name: x for name, x in _tokens(1, 64).items() if name != "token_type_ids"}
    operations = _transformer_operations(6, 768, 1, 64) + 2 * 64 * 768 * 50257
    return _model("distilgpt2", _exported("distilgpt2", folder), inputs, operations)


def vit(folder):
    operations = _transformer_operations(12, 768, 1, 197) + 2 * 196 * 768 * 768
    return _model("vit", _exported("vit", folder), _pixels(), operations)


def resnet50(folder, batch=1):
    import onnx

    from examples.classify_image import export

    path = Path(folder, "resnet50.onnx" if batch == 1 else f"resnet50-{batch}.onnx")
    if not path.exists():
        export(path, batch)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    sizes = {
        value.name: math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.value_info, *graph.output)
    }
    depths = {weight.name: math.prod(weight.dims[1:]) for weight in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    operations = sum(2 * sizes[node.output[0]] * depths[node.input[1]] for node in products)
    return _model("resnet50", path, _pixels(batch), operations)


def kernel(folder, name, spec, seed, features=""):
    sizes, arrays = spec.draw(name, seed)
    count = len(arrays) - spec.weights
    ours = [engines.tensmith, engines.symbolic, code.backend, engines.loaded, engines.c]
    peers = [engines.onnxruntime, engines.openvino, code.inductor, code.eager, code.jax]
    if FORMULAS[spec.formula].arrays:
        ours, peers = [*ours, code.jit], [*peers, code.numpy]
    if spec.formula == "matmul" and all(array.ndim == 2 for array in arrays):
        ours.append(engines.tensors)
    if spec.formula == "distances":
        peers.append(code.cdist)
    if spec.formula in ("laplace", "blur", "harris"):
        peers += [code.adams2019, code.mullapudi2016]
    stem = "-".join([name, *(f"{letter}{size}" for letter, size in sizes.items())])
    workload = Workload(
        {f"x{number}": array for number, array in enumerate(arrays[:count])},
        spec.operations(sizes),
        # The others cannot be held to the same instructions, so then only the peak counts.
        ours[:1] if features else ours,
        [] if features else peers,
        code.exact,
        Path(folder, f"{stem}.onnx"),
        features,
        symbolic_model=Path(folder, f"{stem}-symbolic.onnx"),
        kernel=spec,
        weights=arrays[count:],
    )
    code.export(workload)
    return workload


MODELS = {
    "minilm-1x128": minilm,
    "bert-1x128": bert,
    "distilgpt2-1x64": distilgpt2,
    "vit": vit,
    "resnet50": resnet50,
}
OTHER_SIZES = {
    "minilm-1x16": partial(minilm, length=16),
    "minilm-1x512": partial(minilm, length=512),
    "minilm-32x77": partial(minilm, batch=32, length=77),
    "resnet50-batch": partial(resnet50, batch=32),
}
_LARGE_SQUARE = Kernel("matmul", "nn nn", {"n": 1024})


def groups(seed):
    """For each group, the functions that make its workloads in a folder."""
    kernels = {
        group: {name: partial(kernel, name=name, spec=x, seed=seed) for name, x in specs.items()}
        for group, specs in GROUPS.items()
    }
    square = partial(kernel, name="matmul", spec=_LARGE_SQUARE, seed=seed)
    peaks = {"matmul-1024": square, "matmul-1024-avx2": partial(square, features="-avx512f")}
    return {"models": MODELS, "sizes": OTHER_SIZES, **kernels, "peak": peaks}
