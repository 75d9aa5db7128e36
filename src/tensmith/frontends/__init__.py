"""Translators into the tensor dialect. Each loads its own library only when it is imported."""
