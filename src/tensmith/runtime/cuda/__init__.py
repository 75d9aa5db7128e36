"""Runs compiled code on an NVIDIA GPU, through the driver alone."""
