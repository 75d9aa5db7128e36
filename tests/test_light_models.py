"""The nine image networks that ship with the onnx package, in opset 9."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support import normal
from support.models import check_model

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NAMES = [
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet",
    "squeezenet", "vgg19", "zfnet512",
]  # fmt: skip


def with_random_weights(model):
    """As published, each weight is one number repeated, and so all the classes tie."""
    graph, random = model.graph, np.random.default_rng(0)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = arrays[node.input[0]]
        weight = random.random(shape, np.float32) - 0.5
        weight = (
            weight * np.float32(np.prod(shape[1:]) / 12) ** -0.5 if len(shape) > 1 else weight + 1
        )
        graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
    model.ir_version = 4
    return model


def check(model):
    """The scores are compared too, since softmax may hide all but the largest."""
    known = {tensor.name for tensor in model.graph.initializer}
    (image,) = (each.name for each in model.graph.input if each.name not in known)
    model.graph.output.add(name=model.graph.node[-1].input[0])
    check_model(model, {image: normal(1, 3, 224, 224)}, tolerance=1e-4)


@pytest.mark.large
@pytest.mark.parametrize("name", NAMES)
def test_with_random_weights(name):
    check(with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx")))


@pytest.mark.parametrize("name", NAMES)
def test_as_published(name):
    check(onnx.load(FOLDER / f"light_{name}.onnx"))
