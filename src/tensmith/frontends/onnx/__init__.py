"""The ONNX front end. Importing the files of operators registers their translators."""

from tensmith.frontends.onnx import arithmetic, layers, shapes
from tensmith.frontends.onnx.importer import import_model
from tensmith.frontends.onnx.node import Node

__all__ = ["Node", "arithmetic", "import_model", "layers", "shapes"]
