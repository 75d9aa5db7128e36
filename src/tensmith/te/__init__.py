"""Tensor expressions: what is computed, with nothing said about how."""
