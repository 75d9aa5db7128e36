"""Rewrites of tensor expressions that change the arithmetic, within what a model allows."""
