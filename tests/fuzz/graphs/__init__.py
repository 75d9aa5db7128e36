"""Random ONNX graphs, and two independent ways to run them."""
