"""Which of the nodes that PyTorch runs are operators that we lack, and which are its own work."""

from __future__ import annotations

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tensmith.frontends.torch.call import WEIGHTLESS, example_of, name_of
from tensmith.frontends.torch.decompositions import draws_random_numbers

# How a graph's writes reach its inputs.
_WRITES = {"aten::copy_", "aten::set_.source_Tensor", "aten::resize_"}


def computes_something(node: Node) -> bool:
    """Views, checks, arithmetic on sizes, writes to inputs and random draws do not."""
    name = name_of(node)
    if node.op != "call_function" or name in {"getitem", *_WRITES, *WEIGHTLESS}:
        return False
    if getattr(node.target, "is_view", False) or draws_random_numbers(node.target):
        return False
    return any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(example_of(node)))
