"""The ONNX front end. Importing the files of operators registers their translators."""

from tensmith.frontends.onnx import (  # noqa: F401
    activations,
    arithmetic,
    control,
    indexing,
    microsoft,
    microsoft_attention,
    microsoft_qlinear,
    microsoft_quantized,
    movement,
    norms,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    text,
    vision,
    windows,
)
from tensmith.frontends.onnx.importer import import_model
from tensmith.frontends.onnx.node import Node

__all__ = ["Node", "import_model"]
