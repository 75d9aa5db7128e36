"""The ONNX front end. Importing the files of operators registers their translators."""

from tensmith.frontends.onnx import arithmetic, layers, shapes
from tensmith.frontends.onnx.importer import import_model
from tensmith.frontends.onnx.node import Node
from tensmith.frontends.onnx.reading import read_model

__all__ = ["Node", "arithmetic", "import_model", "layers", "read_model", "shapes"]
