"""Translates the ATen graphs that AOTAutograd makes to the tensor dialect."""

# Importing these fills the table of translators.
from tensmith.frontends.torch import (  # noqa: F401
    attention,
    indexing,
    layers,
    pointwise,
    reductions,
    shapes,
    sources,
    windows,
)
