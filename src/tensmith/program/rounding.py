"""Moves the rounding of activations to bfloat16 out of contractions, to where they are made.

A kernel would round its own input. Here the producer stores half as many bytes instead, and
contractions that read one value share one copy.
"""

from __future__ import annotations

import math

from tensmith import ir
from tensmith.algorithms.precision import FEWEST_TERMS
from tensmith.dtypes import BFLOAT16, FLOAT32
from tensmith.graph import GraphBuilder, ops
from tensmith.graph.dialect import Fusion, Graph
from tensmith.graph.fusion import constant_values
from tensmith.graph.ops.views import View
from tensmith.graph.types import dtype_of, shape_of
from tensmith.loops.expr import ONE


def round_activations(graph: Graph) -> Graph:
    """A copy, in which what meets constant weights has been through bfloat16."""
    graph = ir.clone(graph)
    known, b = constant_values(graph), GraphBuilder({})
    for product in [op for op in graph.walk() if type(op) is ops.Contract]:
        live = [x for x in product.operands if _source(x) not in known]
        if product.type.dtype is FLOAT32 and len(live) == 1 and _will_be_narrow(product, live[0]):
            b.move_before(product)
            b.location = product.location
            wide = b.cast(_narrowed(b, live[0]), FLOAT32)
            operands = [wide if x is live[0] else x for x in product.operands]
            twin = b.create(ops.Contract, *operands, **product.attributes)
            product.result.replace_all_uses_with(twin.result)
    ir.remove_dead_code(graph)
    ir.merge_common_subexpressions(graph)
    return graph


def _will_be_narrow(product: ops.Contract, live: ir.Value) -> bool:
    """Where in doubt it is false, since a kernel can still round for itself."""
    labels = product.labels[product.operands.index(live)]
    kept = dict(zip(product.result_labels, product.type.shape, strict=True))
    summed = [size for x, size in zip(labels, shape_of(live), strict=True) if x not in kept]
    return (
        product.fusion is Fusion.CONTRACTION
        and any(size is not ONE for x, size in kept.items() if x not in labels)
        and math.prod(size.low for size in summed) >= FEWEST_TERMS
        # A convolution over one channel has nothing to pair.
        and summed[0] is not ONE
    )


def _source(x: ir.Value) -> ir.Value:
    return _source(view.operands[0]) if (view := x.producer(View)) else x


def _narrowed(b: GraphBuilder, x: ir.Value) -> ir.Value:
    if view := x.producer(View):
        return b.create(type(view), _narrowed(b, view.operands[0]), **view.attributes).result
    widening = x.producer(ops.Cast)
    is_narrow = widening and dtype_of(widening.operands[0]) is BFLOAT16
    return widening.operands[0] if widening and is_narrow else b.cast(x, BFLOAT16)
