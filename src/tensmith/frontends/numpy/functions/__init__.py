"""NumPy's functions in terms of the graph. Importing this fills `dispatch.RULES`."""

from tensmith.frontends.numpy.functions import (
    borrowed,
    creation,
    elementwise,
    flow,
    indexing,
    joining,
    numerics,
    products,
    python,
    reductions,
    searching,
    shapes,
    statistics,
)

__all__ = [
    "borrowed", "creation", "elementwise", "flow", "indexing", "joining", "numerics", "products",
    "python", "reductions", "searching", "shapes", "statistics",
]  # fmt: skip
