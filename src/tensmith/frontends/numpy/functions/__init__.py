"""NumPy's functions in terms of the graph. Importing this fills `dispatch.RULES`."""

from tensmith.frontends.numpy.functions import (
    creation,
    elementwise,
    flow,
    indexing,
    joining,
    numerics,
    products,
    reductions,
    searching,
    shapes,
)

__all__ = [
    "creation", "elementwise", "flow", "indexing", "joining", "numerics", "products", "reductions",
    "searching", "shapes",
]  # fmt: skip
