"""Lets the layers of a quantised model share kernels, though each has its own scales."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import ir
from tensmith.dtypes import FLOAT32, INT32
from tensmith.graph import ops
from tensmith.graph.dialect import TensorOp
from tensmith.graph.folding import known_elements
from tensmith.graph.fusion import Group
from tensmith.graph.ops.sources import Elements
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.expr import Const
from tensmith.program.kernel import structure_of


def with_scales_as_inputs(groups: Sequence[Group]) -> list[Group]:
    """Integer products that are alike but for some numbers take those numbers from outside."""
    families: dict[object, list[Group]] = {}
    for group in filter(_multiplies_integers, groups):
        shape = structure_of(Group([x for x in group.operations if not _is_number(x)]))
        families.setdefault((shape, tuple(map(_is_number, group.operations))), []).append(group)
    changed = {}
    for family in families.values():
        columns = zip(*(group.operations for group in family), strict=True)
        is_same = [len({x.attribute_key for x in column}) == 1 for column in columns]
        for group in family:
            pairs = zip(group.operations, is_same, strict=True)
            changed[group] = Group([operation for operation, stays in pairs if stays])
    return [changed.get(group, group) for group in groups]


def numbers_in(value: ir.Value) -> NDArray[Any]:
    """Of an input that was made so."""
    numbers = [x.value for x in known_elements(value) or () if isinstance(x, Const)]
    return np.array(numbers, dtype_of(value).numpy).reshape([x.high for x in shape_of(value)])


def _multiplies_integers(group: Group) -> bool:
    return any(isinstance(x, ops.Contract) and x.type.dtype is INT32 for x in group.operations)


def _is_number(x: TensorOp) -> bool:
    is_literal = isinstance(x, Elements) and all(isinstance(each, Const) for each in x.values)
    return is_literal and x.type.dtype in (FLOAT32, INT32)
