"""Loads compiled code and calls it. It knows nothing of how the code was made."""
