"""NumPy's functions in terms of the graph. Importing this fills `dispatch.RULES`."""

from tensmith.frontends.numpy.functions import (  # noqa: F401
    borrowed,
    creation,
    elementwise,
    flow,
    indexing,
    joining,
    moments,
    numerics,
    products,
    python,
    reductions,
    searching,
    shapes,
    statistics,
)
