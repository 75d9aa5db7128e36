"""Traces Python functions that use NumPy into the tensor dialect."""
